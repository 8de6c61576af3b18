/* Which of a process's threads NCCL started, and with what argument. */
#pragma once
#include "proc/memory.h"

struct nccl_thread {
	pid_t tid;	   /* in our PID namespace */
	uint32_t order;	   /* from 1, as they were started */
	uint64_t anchor;   /* an address inside its glibc descriptor; 0 until that is known */
	uint64_t argument; /* of its start function, if that is NCCL's; else 0 */
};

/* Set the first two, and leave the rest zero. */
struct thread_table {
	uint64_t code_start, code_size;	 /* NCCL's, in the process */
	VEC(struct nccl_thread) threads; /* in order */
	uint32_t last_order;
	size_t start_word; /* where descriptors have the start function; 0 until one has shown it */
	/* False under a C library that registers no robust lists, or a filter that hides them. */
	bool has_anchors;
};

/* Brings the table up to date. 1 if threads have come or gone, 0, or -errno. */
int thread_table_update(struct thread_table *table, struct memory *memory);
/* The live thread that has this pthread_t and that NCCL started with this argument, or NULL. */
const struct nccl_thread *thread_table_find(const struct thread_table *table, uint64_t handle,
					    uint64_t argument);

/* Whether a process has a thread that was started in this code. If that cannot be told, true. */
bool runs_nccl_threads(pid_t pid, uint64_t code_start, uint64_t code_size);
