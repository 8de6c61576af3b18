/* For `serve`: when a job's proxies stand still, runs the rules of `diagnose` and logs the verdict.
 */
#pragma once
#include "model/reading.h"
#include "proc/discovery/target.h"

struct stall_watch {
	const struct target *target;
	uint64_t after_ns; /* for how long a proxy must have been stuck; 0 for never */

	uint64_t covered_ns; /* stalls that began before this, on the reading's clock, are dealt
				with */
	struct task *task;
};

/* Starts a diagnosis, on a thread of its own, if the reading shows a new stall. */
void stalls_check(struct stall_watch *watch, const struct reading *reading);
