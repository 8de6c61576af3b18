/*
 * What a process's polls say of its GPU. A probe at a function's entry never sees the answer. But
 * a program stops asking about an event once it has completed, so one that is asked about again
 * and again has not.
 */
#pragma once
#include "backends/cuda/place.h"
#include "bpf/launches.h"

struct poll_series {
	struct polled what;
	struct poll_times times;
};

/* All polls while the probes were in. All zeros means that they were not read. */
struct poll_log {
	uint64_t start_ns, end_ns;
	VEC(struct poll_series) series;
	bool lost; /* there may have been others */
};

/*
 * Sets `work` and `main_thread_polls`, for a process that is quiet and has its place set. Gives a
 * note if there are polls, and they leave the work unknown.
 */
struct note poll_log_conclude(const struct poll_log *log, const struct place_log *places,
			      struct cpu_state *cpu);
