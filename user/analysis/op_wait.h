/* The one rule for what an operation waits for. Samples and the hang rules both go by it. */
#pragma once
#include "model/process_state.h"

enum op_wait {
	OP_FINISHED,
	/* For the rank's own GPU: */
	OP_DATA_UNREAD, /* a receive whose data has arrived, and which the GPU has not read */
	OP_ROOM_UNUSED, /* a send that has room, which the GPU has not filled */
	/* For the peer or the network: */
	OP_NO_DATA,  /* a receive with nothing for the GPU to read */
	OP_NO_ROOM,  /* a send whose buffer is full */
	OP_FLUSHING, /* a send that has all its data, and has yet to get it across */
};

/* In each, `far` is the operation at the connection's other end, or NULL if that is not seen. */
enum op_wait op_wait(const struct nccl_op *op, const struct nccl_op *far);
/* The steps of a receive that have surely arrived. */
uint64_t op_delivered(const struct nccl_op *op, const struct nccl_op *far);
/* Whether the far end has yet to be given the operation that this end works on. */
bool op_is_ahead(const struct nccl_op *op, const struct nccl_op *far);
/* Whether the receiver has a buffer for this step of the send. */
bool op_has_buffer(const struct nccl_op *send, const struct nccl_op *far, uint64_t step);

/* Whether the GPU has surely filled a send's next slot. */
static inline bool op_is_filled(const struct nccl_op *op)
{
	return op->slot == SLOT_FILLED;
}

/* Whether that could not be seen. */
static inline bool op_is_obscure(const struct nccl_op *op)
{
	return op->slot & SLOT_FILLED && op->slot != SLOT_FILLED;
}

/* Whether the GPU has surely reached the operation: its kernel is running, or has been. */
static inline bool op_begun(const struct nccl_op *op)
{
	return op->send ? op->transmitted || !(op->slot & SLOT_EMPTY) : op->done;
}

/*
 * Whether the GPU has surely not reached it. Only a send shows that, by its first slot. PAT's
 * kernel is an exception, since it claims a slot only once it has the input.
 */
static inline bool op_unreached(const struct nccl_op *op)
{
	return op->send && !op->transmitted && op->slot == SLOT_EMPTY &&
	       op->algorithm != ALGORITHM_PAT;
}

/* NCCL adds its running count to an AllGatherV's number twice, so that number orders nothing. */
static inline bool op_is_numbered(const struct nccl_op *op)
{
	return !op->p2p && op->function != FUNC_ALL_GATHER_V;
}

/* The connection's step at which it ends. */
static inline uint64_t op_limit(const struct nccl_op *op)
{
	return op->base + op->steps;
}

/* In a ring every rank starts by sending. Broadcast and Reduce are chains, where only one does. */
static inline bool op_is_full_ring(const struct nccl_op *op)
{
	return op->algorithm == ALGORITHM_RING && op->function >= FUNC_ALL_GATHER &&
	       op->function <= FUNC_ALL_REDUCE;
}
