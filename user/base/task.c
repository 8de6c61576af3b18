#include "base/task.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>

enum { STACK_BYTES = 1 << 20 };

struct task {
	void (*run)(void *), (*dispose)(void *);
	void *data;
	sem_t finishing;
	atomic_bool finished;
	atomic_int owners;
};

static void *task_main(void *argument)
{
	struct task *task = argument;

	task->run(task->data);
	task->finished = true;
	sem_post(&task->finishing);
	task_release(task);
	return NULL;
}

struct task *task_start(void (*run)(void *), void (*dispose)(void *), void *data)
{
	struct task *task = xcalloc(1, sizeof(*task));
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t all;

	*task = (struct task){ .run = run, .dispose = dispose, .data = data, .owners = 2 };
	sem_init(&task->finishing, 0, 0);

	sigfillset(&all); /* signals belong to the main thread */
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	int error = pthread_create(&thread, &attributes, task_main, task);
	pthread_attr_destroy(&attributes);
	if (error) {
		sem_destroy(&task->finishing);
		free(task);
		return NULL;
	}
	return task;
}

bool task_wait(struct task *task, uint64_t deadline_ns)
{
	struct timespec deadline = { deadline_ns / NS_PER_SEC, deadline_ns % NS_PER_SEC };

	if (deadline_ns)
		may_block();
	while (!task->finished && now_ns() < deadline_ns)
		sem_clockwait(&task->finishing, CLOCK_MONOTONIC, &deadline);
	return task->finished;
}

void task_release(struct task *task)
{
	if (!task || --task->owners)
		return;
	if (task->dispose)
		task->dispose(task->data);
	sem_destroy(&task->finishing);
	free(task);
}

void task_run_aside(void (*run)(void *), void *data)
{
	struct task *task = task_start(run, NULL, data);

	if (!task)
		run(data);
	task_release(task);
}

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline_ns)
{
	struct timespec deadline = { deadline_ns / NS_PER_SEC, deadline_ns % NS_PER_SEC };

	pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}
