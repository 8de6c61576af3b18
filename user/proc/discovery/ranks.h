/* Which of the processes that were found are ranks, by the rule of model/claim.h. */
#pragma once
#include "model/fleet.h"
#include "proc/discovery/examination.h"

/* Sets what discovery knows, and leaves what was seen in the process's memory. */
void claim_describe(struct rank_claim *claim, const struct process *process);
/* A new array with a claim for each process, in their order. The next two take such an array. */
struct rank_claim *claims_describe(const process_list *found);
struct rank_claim *claim_find(const struct rank_claim *claims, size_t count,
			      pid_t pid); /* or NULL */
void claims_settle_array(struct rank_claim *claims, size_t count);

/*
 * Gives each process its `trainer`, as far as that can be told without reading its memory. Of those
 * that have no library and no problem, it keeps only the ranks that have yet to load one.
 */
void ranks_choose(const struct target *target, process_list *found);
/* Settles them again, with the communicators and groups that a snapshot of `found` has. */
void ranks_settle_snapshot(struct run *snapshot, const process_list *found);
