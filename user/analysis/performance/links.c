/*
 * Compares links with their like. In a ring all links carry the same bytes and all operations last
 * as long, but only the slow link is busy throughout. So a link's cost is its busy time for each
 * unit of data, which each host measures by its own clock.
 */
#include "analysis/performance/performance.h"
#include "base/quantile.h"
#include <math.h>

/* A slow link takes this many times as long as its peers, and for this share of the time more. */
static const double MIN_SLOWNESS = 1.5, MIN_SHARE = 0.03;
/*
 * Links that share an adapter, as in a tree, differ more: samples give their shares only roughly,
 * and TCP's confirmations queue behind what the receiver sends.
 */
static const double MIN_SLOWNESS_SHARED = 1.75, MIN_SHARING = 1.1;
/* A link that holds a collective up is busy for much of its transfer. */
static const double MIN_OF_TRANSFER = 0.3;
/* Links whose pieces differ in size by this factor are not alike: small ones wait on latency. */
static const double SIZE_GAP = 2;
/*
 * A proxy that waits for a CPU is late to see its sends end. Its link is excused if it waits this
 * much more than its peers' proxies, or for as much more as the link seems to lose.
 */
static const double MAX_MORE_RUNNABLE = 0.25;
/* How many links of an adapter are busy at once, on average. Each level has its own reference. */
static const double SHARING_LEVELS[] = { 1.25, 2, 3 };
/* Up to this many links into one adapter, any one of them can explain another's slowness. */
enum { FEW_SENDERS = 3 };

/* ---- The two ends ---- */

static int compare_rank(const void *rank, const void *timing)
{
	return COMPARE(*(const int *)rank, (*(const struct rank_timing *const *)timing)->who.rank);
}

static const struct rank_timing *rank_in(const struct traced_comm *comm, int rank)
{
	const struct rank_timing *const *found =
		bsearch(&rank, comm->ranks, comm->count, sizeof(*comm->ranks), compare_rank);

	return found ? *found : NULL;
}

static double period_of(const struct link_end *end)
{
	return (double)end->sampled_ns / MAX(end->samples, 1);
}

/* Sets how long it was busy, and how much of that no late receiver can have caused. */
static void time_link(struct judged_link *link)
{
	const struct link_end *sender = link->sender, *receiver = link->receiver;
	double busy = sender->busy_ns;
	double unready = receiver ? (double)receiver->unready_ns / MAX(receiver->sampled_ns, 1) *
					    sender->sampled_ns
				  : INFINITY;

	link->busy_ns = busy;
	link->sure_ns = busy - MIN(busy, sender->unready_ns);
	if (sender->network == NETWORK_PLUGIN) {
		link->sure_ns = MIN(link->sure_ns, MAX(sender->sampled_ns - unready, 0));
	} else if (sender->network == NETWORK_TCP && sender->backlog_bytes &&
		   sender->backlogged_ns >= busy / 3) {
		/* The rate of those stretches is exact, and holds for the rest of the bytes. */
		link->busy_ns = link->sure_ns =
			MIN(MAX(busy, sender->backlogged_ns),
			    (double)sender->backlogged_ns * sender->bytes / sender->backlog_bytes);
	} else if (sender->network == NETWORK_TCP) {
		/* A receiver that leaves data unread also puts off confirming it. */
		link->sure_ns = MAX(busy - unready, MIN(busy, sender->backlogged_ns));
	}
}

static double sharing_of(const struct link_end *sender)
{
	return sender->busy_alone_ns ? MAX(1, ((double)sender->busy_ns - sender->unready_ns) /
						      sender->busy_alone_ns)
				     : 1;
}

static void add_link(struct performance *performance, const struct hashmap *receivers,
		     const struct link_end *end, const struct hashmap *gpu_of_pid)
{
	const int64_t key[] = { (int64_t)end->comm, end->rank, end->peer, end->p2p };
	const struct traced_comm *comm = performance_comm(performance, end->comm);
	struct judged_link link = { end, hashmap_get(receivers, KEY(key)), .comm = comm,
				    .proxy = hashmap_get(gpu_of_pid, KEY(end->pid)) };

	if (!comm || !link.proxy || !(link.from = rank_in(comm, end->rank)))
		return;
	link.to = rank_in(comm, end->peer);
	time_link(&link);
	/* One that was never seen busy may have been so for up to a sample. */
	link.rate = (double)end->bytes * NS_PER_SEC / MAX(link.busy_ns, MAX(period_of(end), 1));
	*vec_push(&performance->links) = link;
}

static void add_links(struct performance *performance, const reading_refs *readings)
{
	struct traced_gpu *gpus = performance->gpus.items;
	struct hashmap receivers = { 0 };
	size_t next = 0;

	vec_for_each (reading, readings) {
		vec_for_each (end, &(*reading)->links) {
			const int64_t key[] = { (int64_t)end->comm, end->peer, end->rank,
						end->p2p };
			struct link_end **known =
				end->send ? NULL : (void *)hashmap_slot(&receivers, KEY(key));

			if (known && (!*known || end->unready_ns > (*known)->unready_ns))
				*known = end;
		}
	}
	vec_for_each (reading, readings) {
		struct hashmap gpu_of_pid = { 0 };

		for (; next < performance->gpus.len && gpus[next].reading == *reading; next++)
			*hashmap_slot(&gpu_of_pid, KEY(gpus[next].timing->who.pid)) = &gpus[next];
		vec_for_each (end, &(*reading)->links) {
			if (end->send && end->sampled_ns && end->fifo_steps &&
			    (end->bytes || end->network != NETWORK_TCP))
				add_link(performance, &receivers, end, &gpu_of_pid);
		}
		hashmap_free(&gpu_of_pid, NULL);
	}
	hashmap_free(&receivers, NULL);
}

/* ---- Like with like ---- */

static double piece_size(const struct judged_link *link)
{
	return (double)link->sender->bytes / link->sender->fifo_steps;
}

/* A communicator that makes only sends and receives has no class. */
static const void *family_of(const struct judged_link *link)
{
	return link->comm->class ? (const void *)link->comm->class : link->comm;
}

static int compare_kinds(const struct judged_link *a, const struct judged_link *b)
{
	const struct link_end *x = a->sender, *y = b->sender;

	return COMPARE(family_of(a), family_of(b)) ?: COMPARE(x->network, y->network) ?: COMPARE(x->p2p, y->p2p) ?: COMPARE(x->peer == NOT_KNOWN, y->peer == NOT_KNOWN);
}

static int compare_for_peers(const void *left, const void *right)
{
	return compare_kinds(left, right) ?: COMPARE(piece_size(left), piece_size(right));
}

static bool are_alike(const struct judged_link *a, const struct judged_link *next)
{
	return !compare_kinds(a, next) &&
	       (!piece_size(a) || piece_size(next) <= SIZE_GAP * piece_size(a));
}

/* Links that are compared with each other, and what is usual among them. */
struct peer_links {
	struct judged_link *links;
	size_t count;
	bool by_bytes; /* else by FIFO steps, which no window of the probes cuts */
	double cost, cost_alone, cost_at_level[ARRAY_LEN(SHARING_LEVELS)], runnable;
};

static double work_of(const struct peer_links *peers, const struct judged_link *link)
{
	return peers->by_bytes ? link->sender->bytes : link->sender->fifo_steps;
}

/* That of the better third, so that a slow adapter's two links do not set it in a ring of three. */
static double usual_cost(const struct peer_links *peers, double *costs, double most_sharing,
			 bool alone)
{
	size_t count = 0, doubtful = 0;

	for (size_t i = 0; i < peers->count; i++)
		doubtful += peers->links[i].sure_ns < peers->links[i].busy_ns / 2;

	bool has_few_doubts = 4 * doubtful <= peers->count;
	for (const struct judged_link *link = peers->links; link < peers->links + peers->count;
	     link++) {
		double sharing = sharing_of(link->sender), period = MAX(period_of(link->sender), 1);
		/* By chance alone, the better third lies about half a deviation below the truth. */
		double luck_ns =
			period + sqrt(link->busy_ns * period *
				      MAX(0, 1 - link->busy_ns / link->sender->sampled_ns)) /
					 2;

		/* One that mostly waits for a late receiver says nothing of the usual rate. */
		if (sharing <= most_sharing &&
		    (link->sure_ns >= link->busy_ns / 2 || !has_few_doubts))
			costs[count++] = (link->busy_ns + luck_ns) / (alone ? sharing : 1) /
					 work_of(peers, link);
	}
	return count > 1 ? select_value(costs, count, (count - 1) / 3) : INFINITY;
}

static void find_usual(struct peer_links *peers)
{
	double *values = xcalloc(peers->count, sizeof(*values));
	bool all_exact = true;

	for (size_t i = 0; i < peers->count; i++) {
		all_exact &=
			peers->links[i].sender->has_exact_bytes && peers->links[i].sender->bytes;
		values[i] = peers->links[i].proxy->runnable;
	}
	peers->runnable = select_value(values, peers->count, peers->count / 2);
	/* The probes count an operation's bytes only at its end, so steps are the finer measure. */
	peers->by_bytes = all_exact && (peers->links->sender->network == NETWORK_TCP ||
					peers->links->sender->p2p);
	peers->cost = usual_cost(peers, values, INFINITY, false);
	peers->cost_alone = usual_cost(peers, values, INFINITY, true);
	for (size_t i = 0; i < ARRAY_LEN(SHARING_LEVELS); i++)
		peers->cost_at_level[i] = usual_cost(peers, values, SHARING_LEVELS[i], true);
	free(values);
}

/*
 * Links that are busy together may share their adapter's rate, or may each have a limit of its
 * own. A link is slow only if it is so either way. Against peers that share no more than it does,
 * the first way covers the second.
 */
static double slowness_of(const struct peer_links *peers, const struct judged_link *link)
{
	double sharing = sharing_of(link->sender), cost = link->sure_ns / work_of(peers, link);
	size_t level = ARRAY_LEN(SHARING_LEVELS) - 1;

	while (level && SHARING_LEVELS[level] > SHARING_LEVELS[0] * sharing)
		level--;
	return MAX(MIN(cost / peers->cost, cost / sharing / peers->cost_alone),
		   cost / sharing / peers->cost_at_level[level]);
}

/* ---- Senders that meet at one receiver ---- */

static int compare_receivers(const struct judged_link *a, const struct judged_link *b)
{
	return COMPARE(a->comm, b->comm) ?: COMPARE(a->to ? a->to->node : -1, b->to ? b->to->node : -1) ?: COMPARE(a->to ? 0 : a->sender->peer, b->to ? 0 : b->sender->peer) ?: strcmp(a->receiver ? a->receiver->adapter : "", b->receiver ? b->receiver->adapter : "");
}

static int compare_for_incast(const void *left, const void *right)
{
	const struct judged_link *a = left, *b = right;

	return compare_receivers(a, b) ?: COMPARE(b->slowness, a->slowness);
}

/*
 * A sender cannot see that it shares the receiver's adapter. But those that share it are slowed
 * alike, so each link answers only for what it is slower than the others. They come slowest first.
 */
static void discount_incast(struct judged_link *links, size_t count)
{
	double worst = links[0].slowness, second = count > 1 ? links[1].slowness : 1;
	double middle = links[count / 2].slowness;

	for (size_t i = 0; count > 1 && links->sender->peer != NOT_KNOWN && i < count; i++) {
		double others = count > FEW_SENDERS ? middle : i ? worst : second;

		links[i].slowness /= MAX(1, MIN(others, count));
	}
}

/* ---- Verdicts ---- */

static bool is_slow(const struct peer_links *peers, const struct judged_link *link,
		    size_t all_links)
{
	const struct link_end *sender = link->sender;
	double samples = link->sure_ns / period_of(sender);
	/* Among many links, chance alone takes some far from the rest. */
	double deviations = 2.5 + sqrt(log(all_links));
	double transfer = sender->p2p || !link->comm->is_told ? 0 : link->comm->transfer;
	bool is_shared = sharing_of(sender) > MIN_SHARING;

	return link->slowness >= (is_shared ? MIN_SLOWNESS_SHARED : MIN_SLOWNESS) &&
	       link->share >= MIN_SHARE &&
	       samples * (1 - 1 / link->slowness) >= deviations * sqrt(samples) &&
	       link->sure_ns >= MIN_OF_TRANSFER * transfer * sender->sampled_ns &&
	       (sender->network == NETWORK_TCP ||
		link->proxy->runnable <= peers->runnable + MIN(MAX_MORE_RUNNABLE, link->share));
}

static void judge_peers(struct peer_links *peers, size_t all_links)
{
	struct judged_link *links = peers->links, *last = links + peers->count;

	if (peers->count < 2)
		return;
	find_usual(peers);
	for (struct judged_link *link = links; link < last; link++) {
		link->slowness = slowness_of(peers, link);
		link->peers = peers->count - 1;
		link->peers_rate = link->sender->bytes * (double)NS_PER_SEC / work_of(peers, link) /
				   MIN(peers->cost, peers->cost_alone * sharing_of(link->sender));
	}
	qsort(links, peers->count, sizeof(*links), compare_for_incast);
	for (struct judged_link *first = links, *end = links; first < last; first = end) {
		while (end < last && !compare_receivers(first, end))
			end++;
		discount_incast(first, end - first);
	}
	for (struct judged_link *link = links; link < last; link++) {
		link->share = MIN(1, link->sure_ns * MAX(0, 1 - 1 / MAX(link->slowness, 1)) /
					     link->sender->sampled_ns);
		link->is_slow = is_slow(peers, link, all_links);
	}
}

static int compare_verdicts(const void *left, const void *right)
{
	const struct judged_link *a = left, *b = right;

	return COMPARE(b->is_slow, a->is_slow) ?: COMPARE(b->is_slow ? b->share : 0, a->is_slow ? a->share : 0) ?: COMPARE(a->comm, b->comm) ?: COMPARE(a->sender->rank, b->sender->rank) ?: COMPARE(a->sender->peer, b->sender->peer) ?: COMPARE(a->sender->p2p, b->sender->p2p) ?: strcmp(a->sender->adapter, b->sender->adapter);
}

void link_rates_judge(struct performance *performance, const reading_refs *readings)
{
	add_links(performance, readings);
	vec_sort(&performance->links, compare_for_peers);

	struct judged_link *links = performance->links.items;
	for (size_t first = 0, end; first < performance->links.len; first = end) {
		for (end = first + 1;
		     end < performance->links.len && are_alike(&links[end - 1], &links[end]);)
			end++;
		judge_peers(&(struct peer_links){ &links[first], .count = end - first },
			    performance->links.len);
	}
	vec_sort(&performance->links, compare_verdicts);
}
