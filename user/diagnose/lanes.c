#include "diagnose/lanes.h"

/* Some of a lane's ends, summed up. */
struct flow {
	const struct end *fed, *open; /* the open send is the one furthest behind */
	bool starved, full;
	unsigned receives, sends;
	uint64_t delivered, consumed; /* the least of any receive */
};

static const struct flow no_flow = { .delivered = UINT64_MAX, .consumed = UINT64_MAX };

static void flow_add(struct flow *flow, const struct end *end)
{
	enum demand demand = end_demand(end);

	if (demand == DEMAND_NONE)
		return;
	if (end->op.send) {
		flow->sends++;
		flow->full |= demand == DEMAND_FULL;
		if (demand == DEMAND_OPEN &&
		    (!flow->open || end->op.transmitted < flow->open->op.transmitted))
			flow->open = end;
		return;
	}
	flow->receives++;
	flow->starved |= demand == DEMAND_STARVED;
	flow->delivered = MIN(flow->delivered, end_delivered(end));
	flow->consumed = MIN(flow->consumed, end->op.done);
	if (demand == DEMAND_FED)
		flow->fed = end;
}

/* The ranks of a node number operations each for itself, and may be in different ones. */
static bool is_one_operation(const struct lane *lane)
{
	const struct end *first = lane->ends[0];

	for (size_t i = 1; i < lane->count; i++) {
		const struct nccl_op *op = &lane->ends[i]->op;

		if (lane->ends[i]->member != first->member &&
		    (first->member->shares_proxy || op->steps != first->op.steps ||
		     (op->op_count != first->op.op_count && op->base != first->op.base)))
			return false;
	}
	return true;
}

/*
 * Each rank of a ring sends a chunk of its own, then one for each that it takes in. So a node of
 * N ranks that nothing holds up has sent N chunks more than it has consumed.
 */
static bool ring_is_owed(const struct flow *flow)
{
	if (!flow->open || !flow->receives)
		return false;
	uint64_t chunk = flow->open->op.chunk_steps;
	bool one_path = flow->sends == 1 && flow->receives == 1;
	uint64_t ranks = one_path ? MAX(flow->open->member->local_ranks, 1) : 1;
	return flow->open->op.transmitted < (flow->consumed / chunk + ranks) * chunk && !flow->full;
}

static const struct end *opposite(const struct lane *lane, const struct end *end)
{
	for (size_t i = 0; i < lane->count; i++) {
		const struct end *each = lane->ends[i];

		if (each->member == end->member && each->op.peer == end->op.peer &&
		    each->op.send != end->op.send)
			return each;
	}
	return NULL;
}

/* Sums go up as the children's arrive; results go down as they come from above. */
static bool tree_is_owed(const struct lane *lane)
{
	struct flow up = no_flow, down = no_flow;

	for (size_t i = 0; i < lane->count; i++) {
		const struct end *end = lane->ends[i];
		const struct end *receive = end->op.send ? opposite(lane, end) : end;
		bool with_parent = receive && receive->op.from_parent;

		flow_add(with_parent == end->op.send ? &up : &down, end);
	}
	uint64_t results = down.receives ? down.delivered : up.delivered;
	return (up.open && !up.full && up.open->op.transmitted < up.delivered) ||
	       (down.open && !down.full && down.open->op.transmitted < results);
}

static bool is_tree(const struct nccl_op *op)
{
	return op->algorithm == ALGORITHM_TREE || op->algorithm == ALGORITHM_NVLS_TREE;
}

/* Broadcast and Reduce are chains: only their first rank starts by sending. */
static bool is_full_ring(const struct nccl_op *op)
{
	return op->algorithm == ALGORITHM_RING && op->function >= FUNC_ALL_GATHER &&
	       op->function <= FUNC_ALL_REDUCE;
}

static bool is_owed(const struct lane *lane, const struct flow *flow)
{
	const struct nccl_op *op = &lane->ends[0]->op;

	/* The sends and receives of a group run side by side, and none needs another. */
	if (op->p2p)
		return flow->fed || flow->open;
	if (!flow->starved && !flow->full)
		return flow->fed || flow->open;
	if (!is_one_operation(lane))
		return false;
	if (is_full_ring(op))
		return ring_is_owed(flow);
	if (is_tree(op))
		return tree_is_owed(lane);
	return op->algorithm == ALGORITHM_PAT && !lane->begun && flow->open;
}

const struct end *lane_owed(struct lane *lane)
{
	struct flow flow = no_flow;

	for (size_t i = 0; i < lane->count; i++) {
		flow_add(&flow, lane->ends[i]);
		lane->begun |= end_begun(lane->ends[i]);
	}
	if (!is_owed(lane, &flow))
		return NULL;
	lane->untouched = flow.open && is_full_ring(&flow.open->op) && !end_begun(flow.open);
	return flow.fed ?: flow.open;
}

bool lane_waits_on(const struct lane *lane, const struct end *end)
{
	enum demand demand = end_demand(end);

	if (demand != DEMAND_STARVED)
		return demand == DEMAND_FULL || demand == DEMAND_FLUSHED;
	/* A parent owes nothing until it has been sent more than it has answered. */
	const struct end *up = end->op.from_parent ? opposite(lane, end) : NULL;
	return !up || up->op.transmitted > end_delivered(end);
}
