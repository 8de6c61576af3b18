/*
 * Samples the stack of a rank's main thread all through a trace, since only the merged traces tell
 * which rank is late. It has a thread of its own, and costs the job nothing: it reads /proc and the
 * interpreter's memory. The tracer's lock guards the structure.
 */
#pragma once
#include "trace/engine.h"

struct stack_profiler {
	struct tracee *tracee;
	struct task *task;
	pid_t caller; /* a thread other than the main one that calls NCCL; or 0 */
	struct profile profile;
};

/* Does nothing if it has been started. The tracee must not be freed until it has stopped. */
void stack_profiler_start(struct stack_profiler *profiler, struct tracee *tracee);
/* Without the lock: waits until it has stopped, which it soon does once the tracee has ended. */
void stack_profiler_join(struct stack_profiler *profiler);
void stack_profiler_read(const struct stack_profiler *profiler, struct reading *reading);
void stack_profiler_free(struct stack_profiler *profiler);
