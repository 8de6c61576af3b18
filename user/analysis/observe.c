#include "analysis/observe.h"
#include "analysis/op_wait.h"

struct proxy_view observe_proxy(const op_list *ops, uint32_t other_ops)
{
	struct proxy_view view = { .pending = ops->len || other_ops, .idle = ops->len > 0 };

	vec_for_each (op, ops) {
		uint64_t steps = op->base + op->posted + op->transmitted + op->done + op->received;

		view.idle &= op->idle;
		view.is_obscure |= op->send && op_is_obscure(op);
		view.fingerprint += scramble(op->op_count ^ scramble(steps));
	}
	return view;
}

/*
 * NCCL posts a receive at the launch, which can be long before the GPU gets there. Only a send
 * shows when it has. Collectives are numbered in one sequence, and the sends and receives of each
 * channel in one of their own. For each sequence this has two op_counts plus one, or 0 for none.
 */
struct progress {
	struct sequence {
		uint64_t last_begun, first_unreached;
	} sequences[MAX_CHANNELS + 1];
};

static struct sequence *sequence_of(struct progress *progress, const struct nccl_op *op)
{
	return &progress->sequences[op->p2p ? op->channel : MAX_CHANNELS];
}

static void find_progress(struct progress *progress, const op_list *ops, int rank)
{
	*progress = (struct progress){ 0 };
	vec_for_each (op, ops) {
		struct sequence *sequence = sequence_of(progress, op);

		if (op->rank == rank && op_begun(op))
			sequence->last_begun = MAX(sequence->last_begun, op->op_count + 1);
		if (op->rank == rank && op_unreached(op))
			sequence->first_unreached =
				MIN(sequence->first_unreached ?: UINT64_MAX, op->op_count + 1);
	}
}

static bool is_reached(struct progress *progress, const struct nccl_op *op)
{
	return sequence_of(progress, op)->last_begun > op->op_count;
}

static bool is_unreached(struct progress *progress, const struct nccl_op *op)
{
	return sequence_of(progress, op)->first_unreached - 1 <= op->op_count;
}

enum proxy_wait observe_wait(const op_list *ops, int rank, enum proxy_wait by_node)
{
	bool unread = false, starved = false, unreached = false, undecided = false;
	struct progress progress;

	find_progress(&progress, ops, rank);
	vec_for_each (op, ops) {
		enum op_wait wait = op_wait(op, NULL);

		if (op->send && op_begun(op) &&
		    (op->transmitted > op->done || (wait != OP_ROOM_UNUSED && !op_is_obscure(op))))
			return WAIT_NETWORK;
		unread |= wait == OP_DATA_UNREAD;
		unreached |= op_unreached(op);
		starved |= wait == OP_NO_DATA && is_reached(&progress, op);
		undecided |= op->send ? op_begun(op)
				      : wait == OP_NO_DATA && !is_unreached(&progress, op);
	}
	/* A receive also starves when a late GPU of this node holds the whole collective up. */
	if (starved)
		return by_node == WAIT_GPU ? WAIT_GPU : WAIT_NETWORK;
	return unread || (unreached && !undecided) ? WAIT_GPU : by_node;
}

bool ops_hold_up(const op_list *ops, int rank)
{
	struct progress progress;

	if (!ops->len)
		return false;
	find_progress(&progress, ops, rank);
	vec_for_each (op, ops) {
		enum op_wait wait = op_wait(op, NULL);

		if (op->rank != rank || wait == OP_DATA_UNREAD)
			continue;
		if (op_begun(op) || (op->p2p && (op_is_obscure(op) || wait == OP_NO_DATA) &&
				     !is_unreached(&progress, op)))
			return true;
	}
	return false;
}
