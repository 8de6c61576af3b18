/* A count that rises as a GPU works, such as its AllReduces in one communicator, and its period. */
#pragma once
#include "model/steps.h"

/* The count rose to this value within `rising_us` before `time_ns`, and stood still until then. */
struct tick {
	uint64_t time_ns;
	uint64_t count;
	uint32_t rising_us;
	uint32_t period_us; /* of the sample that saw it; thinning makes only `rising_us` longer */
};

/* For so many sample periods a count may stand while work goes on, and that is no rest. */
#define STILL_PERIODS 1.3

/* For how long the count was seen to stand before this tick, which must not be the first. */
static inline double still_before(const struct tick *tick)
{
	return (double)(tick->time_ns - tick[-1].time_ns) - (double)tick->rising_us * NS_PER_US;
}

/* The arguments of the call that had this place in the count, as a hash. */
struct call_symbol {
	uint64_t number;
	uint32_t hash;
	bool is_scalar; /* it carries a few numbers, such as a loss, and no tensor */
};

struct stream {
	uint64_t comm;
	unsigned source;     /* an enum stream_source, or one of NCCL's collectives */
	uint64_t sampled_ns; /* when the count was last read */
	VEC(struct tick) ticks;
	VEC(struct call_symbol) symbols; /* by number; windows of the probes leave gaps */
};

/* What the count rises by in a step. */
struct period {
	uint64_t length; /* 0 if none was found */
	/* So many periods make a longer one, that is taken to be no step; or 0. */
	unsigned group;
};

/*
 * Gradients are accumulated over 2, 4 or 8 batches, and the calls repeat at both levels. So do
 * those of a job that logs its loss every 10 steps. Where nothing else tells, the round number
 * does.
 */
static inline bool may_be_accumulation(uint64_t repeats)
{
	return repeats <= 64 && repeats % 5;
}

enum { MAX_LOG_CALLS = 3 }; /* that such a job makes when it logs */

/* The time between samples that this share of them stay within (step_log.c). */
uint64_t stream_sample_period(const struct stream *stream, double share);
/* The shortest period of the calls' arguments (call_period.c). */
struct period period_of_calls(const struct stream *stream);
/*
 * The shortest multiple of `unit` with which the times of standing still repeat (rest_period.c).
 * `has_calls` says that its communicator's calls are seen, so that it replays no graph.
 */
struct period period_of_rests(const struct stream *stream, uint64_t unit, bool has_calls);
