/*
 * A job that PyTorch is ending. The ranks that waited time out first, and abort their
 * communicators. NCCL's state then points at them, so it must not be asked.
 */
#include "analysis/hang/torch_rules.h"
#include "base/text.h"

static bool has_timed_out(const struct torch_work *work)
{
	return work && work->timeout_ns && work->age_ns >= work->timeout_ns;
}

/* A rank whose call has outlived its timeout, in a group that is aborted; or NULL. */
static const struct group_member *find_timed_out(const struct job_groups *groups)
{
	vec_for_each (member, &groups->members) {
		if (member->group->aborted && has_timed_out(member->work))
			return member;
	}
	return NULL;
}

static bool has_dead_port(const struct job_view *job)
{
	vec_for_each (gpu, &job->gpus) {
		vec_for_each (port, &(*gpu)->process->state.ports) {
			if (port_is_down(port))
				return true;
		}
	}
	return false;
}

bool rule_timed_out(const struct cluster *cluster, struct verdict *verdict)
{
	const struct group_member *first = find_timed_out(verdict->groups);

	if (!first)
		return false;
	vec_for_each (trainer, &verdict->job->trainers) {
		if ((*trainer)->moved && !(*trainer)->has_pending)
			return false; /* it has outlived that group, as fault-tolerant trainers do
				       */
	}
	add_evidence(verdict, "rank %d has timed out in %s, and PyTorch is ending the job",
		     first->trainer->rank, first->state->name);
	if (rule_unlike_work(cluster, verdict) || rule_pending_work(cluster, verdict) ||
	    rule_crossed_work(cluster, verdict) ||
	    (has_dead_port(verdict->job) && rule_network(cluster, verdict)))
		return true;
	verdict_take_group(verdict, first);
	vec_for_each (trainer, &verdict->job->trainers) {
		if (!(*trainer)->running)
			name_trainer(verdict, &verdict->finding.candidates, *trainer);
	}
	if (first->group->member_count < (size_t)first->state->size)
		add_evidence(
			verdict,
			"ranks that are in no snapshot may be the cause, or may have timed out and ended first");
	verdict->finding.action = ACTION_RESTART;
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Read the ranks' logs. Next time, run this before the timeout: an abort erases NCCL's state.",
		"the job has timed out in %s, and what is left of it singles out no rank",
		first->work->name ?: "a call");
	return true;
}
