/* Turns a reading's rows of ranks and links into the compact forms that are stored and judged. */
#include "model/nccl.h"
#include "model/nccl_rows.h"
#include "model/reading.h"

/* ---- Ranks ---- */

/* Keeps the slow collectives that began within the timing's stretch. */
static void add_slow_collectives(struct rank_timing *timing, const struct slow_history *history)
{
	uint64_t since = history->sampled_ns - MIN(history->sampled_ns, timing->sampled_ns);

	if (history->collectives.len == MAX_SLOW_COLLECTIVES)
		since = MAX(since, history->collectives.items[0].began_ns);
	timing->slow.wide =
		xreallocarray(NULL, history->collectives.len, sizeof(*timing->slow.wide));
	vec_for_each (collective, &history->collectives) {
		if (collective->began_ns >= since)
			timing->slow.wide[timing->slow.len++] = *collective;
	}
	timing->slow_ns = history->sampled_ns - since;
	timing->slow_until_ns = history->sampled_ns;
}

static int compare_row_id(const void *id, const void *timing)
{
	return COMPARE(*(const uint64_t *)id, ((const struct rank_timing *)timing)->row);
}

static struct rank_timing timing_of(const struct row *row)
{
	return (struct rank_timing){
		.who = row->who,
		.row = row->id,
		.parent = row->parent,
		.comm_size = row->comm_size,
		.comm_nodes = row->comm_nodes,
		.comm_order = row->comm_order,
		.node = row->node,
		.observable = row->observable,
		.samples = row->seen[TOTAL_SAMPLES],
		.launched = row->seen[TOTAL_LAUNCHED],
		.sampled_ns = row->seen[TOTAL_SAMPLED],
		.inside_ns = row->seen[TOTAL_INSIDE],
		.inside_not_ring_ns = row->seen[TOTAL_INSIDE_NOT_RING],
		.elsewhere_ns = row->seen[TOTAL_ELSEWHERE],
		.untold_ns = row->seen[TOTAL_UNTOLD],
		.suspect_ns = row->seen[TOTAL_SUSPECT],
		.uncounted = row->seen[TOTAL_UNCOUNTED],
		.late_calls = row->seen[TOTAL_LATE_CALLS],
		.called_late_ns = row->seen[TOTAL_CALLED_LATE],
		.behind_ns = row->seen[TOTAL_BEHIND],
		.stall_ns = row->seen[TOTAL_STALL],
		.stall_inside_ns = row->seen[TOTAL_STALL_INSIDE],
		.stall_absent_ns = row->seen[TOTAL_STALL_ABSENT],
		.unlaunched_ns = row->seen[TOTAL_UNLAUNCHED],
		.queued_ns = row->seen[TOTAL_QUEUED],
	};
}

/* ---- Payloads ---- */

/* What the probes saw of one rank's calls, or of its sends to one peer. */
struct traffic {
	double calls, payload, bus_bytes; /* of the calls that NCCL counts, as far as seen */
	double exchanged;		  /* the payload of the others, with what was estimated */
	double exchanged_bus_bytes;
	double sent, fifo_steps;
	bool is_estimated;
	bool has_others; /* some of what was sent was no ring's */
};

static struct traffic *traffic_of(struct hashmap *all, pid_t pid, uint64_t comm, int rank, int peer,
				  bool p2p)
{
	const int64_t key[] = { pid, (int64_t)comm, rank, peer, p2p };
	void **slot = hashmap_slot(all, KEY(key));

	return *slot = *slot ?: xcalloc(1, sizeof(struct traffic));
}

/* nccl-tests' factor from a payload to what crosses the bus. 0 if not all ranks must join. */
static double bus_factor(int64_t collective, int ranks)
{
	switch (collective) {
	case COLLECTIVE_ALL_REDUCE:
	case COLLECTIVE_ALL_REDUCE_BIAS:
		return 2.0 * (ranks - 1) / ranks;
	case COLLECTIVE_ALL_GATHER:
	case COLLECTIVE_REDUCE_SCATTER:
	case COLLECTIVE_ALL_TO_ALL:
		return (double)(ranks - 1) / ranks;
	default:
		return 0;
	}
}

static void add_calls(struct traffic *traffic, const struct row *row, int ranks)
{
	double factor = bus_factor(row->tags[CALL_OP], ranks);

	if (collective_is_exchange(row->tags[CALL_OP])) {
		/* Each byte is both sent and received. */
		double bytes =
			row->tags[CALL_OP] == COLLECTIVE_RECV ? 0 : row_value(row, TOTAL_BYTES);

		traffic->exchanged += bytes;
		/* PyTorch's all-to-all is a send to each rank, itself included. */
		traffic->exchanged_bus_bytes +=
			bytes * (row->tags[CALL_OP] == COLLECTIVE_SEND
					 ? bus_factor(COLLECTIVE_ALL_TO_ALL, ranks)
					 : factor);
		return;
	}
	traffic->calls += row->seen[TOTAL_SIZED];
	traffic->payload += row->seen[TOTAL_BYTES];
	traffic->bus_bytes += factor * row->seen[TOTAL_BYTES];
}

/* Keyed by the communicator's node. A ring leaves each node once, with all that is on the bus. */
static void add_ring_bytes(struct hashmap *all, const struct row *row,
			   const struct rank_timing *timing)
{
	struct traffic *traffic = traffic_of(all, 0, row->who.comm, timing->node, 0, 0);

	traffic->sent += row_value(row, TOTAL_BYTES);
	traffic->has_others |=
		row->tags[PEER_ALGORITHM] != ALGORITHM_RING && row->seen[TOTAL_COUNT];
}

/* The probes give the mean size. NCCL's own count, which no window cuts, gives the number. */
static void add_payloads(struct reading *reading)
{
	struct hashmap timing_of_rank = { 0 }, all = { 0 };

	vec_for_each (timing, &reading->timings) {
		const int64_t key[] = { timing->who.pid, (int64_t)timing->who.comm,
					timing->who.rank };

		*hashmap_slot(&timing_of_rank, KEY(key)) = timing;
	}
	vec_for_each (row, &reading->rows) {
		const int64_t key[] = { row->who.pid, (int64_t)row->who.comm, row->who.rank };
		const struct rank_timing *timing =
			row->type == &call_rows ||
					(row->type == &peer_rows && row->tags[PEER_DIRECTION])
				? hashmap_get(&timing_of_rank, KEY(key))
				: NULL;

		if (timing && row->type == &peer_rows)
			add_ring_bytes(&all, row, timing);
		else if (timing && timing->comm_size > 1)
			add_calls(
				traffic_of(&all, row->who.pid, row->who.comm, row->who.rank, 0, 0),
				row, timing->comm_size);
	}
	vec_for_each (timing, &reading->timings) {
		const struct rank_id *who = &timing->who;
		const struct traffic *traffic =
			traffic_of(&all, who->pid, who->comm, who->rank, 0, 0);
		/* A release before 2.26 has only the count of what it hands to the proxy. */
		double launches = timing->launched ?: traffic->exchanged ? 0 : timing->uncounted;
		double scale = traffic->calls ? (launches ?: traffic->calls) / traffic->calls : 0;
		bool is_all_to_all = timing->uncounted > 0;

		timing->payload = scale * traffic->payload + traffic->exchanged;
		timing->bus_bytes = scale * traffic->bus_bytes +
				    (is_all_to_all ? traffic->exchanged_bus_bytes : 0);

		/* The replays of a CUDA graph make no calls. */
		const struct traffic *node = traffic_of(&all, 0, who->comm, timing->node, 0, 0);
		if (!timing->payload && !node->has_others)
			timing->bus_bytes = node->sent;
	}
	hashmap_free(&timing_of_rank, NULL);
	hashmap_free(&all, free);
}

/* ---- Links ---- */

static struct link_end link_end_of(const struct row *row)
{
	struct link_end end = {
		.parent = row->parent,
		.comm = row->who.comm,
		.pid = row->who.pid,
		.rank = row->who.rank,
		.peer = row->tags[LINK_PEER],
		.send = row->tags[LINK_DIRECTION],
		.p2p = row->tags[LINK_TRAFFIC],
		.network = row->network,
		.hardware = row->link_hardware,
		.has_exact_bytes = row->network == NETWORK_TCP,
		.samples = row->seen[TOTAL_SAMPLES],
		.sampled_ns = row->seen[TOTAL_SAMPLED],
		.busy_ns = row->seen[TOTAL_BUSY],
		.busy_alone_ns = MIN(row->seen[TOTAL_BUSY_ALONE], row->seen[TOTAL_BUSY]),
		.fifo_steps = row->seen[TOTAL_FIFO_STEPS],
		.bytes = row->seen[TOTAL_ACKED],
		.backlogged_ns = row->seen[TOTAL_BACKLOGGED],
		.backlog_bytes = row->seen[TOTAL_BACKLOG_BYTES],
		.unready_ns = row->seen[TOTAL_UNREADY],
		.retransmits = row->seen[TOTAL_RETRANSMITS],
		.port_errors = row->seen[TOTAL_PORT_ERRORS],
		.port_congestion = row->seen[TOTAL_PORT_CONGESTION],
	};

	text_clean_into(end.adapter, sizeof(end.adapter), row->name);
	return end;
}

/*
 * The probes count bytes by peer, and a peer may be reached through several adapters. Those share
 * the bytes as they do the FIFO steps.
 */
static void add_link_bytes(struct reading *reading)
{
	struct hashmap all = { 0 };

	vec_for_each (row, &reading->rows) {
		if (row->type != &peer_rows || !row->tags[PEER_DIRECTION])
			continue;

		struct traffic *traffic = traffic_of(
			&all, row->who.pid, row->who.comm, row->who.rank, row->tags[PEER_RANK],
			row->tags[PEER_ALGORITHM] == ALGORITHM_SEND_RECV);
		traffic->sent += row_value(row, TOTAL_BYTES);
		traffic->is_estimated |= row_coverage(row) < 1;
	}
	vec_for_each (end, &reading->links) {
		if (end->send)
			traffic_of(&all, end->pid, end->comm, end->rank, end->peer, end->p2p)
				->fifo_steps += end->fifo_steps;
	}
	vec_for_each (end, &reading->links) {
		if (!end->send || end->network == NETWORK_TCP || !end->fifo_steps ||
		    end->peer == NOT_KNOWN)
			continue;

		const struct traffic *traffic =
			traffic_of(&all, end->pid, end->comm, end->rank, end->peer, end->p2p);
		end->bytes = traffic->sent * end->fifo_steps / traffic->fifo_steps;
		end->has_exact_bytes = end->bytes && !traffic->is_estimated;
	}
	hashmap_free(&all, free);
}

void reading_make_timings(struct reading *reading)
{
	vec_for_each (row, &reading->rows) {
		if (row->type == &rank_rows)
			*vec_push(&reading->timings) = timing_of(row);
		else if (row->type == &link_rows && row->seen[TOTAL_SAMPLES])
			*vec_push(&reading->links) = link_end_of(row);
	}
	vec_for_each (history, &reading->histories) {
		struct rank_timing *timing =
			vec_search(&reading->timings, &history->row, compare_row_id);

		if (timing)
			add_slow_collectives(timing, history);
	}
	add_payloads(reading);
	if (reading->links.len)
		add_link_bytes(reading);
}
