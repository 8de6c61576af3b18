/* Planted durations, for the stand-ins and their drivers. */
#pragma once
#include <stdint.h>
#include <time.h>

static inline uint64_t clock_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static inline void spin(uint64_t duration_ns)
{
	for (uint64_t end = clock_ns() + duration_ns; duration_ns && clock_ns() < end;)
		;
}
