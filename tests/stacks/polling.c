/* Preloaded into a job, it has the main thread ask about its stream whenever that thread sleeps. */
#include <stddef.h>
#include <time.h>
#include <unistd.h>

int cuStreamQuery(void *stream) __attribute__((weak));

int nanosleep(const struct timespec *duration, struct timespec *left)
{
	if (gettid() == getpid() && cuStreamQuery)
		cuStreamQuery(NULL);
	return clock_nanosleep(CLOCK_MONOTONIC, 0, duration, left) ? -1 : 0;
}
