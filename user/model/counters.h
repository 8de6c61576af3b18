/* The counters: each a name and a formula over the totals of one kind of row. */
#pragma once
#include "model/reading.h"

enum unit { UNIT_COUNT, UNIT_NS, UNIT_BYTES, UNIT_PERCENT, UNIT_BYTES_PER_SECOND };

enum formula {
	FORMULA_SUM,	  /* of the totals in `of` */
	FORMULA_RATIO,	  /* `of` over `per` */
	FORMULA_RATE,	  /* `of` over the elapsed time */
	FORMULA_QUANTILE, /* of the durations; 1 is the longest */
	FORMULA_SIZES,	  /* a figure for each bucket of sizes */
	FORMULA_CPUS,
	FORMULA_WORST, /* the highest `of` over `per` of any row */
	/* Of a row's measure. Their figures are real numbers, which may be negative. */
	FORMULA_VALUE_SUM,
	FORMULA_VALUE_MIN,
	FORMULA_VALUE_MAX,
	FORMULA_DERIVED,
};

enum source {
	SOURCE_PROBES,
	SOURCE_SAMPLES, /* of NCCL's memory: estimates that cost no probe */
	SOURCE_SCHEDULER,
	SOURCE_TRACER,
};

struct counter {
	const char *name;
	enum row_kind kind;
	enum unit unit;
	enum source source;
	enum site_role needs; /* rows of a library without such sites do not have it */
	enum formula formula;
	uint64_t of, per; /* sets of totals, a bit each */
	double quantile;
	bool detail; /* left out of the text unless -e names it */
	bool rare;   /* left out of every format while it is nothing, unless -e names it */
	const char *meaning;
	const char *if_none; /* the reason when `per` is zero */
};

extern const struct counter counters[];
extern const size_t counter_count;

enum { MAX_COUNTERS = 128 };

struct selection {
	bool named; /* by -e; otherwise all are chosen */
	bool chosen[MAX_COUNTERS];
};

/* Adds a comma-separated list of names and globs, or exits with the nearest name. */
void selection_add(struct selection *selection, const char *patterns);

static inline bool selection_has(const struct selection *selection, const struct counter *counter)
{
	return !selection->named || selection->chosen[counter - counters];
}

/* The sum of a set of a row's totals, with or without what was estimated. */
uint64_t row_sum(const struct row *row, uint64_t set, bool seen_only);

#define BIT(total) (UINT64_C(1) << TOTAL_##total)
#define NOT_ACTIVE (BIT(IDLE) | BIT(SLEEP) | BIT(APPEND))
#define KNOWN_TIME (BIT(ACTIVE) | NOT_ACTIVE)
#define THREAD_TIME (KNOWN_TIME | BIT(UNKNOWN))

const char *unit_name(enum unit unit);
const char *collective_name(unsigned collective);
/* Also knows ALGORITHM_SEND_RECV. */
const char *algorithm_name(unsigned algorithm);
