/*
 * Ranks that do not get out of ncclCommDestroy, ncclCommFinalize or ncclCommAbort. Each of those
 * waits for three things in turn: its GPU's work; every CUDA graph that has captured the
 * communicator to be freed; and, but for ncclCommFinalize, the ranks of its node that send through
 * its proxy to close too.
 */
#include "analysis/hang/life.h"
#include <inttypes.h>
#include <string.h>

/* NCCL's threads notice a request to stop within half a second. */
#define SHORTEST_WATCH_NS NS_PER_SEC

enum holder { HELD_BY_NOTHING, HELD_BY_WORK, HELD_BY_PEER, HELD_BY_GRAPH };

/* Release 0.1.0 did not record graphs. Their replays reach the proxy without being launches. */
static bool has_graph(const struct member *member)
{
	const struct comm_state *state = member->state;

	if (state->shares_proxy)
		return state->has_graphs && gpu_cpu(member->gpu)->place == CPU_IN_NCCL;
	return state->has_graphs ||
	       (!state->key.order && state->has_launched && state->proxied > member->launches);
}

static enum holder holder_of(const struct member *member)
{
	const struct comm_state *state = member->state;
	const struct run *snapshot = member->process->run;
	enum cpu_place place = gpu_cpu(member->gpu)->place;

	if (state->moved || !snapshot->elapsed_ns ||
	    (state->phase != PHASE_CLOSING && state->phase != PHASE_ABORTED))
		return HELD_BY_NOTHING;
	if (!state->released && has_graph(member) &&
	    (!member->has_stuck_end || state->phase == PHASE_ABORTED))
		return HELD_BY_GRAPH;
	if (snapshot->elapsed_ns < SHORTEST_WATCH_NS && !member->has_stuck_end)
		return HELD_BY_NOTHING;
	if (state->released)
		return state->only_finalized ? HELD_BY_NOTHING : HELD_BY_PEER;
	/*
	 * The call may have returned: with several GPUs in a process only the last one waits, and
	 * communicators that share a proxy share their abort flag.
	 */
	if (place == CPU_ELSEWHERE || (state->phase == PHASE_ABORTED && place != CPU_IN_NCCL) ||
	    (state->shares_proxy && state->only_finalized && place != CPU_IN_NCCL))
		return HELD_BY_NOTHING;
	return HELD_BY_WORK;
}

const struct member *gpu_closer(const struct gpu *gpu)
{
	const struct member *closer = NULL;

	for (size_t i = 0; i < gpu->member_count; i++) {
		if (holder_of(gpu->members[i]) > (closer ? holder_of(closer) : HELD_BY_NOTHING))
			closer = gpu->members[i];
	}
	return closer;
}

static const char *closing_call(const struct member *member)
{
	return member->state->phase == PHASE_ABORTED ? "ncclCommAbort"
	       : member->state->only_finalized	     ? "ncclCommFinalize"
						     : "ncclCommDestroy";
}

struct phrase closing_phrase(const struct member *member)
{
	static const char *const holders[] = {
		[HELD_BY_NOTHING] = "nothing that shows",
		[HELD_BY_WORK] = "work that its GPU has not finished",
		[HELD_BY_PEER] =
			"the last step, in which its proxy waits for its node's other ranks",
		[HELD_BY_GRAPH] =
			"a CUDA graph that has captured the communicator and is not freed",
	};

	return phrase("%s is in %s, held by %s", comm_rank_phrase(member->comm, member->rank).text,
		      closing_call(member), holders[holder_of(member)]);
}

static void conclude_graph(struct verdict *verdict, const struct member *closer,
			   const party_list *held, const party_list *open)
{
	struct finding *finding = &verdict->finding;

	name_parties(verdict, &finding->culprits, held);
	if (open->len)
		add_side(verdict, "Not closing", open);
	if (open->len && closer->state->phase == PHASE_ABORTED)
		add_evidence(
			verdict,
			"an abort follows an error or a timeout, whose cause may lie with the ranks that are not closing");
	finding->action = ACTION_FIX_PROGRAM;
	conclude(
		verdict, FINDING_TEARDOWN_STALLED,
		"Free every CUDA graph that has captured NCCL's calls before the communicator is destroyed: in PyTorch, `graph.reset()` or `del graph` before destroy_process_group().",
		"%s %s held in %s by a CUDA graph that still uses the communicator",
		ranks_phrase(&finding->culprits).text, held->len == 1 ? "is" : "are",
		closing_call(closer));
}

/* The ranks that have not begun to close, on the nodes of those that are held. */
static party_list open_neighbours(const struct communicator *comm)
{
	party_list found = { 0 };

	vec_for_each (node, &comm->nodes) {
		bool is_held = false;

		vec_for_each (member, &node->members)
			is_held |= holder_of(*member) != HELD_BY_NOTHING;
		vec_for_each (member, &node->members) {
			if (is_held && (*member)->state->phase == PHASE_READY)
				add_party(&found, (*member)->gpu);
		}
	}
	return found;
}

/* The few that have not closed are the culprits. If they are most ranks, nobody is singled out. */
static void conclude_peers(struct verdict *verdict, const struct member *closer,
			   const party_list *held, const party_list *peers, size_t open_count)
{
	struct finding *finding = &verdict->finding;
	bool are_few = 2 * open_count < (size_t)closer->comm->size;
	struct phrase closing = add_side(verdict, "Closing", held);
	struct phrase open = add_side(verdict, "Not closing", peers);

	name_parties(verdict, are_few ? &finding->culprits : &finding->candidates, peers);
	vec_for_each (party, held)
		party->gpu->waiting = true;
	add_evidence(verdict, "%s",
		     closer->state->released
			     ? closing_phrase(closer).text
			     : "this release of NCCL makes the ranks of a node close together");
	verdict->blames_cpu = are_few;
	finding->action = are_few ? ACTION_FIX_PROGRAM : ACTION_INVESTIGATE;
	conclude(
		verdict, FINDING_TEARDOWN_STALLED,
		"Make every rank destroy the communicator, in the same order. {stacks} shows where that one is.",
		"%s %s not begun to close the communicator, which holds %s in %s", open.text,
		peers->len == 1 ? "has" : "have", closing.text, closing_call(closer));
}

static void conclude_unnamed(const struct cluster *cluster, struct verdict *verdict,
			     const struct member *closer, const party_list *held,
			     const party_list *open)
{
	bool is_work = holder_of(closer) == HELD_BY_WORK;
	struct phrase closing = add_side(verdict, "Closing", held);

	party_list leavers = find_leavers(cluster, verdict->job, verdict->comm);

	if (!leavers.len)
		suspect_absent(cluster, verdict);
	vec_free(&leavers);
	if (open->len)
		add_side(verdict, "Not closing", open);
	name_parties(verdict, &verdict->finding.candidates, open);
	name_parties(verdict, &verdict->finding.candidates, held);
	conclude(verdict, FINDING_TEARDOWN_STALLED,
		 is_work ? "Look for a call that some rank never made, and for an Xid in dmesg."
			 : "See what the call waits for, with {stacks}.",
		 "%s %s held in %s, %s", closing.text, held->len == 1 ? "is" : "are",
		 closing_call(closer),
		 is_work ? "by work that a GPU has not finished"
			 : "while NCCL stops its threads and frees its memory");
}

/* An open rank that has launched a collective which the closing one has not; or NULL. */
static const struct member *find_abandoned(const struct member *closer)
{
	for_each_member (member, closer->comm) {
		if (member->state->phase == PHASE_READY && member->state->has_launched &&
		    member->launches > closer->launches)
			return member;
	}
	return NULL;
}

/* A proxy that is stopping shows no operations, so only the counts tell who waits for it. */
static void conclude_abandoned(struct verdict *verdict, const struct member *closer,
			       const struct member *waiter, const party_list *held)
{
	name_parties(verdict, &verdict->finding.culprits, held);
	add_evidence(verdict,
		     "%s has launched %" PRIu64 " collectives, and %s has launched %" PRIu64,
		     comm_rank_phrase(closer->comm, closer->rank).text, closer->launches,
		     comm_rank_phrase(closer->comm, waiter->rank).text, waiter->launches);
	conclude(verdict, FINDING_NOT_LAUNCHED, CLEAN_UP_ADVICE,
		 "%s %s in %s, and never made the call that the others wait in",
		 ranks_phrase(&verdict->finding.culprits).text, held->len == 1 ? "is" : "are",
		 closing_call(closer));
}

/* In 2.32, the ranks of a node meet in a barrier before any stops its proxy. */
static bool has_barrier(const struct member *closer)
{
	return closer->state->phase == PHASE_CLOSING &&
	       strverscmp(closer->process->state.version ?: "", "2.32") >= 0;
}

static bool any_waits(const party_list *parties)
{
	vec_for_each (party, parties) {
		if (party->gpu->waiting || gpu_cpu(party->gpu)->place == CPU_IN_CUDA)
			return true;
	}
	return false;
}

/* Ranks that are held only by their waits for others are victims, and an earlier rule has those. */
bool rule_teardown(const struct cluster *cluster, struct verdict *verdict)
{
	const struct member *closer = NULL;
	party_list held = { 0 }, open = { 0 };

	vec_for_each (gpu, &verdict->job->gpus) {
		const struct member *each = gpu_closer(*gpu);

		if (each && vertex_is_final(&(*gpu)->vertex) &&
		    (!closer || holder_of(each) > holder_of(closer)))
			closer = each;
	}
	if (!closer || verdict->job->moving)
		return false;
	verdict->comm = closer->comm;
	vec_for_each (gpu, &verdict->job->gpus) {
		const struct member *each = gpu_closer(*gpu);

		if (each && holder_of(each) == holder_of(closer))
			add_party(&held, *gpu);
	}
	for_each_member (member, closer->comm) {
		if (member->state->phase == PHASE_READY)
			add_party(&open, member->gpu);
	}

	party_list peers = open_neighbours(closer->comm);
	const struct member *waiter = held.len < open.len ? find_abandoned(closer) : NULL;
	bool needs_peers = holder_of(closer) == HELD_BY_PEER || (peers.len && has_barrier(closer));
	if (waiter)
		conclude_abandoned(verdict, closer, waiter, &held);
	else if (holder_of(closer) == HELD_BY_GRAPH)
		conclude_graph(verdict, closer, &held, &open);
	else if (needs_peers && open.len && !any_waits(&open))
		conclude_peers(verdict, closer, &held, peers.len ? &peers : &open, open.len);
	else
		conclude_unnamed(cluster, verdict, closer, &held, &open);
	vec_free(&peers);
	vec_free(&held);
	vec_free(&open);
	return true;
}
