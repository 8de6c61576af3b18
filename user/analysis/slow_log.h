/* Follows one rank through the collectives, sample by sample, and keeps those that were slow. */
#pragma once
#include "model/timing.h"

/* The collective that the rank is at. All zeros is a log that has seen nothing. */
struct slow_log {
	struct slow_collective current;
	uint32_t samples;
	bool is_numbered;  /* else `current` is whichever collective came before the first number */
	bool has_gap;	   /* it has not been sampled from its start */
	enum arrival last; /* in the sample before */
	uint64_t entered_ns;
};

/* The samples that follow are of this collective. */
void slow_log_turn(struct slow_log *log, struct slow_history *history, uint64_t number);
/* A sample at `time_ns`, which stands for `weight_ns`. */
void slow_log_add(struct slow_log *log, enum arrival arrival, uint64_t time_ns, uint64_t weight_ns);
