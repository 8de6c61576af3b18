#include "analysis/hang/links.h"

/*
 * Whether its `proxied` and its operation numbers count every collective of its communicator. From
 * NCCL 2.27, they leave out those in which the rank does not use the network.
 */
static bool counts_every_collective(const struct member *member)
{
	return !member->state->shares_proxy &&
	       (member->state->local_ranks == 1 ||
		(member->state->has_launched && member->launches == member->state->proxied));
}

bool counts_align(const struct member *a, const struct member *b)
{
	return counts_every_collective(a) && counts_every_collective(b);
}

/*
 * Whether the two ends show that their ranks made different calls. An operation takes the same
 * steps at both ends. So two ranges of steps that overlap must be equal and of the same operation,
 * and of two that do not overlap, the later must have the higher number.
 */
static bool disagree(const struct end *end, const struct end *other)
{
	const struct nccl_op *a = end->op, *b = other->op;
	bool numbered =
		op_is_numbered(a) && op_is_numbered(b) && counts_align(end->member, other->member);

	if (a->base < op_limit(other->op) && b->base < op_limit(end->op))
		return a->base != b->base || a->steps != b->steps || a->protocol != b->protocol ||
		       (!a->p2p && (a->function != b->function || a->algorithm != b->algorithm)) ||
		       (numbered && a->op_count != b->op_count);
	if (!numbered)
		return false;
	/* The far end never got this operation, although its rank has launched the collective. */
	if (end_is_ahead(end))
		return !other->member->state->moved && !other->process->incomplete &&
		       other->member->state->proxied > a->op_count / 2;
	return b->steps &&
	       (b->base > a->base ? b->op_count <= a->op_count : b->op_count >= a->op_count);
}

static bool stood_still(const struct end *end)
{
	return end->link->motion == MOTION_STUCK || end->link->motion == MOTION_IDLE;
}

/* The sender has offered a step, the receiver has a buffer for it, and it does not get across. */
static bool network_holds_data(const struct end *send, const struct end *receive)
{
	const struct nccl_op *out = send->op, *in = receive->op;
	uint64_t arrived = in->base + in->received;

	if (!stood_still(send) || !stood_still(receive))
		return false;
	/* An abort stops a proxy wherever it is. */
	if (send->member->state->phase == PHASE_ABORTED ||
	    receive->member->state->phase == PHASE_ABORTED)
		return false;
	/* More arrived than was sent: the hosts were read at different times. */
	if (in->protocol == PROTOCOL_SIMPLE && in->received &&
	    arrived > out->base + out->transmitted)
		return false;
	/*
	 * Data can be held in three places: the sender cannot finish a step for which there is a
	 * buffer; a finished step has not arrived; or one has arrived and is not yet flushed to the
	 * GPU.
	 */
	bool unfinished = (out->transmitted > out->done || op_is_filled(out)) &&
			  op_has_buffer(out, in, out->done);
	bool lost = in->posted > in->received && out->base + out->done > arrived;
	bool unflushed = in->received > in->transmitted;
	return unfinished || lost || unflushed;
}

/*
 * With PXN, the ranks of one node share a network connection to a peer, on which one rank's send
 * can queue behind its neighbour's. So while a receiver still waits for one such sender to produce
 * data, its other receives on that channel are no evidence against the network. A sender that is in
 * no snapshot may be such a neighbour.
 */
static void excuse_shared_connections(struct communicator *comm)
{
	channel_set *waiting_channels = xcalloc(comm->member_count, sizeof(*waiting_channels));

	for_each_end (end, comm) {
		if (end->op->p2p && !end->network_stalled && (!end->peer || end->peer->local) &&
		    end_wait(end) == OP_NO_DATA)
			waiting_channels[end->member - comm->members] |=
				channel_bit(end->op->channel);
	}
	for_each_end (end, comm) {
		if (end->op->p2p && !end->op->send && end->network_stalled && end->other &&
		    end->other->member->local &&
		    waiting_channels[end->member - comm->members] >> end->op->channel & 1)
			end->network_stalled = end->other->network_stalled = false;
	}
	free(waiting_channels);
}

void links_judge(struct communicator *comm)
{
	for_each_end (end, comm) {
		struct end *other = end->other;

		if (end->link->motion != MOTION_STUCK || !other)
			continue;
		if (disagree(end, other))
			end->mismatched = other->mismatched = true;
		else if (end->op->send ? network_holds_data(end, other)
				       : network_holds_data(other, end))
			end->network_stalled = other->network_stalled = true;
	}
	excuse_shared_connections(comm);
}
