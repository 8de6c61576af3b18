/* Judges the samples of a node's ranks together, and adds them to the rows. */
#include "backends/nccl/sampler.h"
#include <stddef.h>

/* A rank has no more samples than this wait for a neighbour's, whose sampler may be blocked. */
enum { MAX_WAITING_SAMPLES = 12 };

static struct hashmap nodes;

void node_join(struct rank *rank, const struct comm_state *comm)
{
	uint64_t key[] = { comm->key.hash, comm->node };
	struct traced_node **slot = (struct traced_node **)hashmap_slot(&nodes, KEY(key));

	if (!*slot) {
		*slot = xcalloc(1, sizeof(**slot));
		**slot = (struct traced_node){ key[0], key[1], comm->nodes > 1,
					       .local = { .size = comm->key.size,
							  .local_ranks = comm->local_ranks } };
	}
	rank->node = *slot;
	rank->local.rank = comm->rank;
	vec_for_each (next, &comm->ring_next)
		*vec_push(&rank->local.ring_next) = *next;
	*vec_push(&rank->node->ranks) = rank;
	*vec_push(&rank->node->local.ranks) = &rank->local;
	*vec_push(&rank->node->calling) = &rank->calling;
}

void node_leave(struct rank *rank)
{
	struct traced_node *node = rank->node;
	uint64_t key[] = { node->comm, node->number };

	rank_set_holds(rank, false, false);
	vec_remove(&node->ranks, rank);
	vec_remove(&node->local.ranks, &rank->local);
	vec_remove(&node->calling, &rank->calling);
	vec_free(&rank->local.ring_next);
	vec_free(&rank->local.numbering.marks);
	vec_free(&rank->local.ops);
	vec_free(&rank->calls);
	memset(&rank->node, 0, sizeof(*rank) - offsetof(struct rank, node));
	if (node->ranks.len)
		return;
	hashmap_remove(&nodes, KEY(key));
	vec_free(&node->ranks);
	vec_free(&node->local.ranks);
	vec_free(&node->calling);
	free(node);
}

/* ---- Waits in other communicators ---- */

static bool holds(const struct rank *rank)
{
	return rank->holds_by_ops || rank->holds_by_node;
}

void rank_set_holds(struct rank *rank, bool by_ops, bool by_node)
{
	gpu_of_rank(rank)->holders += (by_ops || by_node) - holds(rank);
	rank->holds_by_ops = by_ops;
	rank->holds_by_node = by_node;
}

static bool is_held_by_another(const struct rank *rank)
{
	return gpu_of_rank(rank)->holders > holds(rank);
}

/*
 * A rank of which nothing shows may be waiting here if a neighbour is, or if one is absent for no
 * known reason. One that is absent as it waits elsewhere only shows that the CPUs are ahead.
 */
static void find_holds(struct traced_node *node)
{
	const struct local_node *local = &node->local;
	bool may_wait = false;

	vec_for_each (rank, &node->ranks) {
		enum arrival arrival = arrival_of(local, &(*rank)->local);

		may_wait |= arrival == ARRIVAL_INSIDE ||
			    (arrival == ARRIVAL_ABSENT && !is_held_by_another(*rank));
	}
	may_wait &= local->is_pending || local->is_exchange;
	vec_for_each (rank, &node->ranks) {
		enum arrival arrival = arrival_of(local, &(*rank)->local);

		rank_set_holds(*rank, (*rank)->holds_by_ops,
			       arrival == ARRIVAL_INSIDE || arrival == ARRIVAL_ELSEWHERE ||
				       (may_wait && arrival != ARRIVAL_ABSENT));
	}
}

/* ---- The rows ---- */

/* What the whole node has been found to do. */
struct node_view {
	bool any_inside, any_absent;
	bool has_numbers; /* that the other nodes share */
};

static struct node_view view_node(const struct traced_node *node)
{
	struct node_view view = { .has_numbers = true };

	vec_for_each (rank, &node->local.ranks) {
		enum arrival arrival = arrival_of(&node->local, *rank);

		view.any_inside |= arrival == ARRIVAL_INSIDE;
		view.any_absent |= arrival == ARRIVAL_ABSENT || arrival == ARRIVAL_SUSPECT;
		view.has_numbers &= !numbering_is_private(&(*rank)->numbering);
	}
	return view;
}

static void add_proxy_wait(const struct rank *rank, const struct node_view *view)
{
	const struct local_node *node = &rank->node->local;
	enum proxy_wait by_node = WAIT_UNTOLD;

	/* A receive that is pending beside a collective may be what the absent GPU waits in. */
	if (view->any_absent && (node->is_pending || node->is_exchange) &&
	    (view->any_inside || !rank->holds_by_ops))
		by_node = WAIT_GPU;
	else if (arrival_of(node, &rank->local) == ARRIVAL_INSIDE)
		by_node = WAIT_NETWORK;
	if (rank->proxy && rank->proxy_idle_ns)
		samples_add_wait(rank->sampler, rank->proxy, &rank->local.ops,
				 observe_wait(&rank->local.ops, rank->who.rank, by_node),
				 rank->proxy_idle_ns);
}

static void add_to_totals(const struct rank *rank, const struct node_view *view, bool is_held)
{
	const struct local_node *node = &rank->node->local;
	struct row *row = &rank->account->row;
	enum arrival arrival = arrival_of(node, &rank->local);
	uint64_t weight = rank->weight.ns;

	/* The ranks that are not seen may be at an older collective, in which this one waits too.
	 */
	if (arrival == ARRIVAL_ABSENT && !node->is_whole && !view->any_inside)
		arrival = ARRIVAL_UNTOLD;
	if (arrival != ARRIVAL_INSIDE && is_held)
		arrival = ARRIVAL_ELSEWHERE;
	row->observable |= arrival == ARRIVAL_INSIDE || rank->local.is_all_to_all ||
			   (arrival == ARRIVAL_ABSENT && node->is_pending) ||
			   (node->is_whole && rank->slow.current.began_ns);
	if (arrival == ARRIVAL_INSIDE) {
		row->seen[TOTAL_INSIDE] += weight;
		row->seen[TOTAL_INSIDE_NOT_RING] +=
			node->is_ring && !node->is_exchange ? 0 : weight;
	} else if (arrival != ARRIVAL_ABSENT) {
		row->seen[TOTAL_ELSEWHERE] += weight;
		row->seen[TOTAL_UNTOLD] += arrival == ARRIVAL_ELSEWHERE ? 0 : weight;
		row->seen[TOTAL_SUSPECT] += arrival == ARRIVAL_SUSPECT ? weight : 0;
	} else if (node->is_numbered && !node->is_exchange) {
		bool is_launched = numbering_next(&rank->local.numbering) > node->number;

		row->seen[is_launched ? TOTAL_QUEUED : TOTAL_UNLAUNCHED] += weight;
	}
	/* Time that was not seen must not count against the rank, and this kind never does. */
	row->seen[TOTAL_ELSEWHERE] += rank->weight.unseen_ns;
}

static void add_to_slow_log(struct rank *rank, const struct node_view *view, bool is_held,
			    uint64_t time_ns)
{
	const struct local_node *node = &rank->node->local;
	enum arrival arrival = node->is_numbered ? rank->local.arrival : ARRIVAL_UNTOLD;

	if (node->is_numbered)
		slow_log_turn(&rank->slow, &rank->account->history, node->number);
	/* A rank that joined it unseen would seem to have come late. */
	rank->slow.has_gap |= rank->has_slept || !view->has_numbers;
	if (arrival != ARRIVAL_INSIDE && (is_held || rank->local.exchange == ARRIVAL_INSIDE))
		arrival = ARRIVAL_ELSEWHERE;
	slow_log_add(&rank->slow, arrival, time_ns, rank->weight.ns);
}

static void time_stall(struct rank *rank)
{
	uint64_t *totals = rank->account->row.seen;
	uint64_t moved_ns = rank->sampler->tracee->process->progress.moved_ns;
	uint64_t still_ns = totals[TOTAL_SAMPLED] - rank->moved_sampled_ns;
	uint64_t absent_ns = totals[TOTAL_QUEUED] + totals[TOTAL_UNLAUNCHED];

	if (moved_ns != rank->moved_ns) {
		if (still_ns >= MAX(totals[TOTAL_STALL], LEAST_STALL_NS))
			totals[TOTAL_STALL_ABSENT] =
				MAX(totals[TOTAL_STALL_ABSENT], absent_ns - rank->moved_absent_ns);
		rank->moved_absent_ns = absent_ns;
		rank->moved_ns = moved_ns;
		rank->moved_sampled_ns = totals[TOTAL_SAMPLED];
		rank->moved_inside_ns = totals[TOTAL_INSIDE];
	} else if (still_ns >= MAX(totals[TOTAL_STALL], LEAST_STALL_NS)) {
		totals[TOTAL_STALL] = still_ns;
		totals[TOTAL_STALL_INSIDE] = MAX(totals[TOTAL_STALL_INSIDE],
						 totals[TOTAL_INSIDE] - rank->moved_inside_ns);
	}
}

static void add_sample(struct rank *rank, const struct node_view *view, uint64_t time_ns)
{
	struct row *row = &rank->account->row;
	bool is_held =
		is_held_by_another(rank) || (rank->holds_by_ops && !rank->node->local.is_exchange);

	row->seen[TOTAL_SAMPLES]++;
	row->seen[TOTAL_SAMPLED] += rank->weight.ns + rank->weight.idle_ns + rank->weight.unseen_ns;
	if (rank->node->has_network) {
		add_to_totals(rank, view, is_held);
		add_to_slow_log(rank, view, is_held, time_ns);
	}
	time_stall(rank);
	add_proxy_wait(rank, view);
	rank->account->history.sampled_ns = row->seen[TOTAL_SAMPLED];
}

static void judge_calls(struct traced_node *node, uint64_t time_ns)
{
	bool is_whole = true;

	vec_for_each (rank, &node->ranks)
		is_whole &= (*rank)->waiting_samples && !(*rank)->has_missed_calls;
	pause_sample(&node->pause, &node->calling, time_ns, is_whole);
	vec_for_each (each, &node->ranks) {
		struct calling_rank *calling = &(*each)->calling;
		uint64_t *totals = (*each)->account->row.seen;

		totals[TOTAL_LATE_CALLS] += calling->late_ns > 0;
		totals[TOTAL_CALLED_LATE] += calling->late_ns;
		totals[TOTAL_BEHIND] += calling->behind_ns;
		calling->late_ns = calling->behind_ns = calling->posture = 0;
		(*each)->sampler->posture_wanted |= node->pause.wants_postures;
	}
}

static bool is_due(const struct traced_node *node)
{
	bool any = false, all = true;

	vec_for_each (each, &node->ranks) {
		const struct rank *rank = *each;

		if (rank->waiting_samples >= MAX_WAITING_SAMPLES)
			return true;
		any |= rank->waiting_samples;
		all &= rank->waiting_samples || (rank->proxy && !rank->proxy->awake);
	}
	return any && all;
}

void node_judge(struct traced_node *node, uint64_t time_ns)
{
	if (!is_due(node))
		return;
	if (node->has_network) {
		node->local.has_other_ops = false;
		vec_for_each (rank, &node->ranks)
			node->local.has_other_ops |= (*rank)->has_other_ops;
		arrivals_judge(&node->local);
		find_holds(node);
	}
	if (node->ranks.len > 1)
		judge_calls(node, time_ns);

	struct node_view view = view_node(node);
	vec_for_each (each, &node->ranks) {
		struct rank *rank = *each;

		if (rank->weight.ns && rank->sampler->tracee->process)
			add_sample(rank, &view, time_ns);
		rank->weight = (struct sample_weight){ 0 };
		rank->waiting_samples = rank->proxy_idle_ns = 0;
		rank->local.is_fresh = rank->has_slept = rank->has_missed_calls = false;
	}
}
