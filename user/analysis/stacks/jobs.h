/* Sorts the processes of many snapshots into jobs and numbers them, for the merging of stacks. */
#pragma once
#include "model/fleet.h"

/* A process under one of its ranks. One with several GPUs can have several. */
struct job_process {
	const struct seen_process *seen;
	int rank; /* a loader has its rank's; NOT_KNOWN if it goes by host and pid */
	bool is_loader;
};

struct stack_job {
	const char *name;     /* or "" */
	bool has_ranks;	      /* false for the processes that belong to no job, such as launchers */
	bool by_trainer;      /* the numbers are the trainer's, and not only a communicator's */
	struct comm_key comm; /* its largest; of size 0 if it has none */
	int size;	      /* the ranks that it should have; 0 if that is not known */
	VEC(struct job_process) processes;
};

typedef VEC(struct stack_job) stack_job_list;

/* The largest job comes first. They point into the fleet, which must be finished. */
void stack_jobs_find(const struct fleet *fleet, stack_job_list *jobs);
void stack_jobs_free(stack_job_list *jobs);
