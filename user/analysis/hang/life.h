/* What the rules for set-up and teardown share with the others. */
#pragma once
#include "analysis/hang/parties.h"

/* teardown.c */
/* Its rank in a communicator that it has been closing throughout the watch, or NULL. */
const struct member *gpu_closer(const struct gpu *gpu);
/* "rank 2 is in ncclCommDestroy, where a CUDA graph ... holds it" */
struct phrase closing_phrase(const struct member *member);

/* leavers.c */
/* Those that have left the job's largest communicator, if they are all that it lacks. */
party_list job_leavers(const struct cluster *cluster, const struct job_view *job);
/* For a communicator whose absent ranks are waited for. Concludes if they are known to be alive. */
bool blame_leavers(const struct cluster *cluster, struct verdict *verdict,
		   const struct communicator *comm, const party_list *of_job);
/* Gives a lone culprit that has no pid that of the one process which can be it. */
void identify_latecomer(const struct cluster *cluster, struct verdict *verdict);
/* Gives culprits the hosts of their forks. False unless every culprit has left a fork. */
bool place_by_orphans(const struct cluster *cluster, struct verdict *verdict);
void describe_orphans(const struct cluster *cluster, struct verdict *verdict);

/* connections.c */
/* For a verdict that they did not decide. */
void describe_stalled_sockets(struct verdict *verdict);

/* circumstances.c */
bool lacks_descriptors(const struct process_state *process);
/* Its descriptors, if it has none left, and NCCL's last warning. */
void describe_failure(struct verdict *verdict, const struct seen_process *process);

#define DESCRIPTOR_ADVICE \
	"Raise the job's limit on open files (`ulimit -n`), or find what leaks them: `ls -l /proc/{pid}/fd` on {host}."
#define CLEAN_UP_ADVICE \
	"Read that rank's log for an exception that led to its clean-up, or look for a branch that ends early on it."
#define BLOCKED_CALL_ADVICE \
	"{all stacks} shows whether another thread is in CUDA and holds its lock. If none is, look for an Xid in dmesg."
