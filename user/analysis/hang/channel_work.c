#include "analysis/hang/channel_work.h"

/* A summary of some of a work's unfinished ends. */
struct data_flow {
	const struct end *unread;   /* a receive with data that the GPU has not read */
	const struct end *unfilled; /* of the sends with room for more, the one furthest behind */
	const struct end *obscure;  /* one of those whose slot may be full after all */
	bool has_empty_send;	    /* and one whose slot surely is not */
	bool no_data, no_room;	    /* some receive has no data; some send has no room */
	unsigned receives, sends;
	uint64_t delivered, consumed; /* steps arrived and steps read: the least of any receive */
};

static const struct data_flow no_flow = { .delivered = UINT64_MAX, .consumed = UINT64_MAX };

static void flow_add(struct data_flow *flow, const struct end *end)
{
	enum op_wait wait = end_wait(end);

	if (wait == OP_FINISHED)
		return;
	if (end->op->send) {
		flow->sends++;
		flow->no_room |= wait == OP_NO_ROOM;
		if (wait == OP_ROOM_UNUSED &&
		    (!flow->unfilled || end->op->transmitted < flow->unfilled->op->transmitted))
			flow->unfilled = end;
		if (wait == OP_ROOM_UNUSED && op_is_obscure(end->op))
			flow->obscure = end;
		flow->has_empty_send |= wait == OP_ROOM_UNUSED && !op_is_obscure(end->op);
		return;
	}
	flow->receives++;
	flow->no_data |= wait == OP_NO_DATA;
	flow->delivered = MIN(flow->delivered, end_delivered(end));
	flow->consumed = MIN(flow->consumed, end->op->done);
	if (wait == OP_DATA_UNREAD)
		flow->unread = end;
}

/*
 * Whether all the ends are in the same collective. Each rank of a node numbers its operations for
 * itself, so they may not be, and then their steps cannot be compared.
 */
static bool is_one_operation(const struct channel_work *work)
{
	const struct end *first = work->ends[0];

	for (size_t i = 1; i < work->count; i++) {
		const struct nccl_op *op = work->ends[i]->op;

		if (op_is_numbered(op) != op_is_numbered(first->op))
			return false;
		if (work->ends[i]->member != first->member &&
		    (first->member->state->shares_proxy || op->steps != first->op->steps ||
		     (op->op_count != first->op->op_count && op->base != first->op->base)))
			return false;
	}
	return true;
}

/*
 * The GPUs that a ring's data passes between the network and the network. With several paths
 * through the node, it is not known how many lie on each, so only one is counted on.
 */
static uint64_t ranks_on_path(const struct data_flow *flow)
{
	bool one_path = flow->sends == 1 && flow->receives == 1;

	return one_path && op_is_full_ring(flow->unfilled->op)
		       ? MAX(flow->unfilled->member->state->local_ranks, 1)
		       : 1;
}

/*
 * Each rank of a ring sends one chunk of its own, and then one for each that it receives. So a node
 * of N ranks can send N chunks more than it has consumed. If it has sent fewer although it has
 * room, the network is not what holds it up.
 */
static bool ring_is_unblocked(const struct data_flow *flow)
{
	if (!flow->unfilled || !flow->receives)
		return false;
	uint64_t chunk = flow->unfilled->op->chunk_steps;
	return flow->unfilled->op->transmitted <
		       (flow->consumed / chunk + ranks_on_path(flow)) * chunk &&
	       !flow->no_room;
}

/* The same rank's end with the same peer in the other direction, or NULL. */
static const struct end *opposite(const struct channel_work *work, const struct end *end)
{
	for (size_t i = 0; i < work->count; i++) {
		const struct end *each = work->ends[i];

		if (each->member == end->member && each->op->peer == end->op->peer &&
		    each->op->send != end->op->send)
			return each;
	}
	return NULL;
}

/*
 * In a tree, partial sums go up to the parent and results come down to the children. The node is
 * unblocked if, in either direction, it has room and has passed on less than has arrived. At the
 * top of the tree, the results are the sums that have arrived.
 */
static bool tree_is_unblocked(const struct channel_work *work)
{
	struct data_flow up = no_flow, down = no_flow;

	for (size_t i = 0; i < work->count; i++) {
		const struct end *end = work->ends[i];
		const struct end *receive = end->op->send ? opposite(work, end) : end;
		bool with_parent = receive && receive->op->from_parent;

		flow_add(with_parent == end->op->send ? &up : &down, end);
	}
	uint64_t results = down.receives ? down.delivered : up.delivered;
	return (up.unfilled && !up.no_room && up.unfilled->op->transmitted < up.delivered) ||
	       (down.unfilled && !down.no_room && down.unfilled->op->transmitted < results);
}

static bool is_tree(const struct nccl_op *op)
{
	return op->algorithm == ALGORITHM_TREE || op->algorithm == ALGORITHM_NVLS_TREE;
}

static bool is_unblocked(const struct channel_work *work, const struct data_flow *flow)
{
	const struct nccl_op *op = work->ends[0]->op;

	/* The sends and receives of a group run side by side, so any one can go on alone. */
	if (op->p2p)
		return flow->unread || flow->unfilled;
	/* If no end waits for a peer, the algorithm does not matter. */
	if (!flow->no_data && !flow->no_room)
		return flow->unread || flow->unfilled;
	if (!is_one_operation(work))
		return false;
	if (op_is_full_ring(op))
		return ring_is_unblocked(flow);
	if (is_tree(op))
		return tree_is_unblocked(work);
	return op->algorithm == ALGORITHM_PAT && !work->begun && flow->unfilled;
}

/*
 * A network that declines a send looks like a GPU that does not fill it, unless the slot can be
 * read. But GPUs that are well go on taking input until each FIFO on the way is full.
 */
static bool stall_is_seen(const struct data_flow *flow)
{
	if (!flow->obscure || flow->has_empty_send)
		return true;

	const struct nccl_op *send = flow->obscure->op;
	if (send->p2p)
		return flow->unread;
	return flow->unread && flow->delivered > flow->consumed &&
	       flow->consumed <
		       send->transmitted + ranks_on_path(flow) * (FIFO_STEPS - send->chunk_steps);
}

static bool is_at_start(const struct data_flow *flow)
{
	if (!flow->unfilled)
		return !flow->consumed;

	const struct nccl_op *send = flow->unfilled->op;
	uint64_t own_chunks =
		op_is_full_ring(send) ? flow->unfilled->member->state->local_ranks : 0;
	return !send->transmitted || (send->transmitted % send->chunk_steps == 0 &&
				      send->transmitted < own_chunks * send->chunk_steps);
}

const struct end *work_unblocked_end(struct channel_work *work)
{
	struct data_flow flow = no_flow;

	for (size_t i = 0; i < work->count; i++) {
		flow_add(&flow, work->ends[i]);
		work->begun |= op_begun(work->ends[i]->op);
	}
	if (!is_unblocked(work, &flow))
		return NULL;
	work->at_start = is_at_start(&flow);
	work->stall_is_seen = stall_is_seen(&flow);
	return flow.unread ?: flow.unfilled;
}

bool work_waits_on(const struct channel_work *work, const struct end *end)
{
	enum op_wait wait = end_wait(end);

	if (wait != OP_NO_DATA)
		return wait == OP_NO_ROOM || wait == OP_FLUSHING;
	/*
	 * In a tree, a rank waits for its parent only once it has sent up more than has come back.
	 */
	const struct end *up = end->op->from_parent ? opposite(work, end) : NULL;
	return !up || up->op->transmitted > end_delivered(end);
}

/* The next rank of the ring, if that is known and on the same node. */
static struct member *next_on_node(const struct member *member, int channel)
{
	const struct comm_state *state = member->state;
	struct member *next =
		state->ring_next.len
			? comm_member(member->comm,
				      state->ring_next.items[channel % state->ring_next.len])
			: NULL;

	return next && next->local == member->local ? next : NULL;
}

/*
 * A ring enters the node at `receive`, and leaves it by a send. Each GPU on the way puts its own
 * chunk first. So if that send has had t chunks and lacks the next, the last t GPUs have begun, and
 * the chunk of the one before them has not come.
 */
static void trace_path(const struct channel_work *work, const struct end *receive)
{
	struct member *member = receive->member, *last = member;
	size_t most = member->local->members.len, hops = 0;
	int channel = receive->op->channel;
	const struct end *send = NULL;

	for (struct member *next; hops < most && (next = next_on_node(last, channel)); hops++)
		last = next;
	for (size_t i = 0; i < work->count; i++) {
		if (work->ends[i]->member == last && end_wait(work->ends[i]) == OP_ROOM_UNUSED)
			send = work->ends[i];
	}
	if (!send || hops == most || send->op->transmitted / send->op->chunk_steps > hops)
		return;

	/* Had the first GPU taken more than fits between it and that one, the cause would lie
	 * further on. */
	size_t place = hops - send->op->transmitted / send->op->chunk_steps;
	if (receive->op->done > (place + 1) * (FIFO_STEPS - send->op->chunk_steps))
		return;
	for (size_t i = 0; i < place; i++)
		member = next_on_node(member, channel);
	member->starved_send = send;
	member->starved_next = member == last ? NULL : next_on_node(member, channel);
	while (member != last) {
		member = next_on_node(member, channel);
		member->begun = true;
	}
}

void work_trace_ring(const struct channel_work *work)
{
	if (!work->at_start || !work->stall_is_seen || !op_is_full_ring(work->ends[0]->op) ||
	    !is_one_operation(work))
		return;
	for (size_t i = 0; i < work->count; i++) {
		const struct end *end = work->ends[i];

		if (!end->op->send)
			trace_path(work, end);
		else if (!end->op->transmitted && end_wait(end) == OP_ROOM_UNUSED)
			end->member->starved_send = end; /* its first chunk needs no input */
	}
}
