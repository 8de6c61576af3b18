/* Which of a process's threads, as we number them, a Python thread state belongs to. */
#pragma once
#include "backends/python/frames.h"

struct thread_ids {
	pid_t tid, inner_tid;
	uint64_t robust_list; /* or 0 */
};

typedef VEC(struct thread_ids) thread_id_list;

/* Fills an empty list. 0 or -errno. */
int thread_ids_read(pid_t pid, thread_id_list *ids);
/* 0 if it is none of them. */
pid_t thread_ids_find(const thread_id_list *ids, const struct python_thread *thread);
