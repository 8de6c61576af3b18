#include "model/observe.h"

struct proxy_view observe_proxy(const struct nccl_proxy *proxy)
{
	struct proxy_view view = { .pending = proxy->ops.len > 0, .idle = true };
	bool sending = false, unconsumed = false, receiving = false;
	bool in_ring = false, ring_started = false;

	vec_for_each (op, &proxy->ops) {
		uint64_t steps = op->base + op->posted + op->transmitted + op->done;

		view.idle &= op->idle;
		view.fingerprint +=
			scramble(op->op_count ^ scramble(steps + (op->send ? 0 : op->received)));
		if (op->done == op->steps)
			continue;
		if (op->send) {
			sending |= op->data_ready || op->transmitted > op->done;
			in_ring |= op->algorithm == ALGORITHM_RING && op->function > FUNC_REDUCE &&
				   !(op->op_count & 1);
			ring_started |= op->transmitted > 0;
		} else {
			receiving = true;
			unconsumed |= op->transmitted > op->done;
			ring_started |= op->done > 0;
		}
	}
	/*
	 * A send that lacks data proves little: its GPU may itself be waiting for a receive. But a
	 * ring's first send needs no input, and a GPU that leaves its input unread, while nothing
	 * holds its output up, is not waiting for the network.
	 */
	view.waits_for_gpu = !sending && (unconsumed || !receiving || (in_ring && !ring_started));
	return view;
}

/* The root of a broadcast or a reduce need not wait for the others, nor they for each other. */
static bool all_must_join(const struct nccl_op *op)
{
	return !(op->op_count & 1) && op->function > FUNC_REDUCE &&
	       op->function < FUNC_COLLECTIVE_COUNT;
}

struct rank_view observe_rank(const struct nccl_proxy *proxy, int rank, bool known_to_send)
{
	struct rank_view view = { 0 };
	const struct nccl_op *next = NULL;

	vec_for_each (op, &proxy->ops) {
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
	vec_for_each (op, &proxy->ops) {
		if (op->rank != rank || op->op_count != next->op_count)
			continue;
		view.sends |= op->send;
		view.inside |= op->send ? op->data_ready || op->transmitted > 0 : op->done > 0;
	}
	view.inside |= known_to_send && !view.sends; /* its sends have finished */
	return view;
}
