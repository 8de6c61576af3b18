/*
 * Sends and receives that wait for each other in a cycle. Outside a group, each call's kernel ends
 * before the next begins. So two ranks that both send first hang, once a message no longer fits
 * the buffers, and so do two that both receive first.
 */
#include "analysis/hang/links.h"
#include "analysis/hang/parties.h"

enum { WAITS_SHOWN = 4 };

/* A GPU that cannot go on until `next` has got past a call of the same kind. */
struct exchange_wait {
	struct gpu *gpu, *next;
	const struct member *member;
	const struct wait *edge; /* NULL while it connects for that call */
	bool sends;
};

/* Whether the far GPU has yet to reach its side of the operation, and waits in an earlier one. */
static bool is_queued_behind(const struct end *far)
{
	const struct vertex *vertex = &far->member->gpu->vertex;

	for (uint32_t i = 0; i < vertex->edge_count; i++) {
		const struct end *first = vertex->edges[i].end;

		if (first && first->op->p2p && first->member == far->member &&
		    first->op->channel == far->op->channel &&
		    first->op->op_count < far->op->op_count)
			return true;
	}
	return false;
}

static bool holds_for_good(const struct wait *edge)
{
	const struct end *end = edge->end;

	if (!end || !end->op->p2p || !end->peer || end->peer->gpu == end->member->gpu)
		return false;
	/* The other rank has not even made its call. */
	if (edge->reason == WAIT_CALL)
		return !end->op->send || edge->begun;
	if (!end->other || end->other->op->done)
		return false;
	return is_queued_behind(end->other) || (end->op->send && edge->begun);
}

/* A first send or receive also blocks its CPU, until the peer connects the other way. */
static struct exchange_wait connecting_wait(struct gpu *gpu)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		const struct member *member = gpu->members[i];
		const struct comm_state *state = member->state;

		if (!member_is_setting_up(member) || !state->connects || !state->connecting.len)
			continue;

		const struct member *peer = comm_member(member->comm, state->connecting.items[0]);
		if (peer && member_is_setting_up(peer) && peer->state->connects == state->connects)
			return (struct exchange_wait){ gpu, peer->gpu, member, NULL,
						       state->connects == CONNECTS_SENDS };
	}
	return (struct exchange_wait){ 0 };
}

static struct exchange_wait wait_of(struct gpu *gpu)
{
	if (gpu->busy || gpu->unclear || !vertex_is_final(&gpu->vertex))
		return (struct exchange_wait){ 0 };
	for (uint32_t i = 0; i < gpu->vertex.edge_count; i++) {
		const struct wait *edge = &gpu->vertex.edges[i];

		if (holds_for_good(edge))
			return (struct exchange_wait){ gpu, edge->end->peer->gpu, edge->end->member,
						       edge, edge->end->op->send };
	}
	return connecting_wait(gpu);
}

/* A GPU in a cycle of such waits, or NULL. Each GPU is visited once. */
static struct gpu *find_cycle(const struct job_view *job)
{
	struct hashmap start_of = { 0 };
	struct gpu *found = NULL;

	for (size_t i = 0; i < job->gpus.len && !found; i++) {
		struct gpu *start = job->gpus.items[i];

		for (struct gpu *gpu = start; gpu && gpu->vertex.edge_count;
		     gpu = wait_of(gpu).next) {
			uintptr_t key = (uintptr_t)gpu;
			void **visitor = hashmap_slot(&start_of, KEY(key));

			found = *visitor == start ? gpu : NULL;
			if (*visitor)
				break;
			*visitor = start;
		}
	}
	hashmap_free(&start_of, NULL);
	return found;
}

static void describe_wait(struct verdict *verdict, const struct exchange_wait *wait)
{
	const struct communicator *comm = wait->member->comm;

	if (wait->edge)
		add_evidence(verdict, "%s", wait_phrase(wait->edge).text);
	else
		add_evidence(
			verdict,
			"%s is connecting for its first %s %s, which is not connecting for that",
			comm_rank_phrase(comm, wait->member->rank).text,
			wait->sends ? "send to" : "receive from",
			comm_rank_phrase(comm, wait->member->state->connecting.items[0]).text);
}

bool rule_crossed_exchange(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	struct gpu *first = verdict->job->stuck ? find_cycle(verdict->job) : NULL;
	struct exchange_wait wait = first ? wait_of(first) : (struct exchange_wait){ 0 };
	struct rank_list *culprits = &verdict->finding.culprits;
	size_t count = 0, sends = 0;

	if (!wait.member)
		return false;
	verdict->comm = wait.member->comm;
	do {
		if (count++ < WAITS_SHOWN)
			describe_wait(verdict, &wait);
		name_gpu(verdict, culprits, wait.member->gpu);
		sends += wait.sends;
	} while (wait.next != first && (wait = wait_of(wait.next)).member);
	conclude(
		verdict, FINDING_DEADLOCK,
		"Put each rank's send and receive between ncclGroupStart and ncclGroupEnd, in PyTorch into one batch_isend_irecv(); or let one rank take them in the other order.",
		"%s %s%s", ranks_phrase(culprits).text,
		sends == count ? "each send before they receive, so no send can finish"
		: !sends       ? "each receive before they send, so nothing is ever sent"
			       : "each wait in a send or a receive that the next has yet to match",
		count > 2 ? " (a ring)" : "");
	return true;
}
