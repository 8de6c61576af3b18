/*
 * Work that may never return. Reading a wedged process blocks in the kernel, so such a read runs
 * on a thread of its own, which the caller can stop waiting for.
 */
#pragma once
#include "base/base.h"
#include <pthread.h>

struct task;

/*
 * Starts run(data). The task owns `data`: dispose(data), if given, is called once run() has
 * returned and the task has been released, whichever is later. If no thread can be
 * had, it returns NULL and `data` stays the caller's.
 */
struct task *task_start(void (*run)(void *data), void (*dispose)(void *data), void *data);

/* True once run() has returned, and only then may the caller touch `data`. 0 does not wait. */
bool task_wait(struct task *task, uint64_t deadline_ns);

/* Gives the task up, finished or not. Accepts NULL. */
void task_release(struct task *task);

/* Runs it on a task that nobody waits for or, if no thread can be had, on the caller's. */
void task_run_aside(void (*run)(void *data), void *data);

/* Waits for the condition until the deadline, which is on the clock of now_ns(). */
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns);
