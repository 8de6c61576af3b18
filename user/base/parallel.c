#include "base/parallel.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* One thread reads the input, and cannot feed more than these. */
enum { MAX_WIDTH = 32 };

struct parallel_loop {
	void (*work)(void *context, size_t index);
	void *context;
	size_t count, batch;
	atomic_size_t next;
};

size_t parallel_width(void)
{
	cpu_set_t cpus;

	/* The call fails only where there are more CPUs than the set holds. */
	return sched_getaffinity(0, sizeof(cpus), &cpus) ? MAX_WIDTH
							 : MIN(CPU_COUNT(&cpus), MAX_WIDTH);
}

static void *run_loop(void *data)
{
	struct parallel_loop *loop = data;

	for (size_t first; (first = atomic_fetch_add(&loop->next, loop->batch)) < loop->count;) {
		for (size_t index = first; index < MIN(first + loop->batch, loop->count); index++)
			loop->work(loop->context, index);
	}
	return NULL;
}

void parallel_for(size_t count, size_t batch, void (*work)(void *context, size_t index),
		  void *context)
{
	struct parallel_loop loop = { work, context, count, batch, 0 };
	size_t wanted = count > batch ? MIN(parallel_width(), howmany(count, batch)) : 1;
	pthread_t threads[MAX_WIDTH];
	size_t started = 0;

	while (started + 1 < wanted && !pthread_create(&threads[started], NULL, run_loop, &loop))
		started++;
	run_loop(&loop);
	while (started)
		pthread_join(threads[--started], NULL);
}
