/* The verdict on a job whose calls PyTorch shows to be stuck, where they lead to no one rank. */
#include "analysis/hang/torch_rules.h"
#include "analysis/hang/unread.h"
#include "base/text.h"

/* Whether its waits lead nowhere else: no rank that it waits for is held in another group. */
static bool is_final(const struct group_view *group)
{
	if (!group->waiter)
		return false;
	for_each_group_member (member, group) {
		const struct trainer_process *trainer = member->trainer;
		const struct group_member *oldest = trainer->running ?: trainer->queued;

		if (oldest && oldest != member && !(member->work && work_has_started(member->work)))
			return false;
	}
	return true;
}

/* Whether the call waits only for ranks that are at work on something else. */
static bool waits_for_busy_ranks(const struct group_view *group)
{
	for_each_group_member (member, group) {
		const struct trainer_process *trainer = member->trainer;

		if (trainer->moved ||
		    (!member->work && trainer->process->state.cpu.activity == CPU_LAUNCHING))
			return true;
	}
	return false;
}

/* Where the backend says who has started, and some have, those are not at fault. */
static void name_suspects(struct verdict *verdict, const struct group_view *group)
{
	bool some_wait = false, some_do_not = false;

	for_each_group_member (member, group)
		*(member->work && work_has_started(member->work) ? &some_wait : &some_do_not) =
			true;
	for_each_group_member (member, group) {
		if (!some_wait || !some_do_not || !member->work || !work_has_started(member->work))
			name_trainer(verdict, &verdict->finding.candidates, member->trainer);
	}
}

static void conclude_alone(struct verdict *verdict, const struct group_member *member)
{
	name_trainer(verdict, &verdict->finding.culprits, member->trainer);
	add_evidence(
		verdict,
		"no other GPU has the same work to compare with, so a long computation would look the same");
	verdict->finding.action = ACTION_INVESTIGATE;
	conclude(verdict, FINDING_GPU_STALLED, GPU_ADVICE,
		 "the GPU of %s does not finish a call that needs no other rank",
		 ranks_phrase(&verdict->finding.culprits).text);
}

static void conclude_stuck(struct verdict *verdict, const struct group_view *group)
{
	const struct group_member *waiter = group->waiter;
	size_t absent = waiter->state->size - MIN((size_t)waiter->state->size, group->member_count);
	size_t inside = 0;

	for_each_group_member (member, group)
		inside += member->work != NULL;
	if (absent)
		add_evidence(verdict, "%zu of the %d ranks of %s %s in no snapshot", absent,
			     waiter->state->size, waiter->state->name, absent == 1 ? "is" : "are");
	if (waiter->work->state == WORK_PENDING)
		add_evidence(
			verdict,
			"PyTorch's old NCCL backend does not say which GPUs have started a call; with TORCH_NCCL_ENABLE_TIMING=1 it does");
	if (waiter->work->state != WORK_STARTED && waiter->work->state != WORK_FAILED)
		add_evidence(verdict, "a long computation before the call would look the same");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		absent ? WHOLE_JOB_ADVICE
		       : "Look for an Xid in dmesg, and at `nvidia-smi` and `nvidia-smi nvlink --status`, on the candidates' hosts.",
		"the job is stuck: %zu rank%s of %s %s in %s, and no one rank stands out", inside,
		plural(inside), waiter->state->name, inside == 1 ? "waits" : "wait",
		waiter->work->name ?: "a call");
}

/* Applies if a call has stood still, unless it may be waiting for ranks that are busy. */
bool rule_stuck_work(const struct cluster *cluster, struct verdict *verdict)
{
	const struct group_view *shown = NULL, *any = NULL;
	size_t finals = 0;

	vec_for_each (group, &verdict->groups->groups) {
		if (group->waiter && waits_for_busy_ranks(group))
			return false;
		any = any ?: group->waiter ? group : NULL;
		shown = shown ?: is_final(group) ? group : NULL;
		finals += is_final(group);
	}
	if (!any || verdict->job->moving)
		return false;
	shown = shown ?: any;
	verdict_take_group(verdict, shown->waiter);
	describe_work(verdict, shown->waiter);
	if (finals == 1 && shown->waiter->state->size == 1 && !job_is_unread(verdict->job)) {
		conclude_alone(verdict, shown->waiter);
		return true;
	}
	if (verdict->comm && verdict->comm->hash == shown->waiter->state->comm)
		suspect_absent(cluster, verdict);
	vec_for_each (group, &verdict->groups->groups) {
		if (finals ? is_final(group) : group->waiter != NULL)
			name_suspects(verdict, group);
	}
	/* A rank whose groups were not all read may be in any of them. */
	vec_for_each (trainer, &verdict->job->trainers) {
		if (shown->member_count < (size_t)shown->waiter->state->size &&
		    !(*trainer)->is_tracked)
			name_trainer(verdict, &verdict->finding.candidates, *trainer);
	}
	conclude_stuck(verdict, shown);
	return true;
}
