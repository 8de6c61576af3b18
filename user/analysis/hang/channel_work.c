#include "analysis/hang/channel_work.h"

/* Some of a work's ends, summed up. */
struct data_flow {
	const struct end *fed, *open; /* the open send is the one furthest behind */
	bool starved, full;
	unsigned receives, sends;
	uint64_t delivered, consumed; /* the least of any receive */
};

static const struct data_flow no_flow = { .delivered = UINT64_MAX, .consumed = UINT64_MAX };

static void flow_add(struct data_flow *flow, const struct end *end)
{
	enum op_wait wait = end_wait(end);

	if (wait == OP_FINISHED)
		return;
	if (end->op->send) {
		flow->sends++;
		flow->full |= wait == OP_NO_ROOM;
		if (wait == OP_ROOM_UNUSED &&
		    (!flow->open || end->op->transmitted < flow->open->op->transmitted))
			flow->open = end;
		return;
	}
	flow->receives++;
	flow->starved |= wait == OP_NO_DATA;
	flow->delivered = MIN(flow->delivered, end_delivered(end));
	flow->consumed = MIN(flow->consumed, end->op->done);
	if (wait == OP_DATA_UNREAD)
		flow->fed = end;
}

/* The ranks of a node number operations each for itself, and may be in different ones. */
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
 * Each rank of a ring sends a chunk of its own, then one for each that it takes in. So a node of
 * N ranks that nothing holds up has sent N chunks more than it has consumed.
 */
static bool ring_is_owed(const struct data_flow *flow)
{
	if (!flow->open || !flow->receives)
		return false;
	uint64_t chunk = flow->open->op->chunk_steps;
	bool one_path = flow->sends == 1 && flow->receives == 1;
	uint64_t ranks = one_path ? MAX(flow->open->member->state->local_ranks, 1) : 1;
	return flow->open->op->transmitted < (flow->consumed / chunk + ranks) * chunk &&
	       !flow->full;
}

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

/* Sums go up as the children's arrive; results go down as they come from above. */
static bool tree_is_owed(const struct channel_work *work)
{
	struct data_flow up = no_flow, down = no_flow;

	for (size_t i = 0; i < work->count; i++) {
		const struct end *end = work->ends[i];
		const struct end *receive = end->op->send ? opposite(work, end) : end;
		bool with_parent = receive && receive->op->from_parent;

		flow_add(with_parent == end->op->send ? &up : &down, end);
	}
	uint64_t results = down.receives ? down.delivered : up.delivered;
	return (up.open && !up.full && up.open->op->transmitted < up.delivered) ||
	       (down.open && !down.full && down.open->op->transmitted < results);
}

static bool is_tree(const struct nccl_op *op)
{
	return op->algorithm == ALGORITHM_TREE || op->algorithm == ALGORITHM_NVLS_TREE;
}

static bool is_owed(const struct channel_work *work, const struct data_flow *flow)
{
	const struct nccl_op *op = work->ends[0]->op;

	/* The sends and receives of a group run side by side, and none needs another. */
	if (op->p2p)
		return flow->fed || flow->open;
	if (!flow->starved && !flow->full)
		return flow->fed || flow->open;
	if (!is_one_operation(work))
		return false;
	if (op_is_full_ring(op))
		return ring_is_owed(flow);
	if (is_tree(op))
		return tree_is_owed(work);
	return op->algorithm == ALGORITHM_PAT && !work->begun && flow->open;
}

const struct end *work_owed(struct channel_work *work)
{
	struct data_flow flow = no_flow;

	for (size_t i = 0; i < work->count; i++) {
		flow_add(&flow, work->ends[i]);
		work->begun |= op_begun(work->ends[i]->op);
	}
	if (!is_owed(work, &flow))
		return NULL;
	work->untouched = flow.open && op_is_full_ring(flow.open->op) && !op_begun(flow.open->op);
	return flow.fed ?: flow.open;
}

bool work_waits_on(const struct channel_work *work, const struct end *end)
{
	enum op_wait wait = end_wait(end);

	if (wait != OP_NO_DATA)
		return wait == OP_NO_ROOM || wait == OP_FLUSHING;
	/* A parent owes nothing until it has been sent more than it has answered. */
	const struct end *up = end->op->from_parent ? opposite(work, end) : NULL;
	return !up || up->op->transmitted > end_delivered(end);
}
