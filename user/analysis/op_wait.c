#include "analysis/op_wait.h"

bool op_is_ahead(const struct nccl_op *op, const struct nccl_op *far)
{
	return !far || (far->finished && op_limit(far) <= op->base);
}

uint64_t op_delivered(const struct nccl_op *op, const struct nccl_op *far)
{
	if (op->protocol == PROTOCOL_SIMPLE)
		return op->transmitted;

	/*
	 * With LL and LL128, a network plugin may call a receive complete as soon as it is posted.
	 * So only what the sender has finished, or the GPU has read, is sure to be there.
	 */
	uint64_t sent = far ? far->base + far->done : 0;
	return MAX(op->done, MIN(op->transmitted, MAX(sent, op->base) - op->base));
}

bool op_has_buffer(const struct nccl_op *send, const struct nccl_op *far, uint64_t step)
{
	return far && far->base + far->posted > send->base + step;
}

enum op_wait op_wait(const struct nccl_op *op, const struct nccl_op *far)
{
	if (op->finished)
		return OP_FINISHED;
	if (!op->send) {
		/* A receive into a registered buffer is not posted until its kernel starts. */
		bool awaits_kernel = !op->posted && !op_is_ahead(op, far) &&
				     far->base == op->base && op_begun(far);

		return op_delivered(op, far) > op->done || awaits_kernel ? OP_DATA_UNREAD
									 : OP_NO_DATA;
	}
	if (op->transmitted >= op->steps)
		return OP_FLUSHING;
	/*
	 * InfiniBand declines a send until the receiver posts, so a slot that could not be read may
	 * be full.
	 */
	if (op_is_filled(op) || op->transmitted >= op->posted ||
	    (op_is_obscure(op) && !op_has_buffer(op, far, op->transmitted)))
		return OP_NO_ROOM;
	return OP_ROOM_UNUSED;
}
