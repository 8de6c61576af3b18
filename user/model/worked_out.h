/* Figures that the analysis works out from many ranks at once, such as the step of a job. */
#pragma once
#include "model/row_type.h"

/* Their counters have FORMULA_GIVEN, and no reading has rows of these types. */
extern const struct row_type step_figures, bus_figures, link_figures;

/* Places in their counters. */
enum { STEP_TIME, STEP_COMPUTE, STEP_WAIT, STEP_TRANSFER, STEP_COUNT, STEP_SPREAD, STEP_MAX };
enum { BUS_BANDWIDTH };
enum { LINK_RATE };

struct given_figure {
	const struct counter *counter;
	struct rank_id who; /* with a pid, it is shown only with --per-thread */
	struct job job;
	int peer; /* or NO_TAG */
	uint64_t value;
	const char *reason; /* why it has none, or NULL; not owned */
	char *remark;	    /* for people; or NULL */
};
