#include "analysis/hang/channel_work.h"

/* A summary of some of a work's unfinished ends. */
struct data_flow {
	const struct end *unread;   /* a receive with data that the GPU has not read */
	const struct end *unfilled; /* of the sends with room for more, the one furthest behind */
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

		if (work->ends[i]->member != first->member &&
		    (first->member->state->shares_proxy || op->steps != first->op->steps ||
		     (op->op_count != first->op->op_count && op->base != first->op->base)))
			return false;
	}
	return true;
}

/*
 * Each rank of a ring sends one chunk of its own, and then one for each that it receives. So a node
 * of N ranks can send N chunks more than it has consumed. If it has sent fewer although it has
 * room, the network is not what holds it up. With several paths through the node, it is not known
 * how many ranks lie on each, so only one is counted on.
 */
static bool ring_is_unblocked(const struct data_flow *flow)
{
	if (!flow->unfilled || !flow->receives)
		return false;
	uint64_t chunk = flow->unfilled->op->chunk_steps;
	bool one_path = flow->sends == 1 && flow->receives == 1;
	uint64_t ranks = one_path ? MAX(flow->unfilled->member->state->local_ranks, 1) : 1;
	return flow->unfilled->op->transmitted < (flow->consumed / chunk + ranks) * chunk &&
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

const struct end *work_unblocked_end(struct channel_work *work)
{
	struct data_flow flow = no_flow;

	for (size_t i = 0; i < work->count; i++) {
		flow_add(&flow, work->ends[i]);
		work->begun |= op_begun(work->ends[i]->op);
	}
	if (!is_unblocked(work, &flow))
		return NULL;
	work->send_not_begun =
		flow.unfilled && op_is_full_ring(flow.unfilled->op) && !op_begun(flow.unfilled->op);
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
