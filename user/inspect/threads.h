/* A process's threads: which of them NCCL started, with what argument, and what state each is in.
 */
#pragma once
#include "inspect/regions.h"

struct thread {
	pid_t tid;	   /* in our PID namespace */
	uint64_t anchor;   /* an address inside its glibc descriptor; 0 until that is known */
	uint64_t argument; /* of its start function, if that is NCCL's; else 0 */
};

typedef VEC(struct thread) thread_list; /* by tid */

/* Brings the list up to date, leaving new threads unexamined. 1 if it changed, 0, or -errno. */
int threads_list(pid_t pid, thread_list *threads);

/* Examines the new threads. `code` is any address in NCCL's code. */
void threads_examine(struct memory *memory, const region_list *regions, uint64_t code,
		     thread_list *threads);

/* The live thread that has this pthread_t and that NCCL started with this argument, or NULL. */
const struct thread *threads_find(const thread_list *threads, uint64_t handle, uint64_t argument);

struct thread_status {
	char state;	    /* as ps shows it */
	bool forked;	    /* and has not called exec since */
	pid_t parent;	    /* of its process */
	uint64_t cpu_ticks; /* user and system */
};

/* Never blocks. False if the thread is gone. */
bool thread_status(pid_t pid, pid_t tid, struct thread_status *status);
