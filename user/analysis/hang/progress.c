/* Verdicts from what each GPU reports of itself, where NCCL's progress counters are on. */
#include "analysis/hang/roots.h"
#include <inttypes.h>

/* NCCL refreshes the counters once a second, so a shorter watch may have seen one copy only. */
#define LEAST_WATCH_NS (2 * NS_PER_SEC)

bool progress_stood_still(const struct member *member)
{
	return member->state->progress.known && !member->state->moved &&
	       member->process->run->elapsed_ns >= LEAST_WATCH_NS;
}

static bool is_in_kernel(const struct member *member)
{
	return member->state->progress.in_collective || member->state->progress.in_other;
}

/* Whether it is in no kernel of any of its communicators, and so waits for no other GPU. */
static bool is_outside_nccl(const struct gpu *gpu)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (!progress_stood_still(gpu->members[i]) || is_in_kernel(gpu->members[i]))
			return false;
	}
	return !gpu->blocked_inside && !gpu->unclear;
}

/* Of the ranks that stand inside a collective, the one that has completed the fewest; or NULL. */
static const struct member *first_waiter(const struct communicator *comm)
{
	const struct member *waiter = NULL;

	for_each_member (member, comm) {
		const struct gpu_progress *progress = &member->state->progress;

		if (!progress_stood_still(member) || comm->moving || comm->ambiguous)
			return NULL;
		if (progress->in_collective &&
		    (!waiter || progress->collectives < waiter->state->progress.collectives))
			waiter = member;
	}
	return waiter;
}

/* Whether its CPU has launched the collective, or waits for a GPU that runs no kernel of NCCL's. */
static bool is_held_by_gpu(const struct member *member)
{
	return cpu_waits_for_gpu(gpu_cpu(member->gpu)) || member->has_collective ||
	       (!member->state->has_graphs &&
		member->launches > member->state->progress.collectives);
}

static void conclude_unstarted(struct verdict *verdict, const struct member *waiter,
			       const struct member *root)
{
	const struct rank_list *culprits = &verdict->finding.culprits;

	add_evidence(verdict,
		     "by NCCL's progress counters, the GPU of rank %d is inside collective %" PRIu64
		     ", and that of rank %d has completed %" PRIu64 " and runs no kernel of NCCL's",
		     member_number(waiter), waiter->state->progress.collectives + 1,
		     member_number(root), root->state->progress.collectives);
	describe_cpu(verdict, root->gpu);
	if (is_held_by_gpu(root))
		conclude(verdict, FINDING_GPU_STALLED, GPU_ADVICE,
			 "the GPU of %s has not started the collective that the others are in",
			 ranks_phrase(culprits).text);
	else
		conclude_not_launched(verdict, ranks_phrase(culprits));
}

/* Whether the waiter's collective waits for this rank, and the rank for nobody. */
static bool has_not_started(const struct member *member, const struct member *waiter)
{
	/* A graph's replays are not counted, so only its CPU tells whether it has made the call. */
	bool cause_is_known = is_held_by_gpu(member) || !member->state->has_graphs ||
			      gpu_cpu(member->gpu)->place == CPU_ELSEWHERE;

	return member->state->progress.collectives <= waiter->state->progress.collectives &&
	       is_outside_nccl(member->gpu) && cause_is_known;
}

/* Names the few GPUs that have not started a collective which the others are inside. */
bool rule_unstarted(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	vec_for_each (comm, &verdict->job->comms) {
		const struct member *waiter = first_waiter(*comm), *root = NULL;
		size_t roots = 0;

		for_each_member (member, *comm) {
			if (waiter && has_not_started(member, waiter)) {
				root = root && is_held_by_gpu(root) ? root : member;
				roots++;
			}
		}
		if (!root || 2 * roots > (size_t)(*comm)->size)
			continue;
		verdict->comm = *comm;
		for_each_member (member, *comm) {
			member->gpu->waiting |= is_in_kernel(member);
			if (has_not_started(member, waiter) &&
			    is_held_by_gpu(member) == is_held_by_gpu(root))
				name_gpu(verdict, &verdict->finding.culprits, member->gpu);
		}
		conclude_unstarted(verdict, waiter, root);
		return true;
	}
	return false;
}

/* A job in which nothing moves, while some GPU stays inside a kernel of NCCL's, is stuck. */
bool rule_unfinished(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;

	vec_for_each (comm, &job->comms) {
		size_t inside = 0;

		for_each_member (member, *comm)
			inside += progress_stood_still(member) && is_in_kernel(member);
		if (!inside || job->moving)
			continue;
		verdict->comm = *comm;
		suspect_absent(cluster, verdict);
		for_each_member (member, *comm)
			name_gpu(verdict, &verdict->finding.candidates, member->gpu);
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"Look for an Xid in dmesg, and at `nvidia-smi nvlink --status`, on the candidates' hosts.",
			"the job is stuck: %zu of %d GPUs stay inside a kernel of NCCL's, and none stands out",
			inside, (*comm)->size);
		return true;
	}
	return false;
}
