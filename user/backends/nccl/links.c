#include "backends/nccl/sampler.h"
#include "model/nccl_rows.h"
#include <errno.h>

enum {
	/* Of a proxy. An all-to-all's further sends are summed, for each rank and adapter. */
	MAX_P2P_LINKS = 16,
	MAX_LINKS = 96,
	INSTANTS = 4, /* by so many samples a neighbour's sampler may be behind */
};

/* A receiver that puts off confirming data does so for at least 40 ms. */
static const uint64_t MAX_STRETCH_NS = 25 * NS_PER_MS;

/* How many links of one communicator's node were sending through an adapter, at recent instants. */
struct adapter_load {
	uint64_t key;
	unsigned links;
	struct {
		uint64_t instant;
		unsigned busy;
	} recent[INSTANTS];
};

static struct hashmap loads;

/* ---- Finding a connection's link ---- */

static struct adapter_load *load_of(const struct nccl_proxy *proxy, const char *adapter)
{
	int node = proxy->comms.len ? proxy->comms.items[0]->state.node : 0;
	uint64_t key = scramble_text(scramble(proxy->comm_hash) + node, adapter);
	struct adapter_load **load = (struct adapter_load **)hashmap_slot(&loads, KEY(key));

	*load = *load ?: xcalloc(1, sizeof(**load));
	(*load)->key = key;
	(*load)->links++;
	return *load;
}

static struct sampled_link *find_link(const struct sampled_proxy *sampled,
				      const struct connection_flow *flow, int peer)
{
	vec_for_each (link, &sampled->links) {
		const struct row *row = &(*link)->account->row;

		if (row->who.rank == flow->rank && row->tags[LINK_PEER] == peer &&
		    row->tags[LINK_DIRECTION] == flow->send &&
		    row->tags[LINK_TRAFFIC] == flow->p2p && !strcmp(row->name, flow->adapter))
			return *link;
	}
	return NULL;
}

static struct sampled_link *add_link(struct sampler *sampler, struct sampled_proxy *sampled,
				     const struct connection_flow *flow, int peer)
{
	struct sampled_link *link = *vec_push(&sampled->links) = xcalloc(1, sizeof(*link));

	link->account = account_new(sampler->tracee, &link_rows);
	link->load = load_of(sampled->proxy, flow->adapter);

	struct row *row = &link->account->row;
	row->who.comm = sampled->proxy->comm_hash;
	row->who.rank = flow->rank;
	if (sampled->proxy->comms.len)
		row->who.gpu = sampled->proxy->comms.items[0]->state.gpu;
	row->tags[LINK_DIRECTION] = flow->send;
	row->tags[LINK_PEER] = peer;
	row->tags[LINK_TRAFFIC] = flow->p2p;
	row->network = flow->network;
	_Static_assert(sizeof(row->name) == sizeof(flow->adapter),
		       "a row has room for any adapter");
	memcpy(row->name, flow->adapter, sizeof(row->name));
	sampler->surroundings.has_new_links = true;
	return link;
}

static bool has_peer(const struct sampled_proxy *sampled, const struct connection_flow *flow)
{
	vec_for_each (link, &sampled->links) {
		const int64_t *tags = (*link)->account->row.tags;

		if (tags[LINK_PEER] == flow->peer && tags[LINK_TRAFFIC] &&
		    tags[LINK_DIRECTION] == flow->send)
			return true;
	}
	return false;
}

/* NULL if there is no room, and for a receive that would be in a sum, which says nothing. */
static struct sampled_link *link_of(struct sampler *sampler, struct sampled_proxy *sampled,
				    const struct connection_flow *flow)
{
	struct sampled_link *link = find_link(sampled, flow, flow->peer);
	int peer = flow->p2p && sampled->links.len >= MAX_P2P_LINKS && !has_peer(sampled, flow)
			   ? NO_TAG
			   : flow->peer;

	if (!link && peer == NO_TAG)
		link = find_link(sampled, flow, NO_TAG);
	if (link || (peer == NO_TAG && !flow->send))
		return link;
	if (sampled->links.len < MAX_LINKS)
		return add_link(sampler, sampled, flow, peer);
	TRACEE_NOTE(sampler->tracee, "links-limit",
		    "a proxy has over %d links, and the rest are not timed", MAX_LINKS);
	return NULL;
}

static void place_flows(struct sampler *sampler, struct sampled_proxy *sampled)
{
	const struct nccl_proxy *proxy = sampled->proxy;

	for (; sampled->flows_placed < proxy->flows_described; sampled->flows_placed++) {
		struct connection_flow *flow = proxy->flows.items[sampled->flows_placed];

		if (flow->is_described)
			flow->tracker = link_of(sampler, sampled, flow);
		else
			TRACEE_NOTE(
				sampler->tracee, "sockets-unread",
				"some of its links are not timed, so a slow one would not show: %s",
				proxy->flows_error == -E2BIG
					? "a proxy has too many sockets"
					: phrase("the kernel's sock_diag did not give their sockets: %s",
						 strerror(-proxy->flows_error))
						  .text);
	}
}

/* ---- A sample ---- */

static void add_flow(struct link_sample *sum, const struct connection_flow *flow,
		     const struct nccl_proxy *proxy)
{
	bool is_under_way = flow->is_under_way && flow->seen_in == proxy->walks;

	sum->flows++;
	sum->position += flow->position;
	if (flow->network != NETWORK_TCP) {
		sum->is_busy |= is_under_way;
		return;
	}
	sum->is_unknown |= !flow->tcp.is_known;
	sum->is_busy |= flow->tcp.in_flight;
	sum->is_unready |= !flow->send && flow->tcp.unread > 0;
	sum->acked += flow->tcp.acked;
	sum->backlog += flow->tcp.backlog;
	sum->retransmits += flow->tcp.retransmits;
}

/*
 * With PXN one proxy sends to a peer for several ranks. The peer takes their sends as one message,
 * so the network holds each until it has them all.
 */
static void find_held(const struct sampled_proxy *sampled, struct sampled_link *link)
{
	const struct row *own = &link->account->row;

	for (size_t i = 0;
	     link->now.is_busy && own->tags[LINK_DIRECTION] && own->tags[LINK_TRAFFIC] &&
	     own->network != NETWORK_TCP && i < sampled->links.len;
	     i++) {
		const struct sampled_link *other = sampled->links.items[i];

		link->now.is_unready |=
			!other->now.is_busy && other->load == link->load &&
			!memcmp(other->account->row.tags, own->tags, sizeof(own->tags));
	}
}

/*
 * A confirmation that was put off covers all that had arrived. One that leaves older data waiting
 * shows that the link had work throughout.
 */
static void time_backlog(struct sampled_link *link, uint64_t time_ns)
{
	const struct link_sample *now = &link->now;
	uint64_t *totals = link->account->row.seen;
	bool has_moved = now->acked > link->before.acked;

	if (link->stretch.time_ns && has_moved && now->is_busy &&
	    time_ns <= link->stretch.time_ns + MAX_STRETCH_NS &&
	    now->acked < link->stretch.acked + link->stretch.backlog) {
		totals[TOTAL_BACKLOGGED] += time_ns - link->stretch.time_ns;
		totals[TOTAL_BACKLOG_BYTES] += now->acked - link->stretch.acked;
	}
	if (has_moved || !now->is_busy)
		link->stretch = (typeof(link->stretch)){ now->is_busy ? time_ns : 0, now->acked,
							 now->backlog };
}

static void share_adapter(struct sampled_link *link, uint64_t instant, uint64_t busy_ns)
{
	typeof(*link->load->recent) *then = &link->load->recent[link->unshared_instant % INSTANTS],
				    *now = &link->load->recent[instant % INSTANTS];

	link->account->row.seen[TOTAL_BUSY_ALONE] +=
		link->unshared_ns /
		(then->instant == link->unshared_instant ? MAX(then->busy, 1) : 1);
	link->account->row.seen[TOTAL_BUSY] += link->unshared_ns;
	/* A sampler can take an extra sample within one period. */
	if (busy_ns && !(link->unshared_ns && instant == link->unshared_instant)) {
		now->busy = now->instant == instant ? now->busy + 1 : 1;
		now->instant = instant;
	}
	link->unshared_ns = busy_ns;
	link->unshared_instant = instant;
}

static void take_link(struct sampled_link *link, uint64_t time_ns, uint64_t instant,
		      const struct sample_weight *weight)
{
	const struct link_sample *now = &link->now, *before = &link->before;
	struct row *row = &link->account->row;

	if (now->is_unknown)
		return;
	/* A connection that joins brings its whole past along. */
	if (now->flows == before->flows && weight->ns) {
		row->seen[TOTAL_SAMPLES]++;
		row->seen[TOTAL_SAMPLED] += weight->ns + weight->idle_ns + weight->unseen_ns;
		if (row->tags[LINK_DIRECTION]) {
			row->seen[TOTAL_FIFO_STEPS] += now->position - before->position;
			row->seen[TOTAL_ACKED] += now->acked - MIN(now->acked, before->acked);
			row->seen[TOTAL_RETRANSMITS] +=
				now->retransmits - MIN(now->retransmits, before->retransmits);
			row->seen[TOTAL_BUSY] += now->is_busy && now->is_unready ? weight->ns : 0;
			row->seen[TOTAL_UNREADY] +=
				now->is_busy && now->is_unready ? weight->ns : 0;
			share_adapter(link, instant,
				      now->is_busy && !now->is_unready ? weight->ns : 0);
			time_backlog(link, time_ns);
		} else if (now->is_unready || (row->network == NETWORK_PLUGIN && !now->is_busy)) {
			row->seen[TOTAL_UNREADY] += weight->ns;
		}
	} else {
		link->stretch.time_ns = 0;
	}
	link->before = *now;
}

void links_take(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns,
		const struct sample_weight *weight)
{
	const struct nccl_proxy *proxy = sampled->proxy;

	if (!proxy->comm_hash || proxy->state.partial || !proxy->flows.len)
		return;
	place_flows(sampler, sampled);
	vec_for_each (link, &sampled->links)
		(*link)->now = (struct link_sample){ 0 };
	vec_for_each (flow, &proxy->flows) {
		if ((*flow)->tracker)
			add_flow(&((struct sampled_link *)(*flow)->tracker)->now, *flow, proxy);
	}

	/* Samplers wake at the same multiples of their period, by the wall clock. */
	uint64_t instant =
		(wall_ns() - (now_ns() - time_ns)) / sampler->tracee->tracer->options.sample_ns;
	vec_for_each (link, &sampled->links) {
		find_held(sampled, *link);
		take_link(*link, time_ns, instant, weight);
	}
}

void link_note_health(struct sampled_link *link, const struct adapter_health *health)
{
	struct row *row = &link->account->row;
	const struct adapter_health *before = &link->health;

	row->link_hardware = health->hardware;
	if (!health->has_counters)
		return;
	if (before->has_counters) {
		row->seen[TOTAL_PORT_ERRORS] +=
			health->errors - MIN(health->errors, before->errors);
		row->seen[TOTAL_PORT_CONGESTION] +=
			health->congestion - MIN(health->congestion, before->congestion);
	}
	link->health = *health;
}

void links_end(struct sampled_proxy *sampled, uint64_t now)
{
	vec_for_each (each, &sampled->links) {
		struct sampled_link *link = *each;

		account_end(link->account, now);
		if (!--link->load->links)
			free(hashmap_remove(&loads, KEY(link->load->key)));
		free(link);
	}
	vec_free(&sampled->links);
}
