/*
 * What the rules that go by PyTorch's state share. They see hangs that reach no proxy.
 *
 * Worked example. Four ranks on one NVLink node form a 2 x 2 mesh. Each step is an all_reduce in a
 * rank's group of `tp`, {0, 1} or {2, 3}, and then one in its group of `dp`, {0, 2} or {1, 3}. Rank
 * 3 sits in its data loader:
 *
 *   rank   made in tp   made in dp   oldest unfinished call
 *   0           6            6       #6 of dp, started
 *   1           6            6       #6 of dp, started
 *   2           6            5       #6 of tp, started
 *   3           5            5       none
 *
 * Rank 2 lags in dp, and rank 3 in both. But rank 2 has a call running, so it may itself be
 * waiting. Rank 3 has none, and is the root. Had it made its calls, with its GPU starting none of
 * them, the root would be that GPU.
 */
#pragma once
#include "analysis/hang/groups.h"
#include "analysis/hang/rules.h"
#include "model/work_text.h"

typedef VEC(const struct group_member *) group_member_list;

/* Makes this rank's group the one that has the evidence, and its call the one that is waited in. */
void verdict_take_group(struct verdict *verdict, const struct group_member *waiter);
/* Marks each rank that has an overdue call as waiting. */
void mark_work_waiters(const struct job_view *job);
/* "rank 2 is in all_reduce #6 of mesh_tp, float32[65536], which its GPU has started" */
void describe_work(struct verdict *verdict, const struct group_member *member);
/* Whether its thread is inside a call of torch.distributed that needs other ranks' CPUs. */
bool waits_for_other_cpus(const struct trainer_process *trainer);
/* More widely: whether the thread is inside torch.distributed or MPI at all. */
bool may_wait_for_ranks(const struct thread_stack *thread);
/* Lists the ranks of the world, `absent` in all, that are in no snapshot. */
void list_absent_trainers(struct verdict *verdict, size_t absent, struct rank_list *list);

/* Whether it stayed in init_process_group's wait for the other ranks throughout the watch. */
bool stays_in_first_meeting(const struct process_state *process);
