#include "cuda/gpu.h"
#include "common/fail.h"
#include "cuda/kernel.h"
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/queue.h>

enum { MAX_QUEUED_KERNELS = 1024 }; /* a launch blocks beyond this, much as in CUDA */

struct task {
	enum { LAUNCH, RUN, CALL, WAIT } kind;
	const void *stub;
	const struct job_kernel *job_kernel;
	void (*function)(void *);
	void *args;
	size_t size; /* of `args`, if they are the task's own copy */
	struct mark mark;
	enum link_fault fault;
	struct kernel *kernel; /* once running */
	STAILQ_ENTRY(task) link;
};

struct CUstream_st {
	STAILQ_HEAD(, task) tasks;
	_Atomic uint64_t queued, finished;
	uint64_t wake_at; /* the earliest mark that a CPU thread waits for */
	enum link_fault fault;
	bool is_users;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t on_queue = PTHREAD_COND_INITIALIZER, on_finish = PTHREAD_COND_INITIALIZER;
static VEC(cudaStream_t) busy;
static size_t queued_kernels;
static cudaStream_t default_stream;

static struct {
	_Atomic bool capturing;
	VEC(struct task) tasks, destructors;
} graph;

static cudaStream_t resolve(cudaStream_t stream)
{
	return (uintptr_t)stream <= (uintptr_t)cudaStreamPerThread ? default_stream : stream;
}

/* True once the task has ended. */
static bool advance(struct task *task, bool *moved)
{
	switch (task->kind) {
	case LAUNCH:
		if (!task->kernel)
			task->kernel = kernel_plan(task->stub, task->args, task->fault);
		return kernel_advance(task->kernel, moved);
	case RUN:
		return task->job_kernel->advance(task->args);
	case CALL:
		task->function(task->args);
		return true;
	case WAIT:
		return mark_reached(task->mark);
	}
	return true;
}

/* Called with the lock, which it gives up while a task runs. */
static void advance_stream(cudaStream_t stream, bool *moved)
{
	for (struct task *task; (task = STAILQ_FIRST(&stream->tasks));) {
		pthread_mutex_unlock(&lock);
		bool ended = advance(task, moved);
		pthread_mutex_lock(&lock);
		if (!ended)
			return;

		*moved = true;
		STAILQ_REMOVE_HEAD(&stream->tasks, link);
		bool was_full = task->kind == LAUNCH && queued_kernels-- == MAX_QUEUED_KERNELS;
		if (++stream->finished >= stream->wake_at || was_full) {
			stream->wake_at = UINT64_MAX;
			pthread_cond_broadcast(&on_finish);
		}
		if (task->size)
			free(task->args);
		free(task);
	}
}

/* A GPU would spin for free. This one shares the CPUs with the proxy threads. */
static void back_off(unsigned idle_passes)
{
	if (idle_passes < 100)
		sched_yield();
	else
		sleep_ns(idle_passes < 2000 ? 50 * NS_PER_US : NS_PER_MS);
}

static void *run(UNUSED void *unused)
{
	for (unsigned idle_passes = 0;;) {
		bool moved = false;

		pthread_mutex_lock(&lock);
		while (!busy.len)
			pthread_cond_wait(&on_queue, &lock);
		for (size_t i = 0; i < busy.len;) {
			advance_stream(busy.items[i], &moved);
			if (STAILQ_EMPTY(&busy.items[i]->tasks))
				vec_swap_remove(&busy, i);
			else
				i++;
		}
		pthread_mutex_unlock(&lock);
		if (moved)
			idle_passes = 0;
		else
			back_off(idle_passes++);
	}
	return NULL;
}

void gpu_start(void)
{
	pthread_t thread;
	default_stream = stream_create(false);
	if (pthread_create(&thread, NULL, run, NULL))
		die("cannot start the GPU's thread");
}

cudaStream_t stream_create(bool for_user)
{
	cudaStream_t stream = xcalloc(1, sizeof(*stream));
	STAILQ_INIT(&stream->tasks);
	stream->is_users = for_user;
	return stream;
}

bool stream_is_users(cudaStream_t stream)
{
	return resolve(stream)->is_users;
}

struct mark stream_mark(cudaStream_t stream)
{
	return (struct mark){ resolve(stream), resolve(stream)->queued };
}

bool mark_reached(struct mark mark)
{
	return !mark.stream || mark.stream->finished >= mark.tasks;
}

void mark_wait(struct mark mark)
{
	pthread_mutex_lock(&lock);
	while (!mark_reached(mark)) {
		mark.stream->wake_at = MIN(mark.stream->wake_at, mark.tasks);
		pthread_cond_wait(&on_finish, &lock);
	}
	pthread_mutex_unlock(&lock);
}

static void enqueue(cudaStream_t stream, struct task task)
{
	if (task.size)
		task.args = memcpy(xcalloc(1, task.size), task.args, task.size);
	if (graph.capturing && task.kind != WAIT) {
		*vec_push(&graph.tasks) = task;
		return;
	}
	stream = resolve(stream);
	task.fault = stream->fault;
	struct task *queued = memcpy(xcalloc(1, sizeof(task)), &task, sizeof(task));

	pthread_mutex_lock(&lock);
	while (task.kind == LAUNCH && queued_kernels == MAX_QUEUED_KERNELS)
		pthread_cond_wait(&on_finish, &lock);
	queued_kernels += task.kind == LAUNCH;
	if (STAILQ_EMPTY(&stream->tasks))
		*vec_push(&busy) = stream;
	STAILQ_INSERT_TAIL(&stream->tasks, queued, link);
	stream->queued++;
	pthread_mutex_unlock(&lock);
	pthread_cond_signal(&on_queue);
}

void stream_launch(cudaStream_t stream, const void *stub, const void *args, size_t size)
{
	enqueue(stream,
		(struct task){ .kind = LAUNCH, .stub = stub, .args = (void *)args, .size = size });
}

void stream_run(cudaStream_t stream, const struct job_kernel *kernel, const void *argument)
{
	enqueue(stream, (struct task){ .kind = RUN,
				       .job_kernel = kernel,
				       .args = (void *)argument,
				       .size = kernel->size });
}

void stream_call(cudaStream_t stream, void (*function)(void *), void *argument)
{
	enqueue(stream, (struct task){ .kind = CALL, .function = function, .args = argument });
}

void stream_wait(cudaStream_t stream, struct mark mark)
{
	if (!mark_reached(mark))
		enqueue(stream, (struct task){ .kind = WAIT, .mark = mark });
}

void stream_set_link_fault(cudaStream_t stream, enum link_fault fault)
{
	stream->fault = fault;
}

void graph_capture(bool on)
{
	graph.capturing = on;
}

bool graph_capturing(void)
{
	return graph.capturing;
}

void graph_replay(cudaStream_t stream)
{
	vec_for_each (task, &graph.tasks)
		enqueue(stream, *task);
}

void graph_on_destroy(void (*function)(void *), void *argument)
{
	*vec_push(&graph.destructors) = (struct task){ .function = function, .args = argument };
}

void graph_destroy(void)
{
	vec_for_each (task, &graph.destructors)
		task->function(task->args);
	vec_for_each (task, &graph.tasks)
		if (task->size)
			free(task->args);
	vec_free(&graph.destructors);
	vec_free(&graph.tasks);
}

static bool compute(void *argument)
{
	struct computation *computation = argument;

	computation->end_ns = computation->end_ns ?: now_ns() + computation->duration_ns;
	return now_ns() >= computation->end_ns;
}

const struct job_kernel computing_kernel = { compute, sizeof(struct computation) };
