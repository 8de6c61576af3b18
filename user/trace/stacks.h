/* Native stacks of a process's threads, blocked or running, taken without stopping any. */
#pragma once
#include "model/call_stack.h"
#include "proc/address_space.h"
#include "proc/status.h"

struct stacks_request {
	const struct address_space *space;
	const pid_list *tids;
	uint64_t deadline_ns; /* after which no running thread is waited for */
	bool with_calls;      /* also say which system call each is blocked in */
};

/* Why the stacks say less than they could. Each is 0 or -errno. */
struct stack_troubles {
	int registers; /* BPF was needed for all of a blocked thread's, and could not give them */
	int copy;      /* some thread was not copied; -EAGAIN if it moved, or never got a CPU */
	int names;     /* some file's symbols were not read */
};

/*
 * Appends each of these threads that still exists, with its `native` stack if that could be had.
 * One that comes out torn or short is tried again, and then marked. It can block for good on a
 * wedged process. Returns 0, or -errno if nothing could be unwound.
 */
int stacks_take(const struct stacks_request *request, thread_stack_list *threads,
		struct stack_troubles *troubles);
