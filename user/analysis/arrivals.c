#include "analysis/arrivals.h"
#include "analysis/op_wait.h"

/* An operation of the node, with the rank whose data it moves. */
struct node_op {
	const struct nccl_op *op;
	struct local_rank *owner;
	struct number_range number; /* of a collective */
	bool is_current;	    /* it is of the collective that the node is at */
};

typedef VEC(struct node_op) node_op_list;

static bool is_exchange(const struct nccl_op *op)
{
	return op->p2p;
}

/* The root of a broadcast or a reduce need not wait for the others, nor they for each other. */
static bool all_must_join(const struct nccl_op *op)
{
	return op->function > FUNC_REDUCE && op->function < FUNC_COLLECTIVE_COUNT;
}

static struct local_rank *find_rank(const struct local_node *node, int number)
{
	vec_for_each (rank, &node->ranks) {
		if ((*rank)->rank == number && (*rank)->is_fresh)
			return *rank;
	}
	return NULL;
}

static size_t count_ranks(const struct local_node *node, enum arrival arrival)
{
	size_t count = 0;

	vec_for_each (rank, &node->ranks)
		count += arrival_of(node, *rank) == arrival;
	return count;
}

/* Gives the ranks that have one arrival another. */
static void change_ranks(struct local_node *node, enum arrival from, enum arrival to)
{
	vec_for_each (each, &node->ranks) {
		enum arrival *arrival = node->is_exchange ? &(*each)->exchange : &(*each)->arrival;

		*arrival = *arrival == from ? to : *arrival;
	}
}

static void gather(struct local_node *node, node_op_list *ops)
{
	size_t fresh = 0;

	vec_for_each (each, &node->ranks) {
		struct local_rank *rank = *each;

		fresh += rank->is_fresh;
		for (size_t i = 0; rank->is_fresh && i < rank->ops.len; i++) {
			const struct nccl_op *op = &rank->ops.items[i];
			struct local_rank *owner =
				op->rank == rank->rank ? rank : find_rank(node, op->rank);

			if (owner)
				*vec_push(ops) = (struct node_op){ op, owner,
								   .number = numbering_find(
									   &owner->numbering,
									   op->op_count / 2) };
			node->receives_wait |= !op->send && op->protocol != PROTOCOL_SIMPLE &&
					       op->idle && op->posted > op->received;
		}
	}
	node->is_whole = fresh == (size_t)node->local_ranks && !node->has_other_ops;
}

/* ---- The collective that the node is at ---- */

/* The oldest that has operations here, or that a rank has yet to launch. */
static void find_number(struct local_node *node, const node_op_list *ops)
{
	uint64_t oldest = UINT64_MAX, doubtful = UINT64_MAX;
	bool any_begun = false;

	vec_for_each (each, ops) {
		uint64_t *least = each->number.least == each->number.most ? &oldest : &doubtful;

		if (!op_is_numbered(each->op))
			continue;
		*least = MIN(*least, each->number.most);
		any_begun |= op_begun(each->op);
	}
	node->is_pending = MIN(oldest, doubtful) != UINT64_MAX;
	for (size_t i = 0; node->is_whole && !any_begun && i < node->ranks.len; i++) {
		uint64_t next = numbering_next(&node->ranks.items[i]->numbering);

		/* A count that the node has passed is of a rank that numbers in its own way. */
		if (next >= node->number)
			oldest = MIN(oldest, next);
	}
	/* With a rank unseen, an older collective may be under way in its proxy. */
	node->is_numbered =
		oldest != UINT64_MAX && oldest <= doubtful &&
		(any_begun || node->is_whole || node->ranks.len < (size_t)node->local_ranks);
	if (node->is_numbered)
		node->number = oldest;
}

/* Returns one of its operations, or NULL. */
static const struct nccl_op *mark_current(const struct local_node *node, node_op_list *ops)
{
	const struct nccl_op *any = NULL;
	channel_set channels = 0;

	vec_for_each (each, ops) {
		each->is_current = !is_exchange(each->op) &&
				   (node->is_numbered ? each->number.least == node->number &&
								each->number.most == node->number
						      : op_begun(each->op));
		any = each->is_current ? each->op : any;
		channels |= each->is_current ? channel_bit(each->op->channel) : 0;
	}
	/* A channel's connections work through the collectives in one order. */
	vec_for_each (each, ops)
		each->is_current |= node->is_numbered && any && !is_exchange(each->op) &&
				    channels >> each->op->channel & 1 &&
				    each->op->algorithm == any->algorithm &&
				    each->number.least <= node->number &&
				    node->number <= each->number.most;
	return any;
}

/* Proof that a GPU has joined outweighs the rest, which was read a moment apart. */
static void set_arrival(struct local_rank *rank, enum arrival arrival)
{
	if (rank->arrival != ARRIVAL_INSIDE)
		rank->arrival = arrival;
}

/* ---- Rings ---- */

static struct local_rank *ring_previous(const struct local_node *node,
					const struct local_rank *rank, int channel)
{
	vec_for_each (each, &node->ranks) {
		const struct local_rank *other = *each;

		if (other->is_fresh && other->ring_next.len &&
		    other->ring_next.items[channel % other->ring_next.len] == rank->rank)
			return *each;
	}
	return NULL;
}

/*
 * Each GPU sends one chunk of its own, and then one for each that it receives. So the chunks that
 * leave the node come first from the sender, then from the GPU before it, and so on.
 */
static void follow_ring(const struct local_node *node, const struct nccl_op *send,
			struct local_rank *rank)
{
	uint32_t chunks = howmany(send->transmitted + op_is_filled(send), send->chunk_steps);
	bool awaits_chunk =
		send->slot == SLOT_CLAIMED && send->transmitted % send->chunk_steps == 0;

	for (uint32_t hops = 1; hops <= chunks && hops < node->ranks.len; hops++) {
		rank = ring_previous(node, rank, send->channel);
		if (!rank)
			return;
		if (hops < chunks)
			set_arrival(rank, ARRIVAL_INSIDE);
		else if (awaits_chunk)
			set_arrival(rank, ARRIVAL_ABSENT);
	}
}

/* ---- Trees ---- */

static bool has_data(const struct local_node *node, const struct nccl_op *receive)
{
	return op_delivered(receive, NULL) || (node->receives_wait && receive->transmitted);
}

/* What one channel of a tree shows of the GPUs that have no network part in it. */
static enum arrival judge_tree(const struct local_node *node, const node_op_list *ops, int channel)
{
	const struct nccl_op *from_parent = NULL;
	bool sends_up = false, sends = false, lacks_only_local = node->is_whole;

	vec_for_each (each, ops) {
		if (each->is_current && each->op->channel == channel && each->op->from_parent)
			from_parent = each->op;
	}
	vec_for_each (each, ops) {
		const struct nccl_op *op = each->op;

		if (op->channel != channel || is_exchange(op))
			continue;
		sends_up |= op->send && from_parent && op->peer == from_parent->peer &&
			    op->op_count <= from_parent->op_count;
		if (!each->is_current)
			continue;
		/* Whatever leaves the node, up or down, has a part from each of its GPUs. */
		if (op->send && (op->transmitted || op_is_filled(op)))
			return ARRIVAL_INSIDE;
		sends |= op->send;
		lacks_only_local &=
			op->send ? op->slot == SLOT_CLAIMED : op->from_parent || has_data(node, op);
	}
	if (from_parent && !sends_up && node->is_whole)
		return ARRIVAL_INSIDE;
	return sends && lacks_only_local ? ARRIVAL_SUSPECT : ARRIVAL_UNTOLD;
}

static void follow_trees(struct local_node *node, const node_op_list *ops, uint8_t algorithm)
{
	channel_set judged = 0;
	bool any_suspect = false;

	vec_for_each (each, ops) {
		channel_set bit = channel_bit(each->op->channel);

		if (!each->is_current || judged & bit)
			continue;
		judged |= bit;

		enum arrival arrival = judge_tree(node, ops, each->op->channel);
		if (arrival == ARRIVAL_INSIDE) {
			change_ranks(node, ARRIVAL_UNTOLD, ARRIVAL_INSIDE);
			return;
		}
		any_suspect |= arrival == ARRIVAL_SUSPECT;
	}
	if (any_suspect && algorithm == ALGORITHM_TREE && !count_ranks(node, ARRIVAL_ABSENT))
		change_ranks(node, ARRIVAL_UNTOLD, ARRIVAL_SUSPECT);
}

static void judge_collective(struct local_node *node, node_op_list *ops)
{
	const struct nccl_op *any = mark_current(node, ops);

	node->is_ring = !any || any->algorithm == ALGORITHM_RING;
	if (any && !all_must_join(any)) {
		vec_for_each (rank, &node->ranks)
			(*rank)->arrival = ARRIVAL_ELSEWHERE;
		return;
	}
	vec_for_each (rank, &node->ranks) {
		if (node->is_numbered && (*rank)->is_fresh &&
		    numbering_next(&(*rank)->numbering) == node->number)
			set_arrival(*rank, ARRIVAL_ABSENT);
	}
	vec_for_each (each, ops) {
		const struct nccl_op *op = each->op;

		if (!each->is_current)
			continue;
		if (op_begun(op))
			set_arrival(each->owner, ARRIVAL_INSIDE);
		/* In a ring, nothing keeps a kernel from its first input. */
		else if (op_unreached(op) || (node->is_ring && op_wait(op, NULL) == OP_DATA_UNREAD))
			set_arrival(each->owner, ARRIVAL_ABSENT);
		if (op->send && op_is_full_ring(op))
			follow_ring(node, op, each->owner);
	}
	if (any && (any->algorithm == ALGORITHM_TREE || any->algorithm == ALGORITHM_NVLS_TREE))
		follow_trees(node, ops, any->algorithm);
}

/* ---- All-to-all ---- */

static enum arrival judge_exchange(const struct local_node *node, const node_op_list *ops,
				   const struct local_rank *rank)
{
	uint64_t unbegun[MAX_CHANNELS] = { 0 }; /* each channel's send that has not begun */
	int unreached = 0;
	bool has_unread = false;

	vec_for_each (each, ops) {
		const struct nccl_op *op = each->op;

		if (each->owner != rank || !is_exchange(op))
			continue;
		if (op_begun(op))
			return ARRIVAL_INSIDE;
		if (op_is_obscure(op))
			return ARRIVAL_UNTOLD;
		if (op->send)
			unbegun[op->channel] = op->op_count;
		unreached += op_unreached(op);
		has_unread |= op_wait(op, NULL) == OP_DATA_UNREAD;
	}
	if (!node->is_whole)
		return ARRIVAL_UNTOLD;
	/* A kernel starts each receive together with a send, so a receive alone has been reached.
	 */
	vec_for_each (each, ops) {
		const struct nccl_op *op = each->op;

		if (each->owner == rank && is_exchange(op) && !op->send &&
		    (!unbegun[op->channel] || unbegun[op->channel] > op->op_count))
			return ARRIVAL_INSIDE;
	}
	/* A GPU that has done its network part, or some of it, may be waiting for a neighbour. */
	return has_unread && unreached >= node->size - node->local_ranks ? ARRIVAL_ABSENT
									 : ARRIVAL_SUSPECT;
}

static void judge_exchanges(struct local_node *node, const node_op_list *ops)
{
	if (count_ranks(node, ARRIVAL_INSIDE) || count_ranks(node, ARRIVAL_ELSEWHERE))
		return;
	vec_for_each (each, ops)
		node->is_exchange |= is_exchange(each->op) && each->owner->is_all_to_all;
	if (!node->is_exchange)
		return;
	vec_for_each (rank, &node->ranks)
		(*rank)->exchange = judge_exchange(node, ops, *rank);
	if (count_ranks(node, ARRIVAL_ABSENT))
		change_ranks(node, ARRIVAL_SUSPECT, ARRIVAL_UNTOLD);
}

/* A GPU that is not at the collective may be waiting for a neighbour in a send or a receive. */
static void doubt_the_absent(struct local_node *node)
{
	bool any_inside = !node->is_exchange && count_ranks(node, ARRIVAL_INSIDE),
	     any_suspect = false;

	vec_for_each (each, &node->ranks) {
		struct local_rank *rank = *each;

		if (rank->arrival != ARRIVAL_ABSENT && rank->arrival != ARRIVAL_SUSPECT)
			continue;
		if (rank->exchanges == EXCHANGES_OTHER) {
			rank->arrival = ARRIVAL_UNTOLD;
		} else if (rank->exchanges == EXCHANGES_ALL_TO_ALL && !any_inside) {
			rank->arrival = node->is_whole ? ARRIVAL_SUSPECT : ARRIVAL_UNTOLD;
			any_suspect = node->is_whole;
		}
	}
	if (any_suspect && !node->is_exchange)
		change_ranks(node, ARRIVAL_UNTOLD, ARRIVAL_SUSPECT);
}

void arrivals_judge(struct local_node *node)
{
	uint64_t last_number = node->is_numbered ? node->number : UINT64_MAX;
	node_op_list ops = { 0 };

	gather(node, &ops);
	find_number(node, &ops);
	node->is_exchange = false;
	vec_for_each (each, &node->ranks) {
		/* A GPU stays inside once its own operations have ended. */
		if (!node->is_numbered || node->number != last_number ||
		    (*each)->arrival != ARRIVAL_INSIDE)
			(*each)->arrival = ARRIVAL_UNTOLD;
		(*each)->exchange = ARRIVAL_UNTOLD;
	}
	judge_collective(node, &ops);
	judge_exchanges(node, &ops);
	if (node->local_ranks > 1)
		doubt_the_absent(node);
	if (count_ranks(node, ARRIVAL_SUSPECT) == 1 &&
	    count_ranks(node, ARRIVAL_INSIDE) == node->ranks.len - 1)
		change_ranks(node, ARRIVAL_SUSPECT, ARRIVAL_ABSENT);
	vec_free(&ops);
}
