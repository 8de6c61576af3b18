/* What the kernel says that a process and its threads are doing. None of this blocks. */
#pragma once
#include "diagnose/format.h"

enum { FUNCTION_SIZE = 64 };

struct thread_state {
	pid_t tid;
	char state;		      /* as ps shows it; 0 if the thread is gone */
	char function[FUNCTION_SIZE]; /* where in the kernel it sleeps, or "" */
	uint64_t cpu_ticks;
};

typedef VEC(struct thread_state) thread_state_list;

struct thread_state thread_state_read(pid_t pid, pid_t tid);
void thread_states_read(pid_t pid, thread_state_list *states);
enum run_state run_state_read(pid_t pid);
