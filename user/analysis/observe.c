#include "analysis/observe.h"
#include "analysis/op_wait.h"

struct proxy_view observe_proxy(const op_list *ops)
{
	struct proxy_view view = { .pending = ops->len > 0, .idle = true };
	bool sending = false, unread = false, receiving = false, hidden = false;
	bool in_ring = false, ring_started = false;

	vec_for_each (op, ops) {
		uint64_t steps = op->base + op->posted + op->transmitted + op->done + op->received;
		enum op_wait wait = op_wait(op, NULL);

		view.idle &= op->idle;
		view.fingerprint += scramble(op->op_count ^ scramble(steps));
		if (wait == OP_FINISHED)
			continue;
		if (op->send) {
			hidden |= op_is_obscure(op);
			sending |= op->transmitted > op->done ||
				   (wait != OP_ROOM_UNUSED && op->posted && !op_is_obscure(op));
			in_ring |= op_is_full_ring(op);
			ring_started |= op->transmitted > 0;
		} else {
			receiving = true;
			unread |= wait == OP_DATA_UNREAD;
			ring_started |= op->done > 0;
		}
	}
	/*
	 * A send that lacks data proves little: its GPU may itself be waiting for a receive. But a
	 * ring's first send needs no input, and a GPU that leaves its input unread, while nothing
	 * holds its output up, is not waiting for the network.
	 */
	view.waits_for_gpu = !sending && (unread || !receiving || (in_ring && !ring_started));
	view.undecided = view.waits_for_gpu && hidden;
	return view;
}

/* The root of a broadcast or a reduce need not wait for the others, nor they for each other. */
static bool all_must_join(const struct nccl_op *op)
{
	return !(op->op_count & 1) && op->function > FUNC_REDUCE &&
	       op->function < FUNC_COLLECTIVE_COUNT;
}

struct rank_view observe_rank(const op_list *ops, int rank, bool known_to_send)
{
	struct rank_view view = { 0 };
	const struct nccl_op *next = NULL;

	vec_for_each (op, ops) {
		if (op->rank != rank)
			continue;
		view.other_waits |= op->op_count & 1;
		if (!(op->op_count & 1) && (!next || op->op_count < next->op_count))
			next = op;
	}
	view.other_waits |= next && !all_must_join(next);
	if (!next || !all_must_join(next))
		return view;

	view.pending = true;
	view.ordinal = next->op_count / 2;
	view.ring = next->algorithm == ALGORITHM_RING;
	vec_for_each (op, ops) {
		if (op->rank != rank || op->op_count != next->op_count)
			continue;
		view.sends |= op->send;
		view.inside |= op_begun(op);
	}
	view.inside |= known_to_send && !view.sends; /* its sends have finished */
	return view;
}
