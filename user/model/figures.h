/* A reading worked out into the figures that are shown, the same for every output format. */
#pragma once
#include "model/reading.h"
#include "model/selection.h"

/* One counter of one row, or of a sum of rows. */
struct figure {
	const struct counter *counter;
	const struct row *row; /* whose totals and labels it has; a sum has a pid of 0 */
	/* Why there is no value, or NULL. */
	const char *reason;
	bool unsupported; /* it never could be counted here, as against was not */
	uint64_t value, seen;
	bool is_real; /* as a percentage is: then the value is in `real` */
	double real;
	double coverage;
	bool estimated, perturbed;
	const char *remark; /* of a given figure; or NULL */
	uint64_t up_to;	    /* of coll.size: the bucket's largest payload; otherwise 0 */
};

struct figure_options {
	struct selection selection;
	bool per_thread;
	bool brief; /* for people: no details unless named, and communicators are added up */
};

struct figures {
	VEC(struct figure) list; /* totals first */
	VEC(struct row *) sums;
	bool named; /* the counters were, by -e */
};

/* The figures point into the reading. */
void figures_make(struct figures *figures, const struct reading *reading,
		  const struct figure_options *options);
void figures_free(struct figures *figures);

/* One figure of one row; not for FORMULA_SIZES. */
struct figure figure_of(const struct counter *counter, const struct row *row, uint64_t elapsed_ns);

/* The sum of all libraries' rows, with the cost and lifetime of the most affected. */
struct row reading_overhead(const struct reading *reading);
