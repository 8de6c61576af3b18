#include "model/timing.h"

struct rank_timing timing_without_stall(const struct rank_timing *timing)
{
	struct rank_timing rest = *timing;

	if (!timing_has_stall(timing))
		return rest;

	uint64_t inside_ns = MIN(MIN(timing->stall_inside_ns, timing->stall_ns), timing->inside_ns);
	rest.sampled_ns = MAX(timing->sampled_ns - timing->stall_ns, 1);
	rest.samples = MAX((double)timing->samples * rest.sampled_ns / timing->sampled_ns, 1);
	rest.inside_ns -= inside_ns;
	/* Doubts that the stall may have added are taken out of what would blame the rank. */
	rest.suspect_ns -= MIN(rest.suspect_ns, timing->stall_ns - inside_ns);
	rest.untold_ns -= MIN(rest.untold_ns, timing->stall_ns - inside_ns);
	if (timing->called_late_ns >= timing->stall_ns / 10 * 9 && timing->late_calls) {
		rest.called_late_ns -= MIN(timing->called_late_ns, timing->stall_ns);
		rest.late_calls--;
	}
	return rest;
}
