/*
 * Work that may never return. Reading a wedged process blocks in the kernel, so such a read runs
 * on a thread of its own, which the caller can stop waiting for.
 */
#pragma once
#include "base/base.h"

struct task;

/*
 * Starts run(data). The task owns `data`: dispose(data), if given, is called once run() has
 * returned and the task has been released, whichever is later.
 */
struct task *task_start(void (*run)(void *data), void (*dispose)(void *data), void *data);

/* True once run() has returned, and only then may the caller touch `data`. 0 does not wait. */
bool task_wait(struct task *task, uint64_t deadline_ns);

/* Gives the task up, finished or not. Accepts NULL. */
void task_release(struct task *task);
