/* The system call in which a thread is blocked, and what it waits on. */
#pragma once
#include "model/call_stack.h"
#include "proc/memory.h"

struct system_call {
	int64_t number; /* -1 if the thread is blocked outside of one, as in a page fault */
	uint64_t arguments[6];
	uint64_t sp, pc; /* of the thread */
};

/* 0, -EAGAIN if the thread runs, -ESRCH if it is gone, or another -errno. */
int system_call_read(pid_t pid, pid_t tid, struct system_call *call);

/*
 * Sets the thread's `system_call`, `object` and `waits_for`; its `native` stack helps, if it has
 * one. The object is never opened or asked anything, so a dead file server does not hold this up.
 */
void system_call_describe(struct memory *memory, const struct system_call *call,
			  struct thread_stack *thread);
