/* Names ranks and calls in PyTorch's terms. */
#include "analysis/hang/torch_rules.h"

void verdict_take_group(struct verdict *verdict, const struct group_member *waiter)
{
	verdict->group = waiter->state;
	verdict->work = waiter->work;
	vec_for_each (comm, &verdict->job->comms) {
		if (waiter->state->comm && (*comm)->hash == waiter->state->comm)
			verdict->comm = *comm;
	}
}

void mark_work_waiters(const struct job_view *job)
{
	vec_for_each (each, &job->trainers) {
		struct trainer_process *trainer = *each;

		trainer->waiting |= trainer->running || trainer->queued;
		if (trainer->gpu)
			trainer->gpu->waiting |= trainer->waiting;
	}
}

void describe_work(struct verdict *verdict, const struct group_member *member)
{
	static const char *const states[WORK_STATE_COUNT] = {
		[WORK_PENDING] = "has not finished",
		[WORK_NOT_STARTED] = "its GPU has not started",
		[WORK_STARTED] = "its GPU has started",
		[WORK_COMPLETED] = "has finished",
		[WORK_UNTRACKED] = "may not have finished",
		[WORK_FAILED] = "has timed out or failed",
	};

	add_evidence(verdict, "rank %d has made %s, which %s", member->trainer->rank,
		     work_phrase(member->state, member->work).text, states[member->work->state]);
}
