/* A job's process groups, joined over its ranks, and the call in which each stands still. */
#pragma once
#include "analysis/hang/job_graph.h"

/* One rank of one process group. */
struct group_member {
	const struct process_group *state;
	struct trainer_process *trainer;
	struct group_view *group;
	/* Its oldest unfinished call, if that is overdue and the group stood still; else NULL. */
	const struct torch_work *work;
};

struct group_view {
	struct group_member *members; /* by rank */
	size_t member_count;
	/*
	 * A rank in the group's oldest collective that stands still, if possible one whose GPU has
	 * started it. Without such a collective, one that waits in a send or a receive; or NULL.
	 */
	const struct group_member *waiter;
	bool aborted; /* on some rank */
	/* Working state of the search for a cycle: the step that reached it, and where that led. */
	size_t visit;
	struct group_view *next;
};

struct job_groups {
	VEC(struct group_member) members;
	VEC(struct group_view) groups; /* the largest first */
};

/* Also sets the marks of the job's trainers. */
void groups_build(struct job_groups *groups, const struct job_view *job);
void groups_free(struct job_groups *groups);

struct group_member *group_member_at(const struct group_view *group, int rank);
/* The process's group that has this communicator, or NULL. */
const struct process_group *group_of_comm(const struct process_state *process, uint64_t comm);

#define for_each_group_member(member, group)                    \
	for (struct group_member * (member) = (group)->members; \
	     (member) < (group)->members + (group)->member_count; (member)++)

/* Only a collective's number can be compared between ranks. */
static inline bool work_may_be_p2p(const struct torch_work *work)
{
	return work->p2p || work->may_be_p2p;
}

static inline bool work_may_be_running(const struct torch_work *work)
{
	return work->state != WORK_NOT_STARTED;
}

/* Whether the process's GPU is known to have got as far as this call, or past it. */
static inline bool work_has_started(const struct torch_work *work)
{
	return work->state == WORK_STARTED || work->state == WORK_COMPLETED;
}

/* Whether the rank has yet to make the collective that its group's waiter is in. */
static inline bool group_member_lags(const struct group_member *member)
{
	const struct torch_work *due = member->group->waiter->work;

	return !work_may_be_p2p(due) && member->state->collectives < due->number &&
	       !member->state->moved;
}
