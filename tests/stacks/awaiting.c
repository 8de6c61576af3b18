/*
 * Preloaded into a job, it changes how the main thread waits for an event. With AWAIT=poll it asks
 * again and again. With AWAIT=sleep it goes to sleep for good, outside CUDA, as a trainer does that
 * waits for something else while its calls are pending.
 *
 * The first GPU of a node also gets a heartbeat: a thread that records one event, and asks about
 * it, over and over, whether or not there is work.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DRIVER __attribute__((weak))
int cuEventCreate(void **event, unsigned flags) DRIVER;
int cuEventRecord(void *event, void *stream) DRIVER;
int cuEventQuery(void *event) DRIVER;
int cuStreamCreate(void **stream, unsigned flags) DRIVER;

static bool is_first_gpu;

static void *beat(void *stream)
{
	void *event;

	cuEventCreate(&event, 0);
	for (;;) {
		cuEventRecord(event, stream);
		cuEventQuery(event);
		usleep(20000);
	}
	return NULL;
}

int cudaSetDevice(int device)
{
	is_first_gpu = !device;
	return 0;
}

int cudaStreamCreateWithFlags(void **stream, unsigned flags)
{
	pthread_t thread;
	void *spare;

	if (is_first_gpu && !cuStreamCreate(&spare, flags))
		pthread_create(&thread, NULL, beat, spare);
	is_first_gpu = false;
	return cuStreamCreate(stream, flags);
}

__attribute__((noinline)) static int await(void *event)
{
	bool polls = !strcmp(getenv("AWAIT") ?: "", "poll");

	while (!polls || cuEventQuery(event))
		usleep(2000);
	return 0;
}

/* The compiler makes this a jump, so no stack has a frame with CUDA's name. */
int cudaEventSynchronize(void *event)
{
	return await(event);
}
