#include "diagnose/links.h"

/* From 2.27, a rank does not count collectives in which it has no part in the network. */
static bool counts_every_collective(const struct member *member)
{
	return !member->shares_proxy &&
	       (member->local_ranks == 1 ||
		(member->has_launched && member->launches == member->proxied));
}

bool counts_align(const struct member *a, const struct member *b)
{
	return counts_every_collective(a) && counts_every_collective(b);
}

bool end_is_ahead(const struct end *end)
{
	return !end->other || (end->other->op.finished && end_limit(end->other) <= end->op.base);
}

bool end_begun(const struct end *end)
{
	return end->op.send ? end->op.transmitted || end->op.data_ready : end->op.done;
}

uint64_t end_delivered(const struct end *end)
{
	const struct nccl_op *op = &end->op;

	if (op->protocol == PROTOCOL_SIMPLE)
		return op->transmitted;
	/* With LL and LL128 a receive may count as complete from the moment that it is posted. */
	uint64_t sent = end->other ? end->other->op.base + end->other->op.done : 0;
	return MAX(op->done, MIN(op->transmitted, MAX(sent, op->base) - op->base));
}

static bool receiver_has_posted(const struct end *send, uint64_t step)
{
	return send->other && send->other->op.base + send->other->op.posted > send->op.base + step;
}

enum demand end_demand(const struct end *end)
{
	const struct nccl_op *op = &end->op;

	if (op->finished)
		return DEMAND_NONE;
	if (!op->send) {
		/* A receive into a registered buffer is not posted until its kernel starts. */
		bool awaits_kernel = !op->posted && end->other && !end_is_ahead(end) &&
				     end->other->op.base == op->base && end_begun(end->other);

		return end_delivered(end) > op->done || awaits_kernel ? DEMAND_FED : DEMAND_STARVED;
	}
	if (op->transmitted >= op->steps)
		return DEMAND_FLUSHED;
	/* InfiniBand declines a send until the receiver posts, so the slot may be full unseen. */
	if (op->data_ready || op->transmitted >= op->posted ||
	    (op->fifo_unreadable && !receiver_has_posted(end, op->transmitted)))
		return DEMAND_FULL;
	return DEMAND_OPEN;
}

/* Operations take the same steps at both ends, so their ranges are equal or apart. */
static bool disagree(const struct end *end, const struct end *other)
{
	const struct nccl_op *a = &end->op, *b = &other->op;
	bool numbered = !a->p2p && counts_align(end->member, other->member);

	if (a->base < end_limit(other) && b->base < end_limit(end))
		return a->base != b->base || a->steps != b->steps || a->protocol != b->protocol ||
		       (!a->p2p && (a->function != b->function || a->algorithm != b->algorithm)) ||
		       (numbered && a->op_count != b->op_count);
	if (!numbered)
		return false;
	if (end_is_ahead(end)) /* yet the far rank has been through this collective */
		return !other->member->moved && !other->process->incomplete &&
		       other->member->proxied > a->op_count / 2;
	return b->steps &&
	       (b->base > a->base ? b->op_count <= a->op_count : b->op_count >= a->op_count);
}

static bool stood_still(const struct end *end)
{
	return end->motion == MOTION_STUCK || end->motion == MOTION_IDLE;
}

/* The sender has offered a step, the receiver has a buffer for it, and it does not get across. */
static bool network_holds_data(const struct end *send, const struct end *receive)
{
	const struct nccl_op *out = &send->op, *in = &receive->op;
	uint64_t arrived = in->base + in->received;

	if (!stood_still(send) || !stood_still(receive))
		return false;
	/* More arrived than was sent: the hosts were read at different times. */
	if (in->protocol == PROTOCOL_SIMPLE && in->received &&
	    arrived > out->base + out->transmitted)
		return false;
	bool unfinished = (out->transmitted > out->done || out->data_ready) &&
			  receiver_has_posted(send, out->done);
	bool lost = in->posted > in->received && out->base + out->done > arrived;
	bool unflushed = in->received > in->transmitted;
	return unfinished || lost || unflushed;
}

/*
 * With PXN, ranks of one node share a network connection to a peer, on which a send can wait for
 * its neighbour's. So a receiver that still awaits one such sender tells nothing about the others.
 */
static void excuse_shared_connections(struct communicator *comm)
{
	uint64_t *waiting_channels = xcalloc(comm->member_count, sizeof(*waiting_channels));

	for_each_end(end, comm)
	{
		if (end->op.p2p && !end->stalled && end->peer && end->peer->local &&
		    end_demand(end) == DEMAND_STARVED)
			waiting_channels[end->member - comm->members] |= UINT64_C(1)
									 << end->op.channel;
	}
	for_each_end(end, comm)
	{
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only pairs are stalled. */
		if (end->op.p2p && !end->op.send && end->stalled && end->other->member->local &&
		    waiting_channels[end->member - comm->members] >> end->op.channel & 1)
			end->stalled = end->other->stalled = false;
	}
	free(waiting_channels);
}

void links_judge(struct communicator *comm)
{
	for_each_end(end, comm)
	{
		struct end *other = end->other;

		if (end->motion != MOTION_STUCK || !other)
			continue;
		if (disagree(end, other))
			end->mismatched = other->mismatched = true;
		else if (end->op.send ? network_holds_data(end, other)
				      : network_holds_data(other, end))
			end->stalled = other->stalled = true;
	}
	excuse_shared_connections(comm);
}
