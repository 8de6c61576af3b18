#include "model/worked_out.h"

#define GIVEN(type, unit) &(type), UNIT_##unit, SOURCE_SAMPLES, .formula = FORMULA_GIVEN

static const struct counter step_counters[] = {
	[STEP_TIME] = { "step.time", GIVEN(step_figures, NS), .usual = true,
			.meaning =
				"the median training step, from the pattern of the job's calls" },
	[STEP_COMPUTE] = { "step.compute", GIVEN(step_figures, NS), .usual = true,
			   .meaning = "its part outside the collectives that cross the network" },
	[STEP_WAIT] = { "step.wait", GIVEN(step_figures, NS), .usual = true,
			.meaning = "its part inside them, waiting for the last rank" },
	[STEP_TRANSFER] = { "step.transfer", GIVEN(step_figures, NS), .usual = true,
			    .meaning = "its part inside them, after the last rank has arrived" },
	[STEP_COUNT] = { "step.count", GIVEN(step_figures, COUNT), .detail = true,
			 .meaning = "training steps that were timed" },
	[STEP_SPREAD] = { "step.spread", GIVEN(step_figures, NS), .detail = true,
			  .meaning = "the range in which the middle half of them lie" },
	[STEP_MAX] = { "step.max", GIVEN(step_figures, NS), .detail = true,
		       .meaning = "the longest of them" },
	{ 0 },
};

static const struct counter bus_counters[] = {
	[BUS_BANDWIDTH] = { "coll.busbw", GIVEN(bus_figures, BYTES_PER_SECOND), .usual = true,
			    .meaning =
				    "bus bandwidth as nccl-tests has it, once all ranks are in" },
	{ 0 },
};

static const struct counter link_counters[] = {
	[LINK_RATE] = { "link.rate", GIVEN(link_figures, BYTES_PER_SECOND), .usual = true,
			.meaning =
				"a link's rate while it is busy; in a total, the median link's" },
	{ 0 },
};

const struct row_type step_figures = {
	.subject = SUBJECT_RANK,
	.counters = step_counters,
	.if_absent = "no collective was seen",
	.is_given = true,
};

const struct row_type bus_figures = {
	.subject = SUBJECT_RANK,
	.counters = bus_counters,
	.if_absent = "no collective was timed",
	.is_given = true,
};

const struct row_type link_figures = {
	.subject = SUBJECT_RANK,
	.tags = { { "peer", .form = TAG_NUMBER } },
	.counters = link_counters,
	.if_absent = "no link was timed",
	.is_given = true,
};
