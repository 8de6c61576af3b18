/* Where a process's CPU is, from the stacks of its threads at several looks. It does no I/O. */
#pragma once
#include "model/call_stack.h"
#include "model/cpu_state.h"
#include "model/note.h"

/* A service thread is one that CUDA or NCCL has started for itself. It tells nothing of the job. */
enum thread_role { THREAD_ROLE_UNKNOWN, THREAD_OF_APPLICATION, THREAD_OF_SERVICE };

struct thread_history {
	pid_t tid;
	enum thread_role role;
	enum cpu_place place; /* at each of its looks; unknown if that varied */
	unsigned looks;	      /* that had this thread */
	char *function;	      /* the same, or NULL */
	bool in_probed_call;  /* at some look */
};

/* Set `pid`, and leave the rest zero. */
struct place_log {
	pid_t pid;
	unsigned looks;
	VEC(struct thread_history) threads; /* in the order in which they were first seen */
	struct note doubt;		    /* the first reason not to say "elsewhere" */
	pid_t nameless_caller; /* an application thread that entered CUDA by no known name, or 0 */
	char *main_function;   /* the main thread's innermost named one, at the last look */
};

/* Takes the stacks of all threads but those known to be service threads. */
void place_log_add(struct place_log *log, const thread_stack_list *stacks);
enum thread_role place_log_role(const struct place_log *log, pid_t tid);
/* Sets the place and the function. Gives a note if the place is unknown. */
struct note place_log_conclude(const struct place_log *log, struct cpu_state *cpu);
/* A thread that is in CUDA by a way that no probe watches, so it may have begun anew; or 0. */
pid_t place_log_unprobed_caller(const struct place_log *log);
void place_log_free(struct place_log *log);
