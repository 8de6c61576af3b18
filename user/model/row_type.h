/*
 * The descriptor of a kind of row. It gives the row its tags, its counters, its metrics and the
 * name under which it is stored, so no view or record needs to know the kinds one by one.
 */
#pragma once
#include "model/row.h"

enum unit { UNIT_COUNT, UNIT_NS, UNIT_BYTES, UNIT_PERCENT, UNIT_BYTES_PER_SECOND };

enum formula {
	FORMULA_SUM,	  /* of the totals in `of` */
	FORMULA_RATIO,	  /* `of` over `per` */
	FORMULA_RATE,	  /* `of` over the elapsed time */
	FORMULA_QUANTILE, /* of the durations; 1 is the longest */
	FORMULA_SIZES,	  /* a figure for each bucket of sizes */
	FORMULA_CPUS,
	FORMULA_WORST, /* the highest `of` over `per` of any row */
	FORMULA_GIVEN, /* by the analysis: see model/worked_out.h */
	/* Of a row's values. Their figures are real numbers, which may be negative. */
	FORMULA_VALUE_SUM,
	FORMULA_VALUE_MIN,
	FORMULA_VALUE_MAX,
	FORMULA_DERIVED,
};

enum counter_source {
	SOURCE_PROBES,
	SOURCE_SAMPLES, /* of NCCL's memory: estimates that cost no probe */
	SOURCE_SCHEDULER,
	SOURCE_TRACER,
};

/* A name and a formula over the totals of a row. */
struct counter {
	const char *name; /* NULL ends a list */
	const struct row_type *type;
	enum unit unit;
	enum counter_source source;
	unsigned needs; /* features: rows of a library without them do not have it */
	enum formula formula;
	uint64_t of, per; /* sets of totals */
	double quantile;
	bool detail; /* left out of the text unless -e names it */
	bool rare;   /* left out of every format while it is nothing, unless -e names it */
	bool usual;  /* shown in the short text of `report` */
	const char *meaning;
	const char *if_none; /* the reason when `per` is zero */
};

#define RATIO(of_, per_, reason) \
	.formula = FORMULA_RATIO, .of = (of_), .per = (per_), .if_none = (reason)
#define IDLE_RATE RATIO(NOT_ACTIVE, KNOWN_TIME, "no time was spent in a known state")
#define PER_PHASE(of_) RATIO(of_, BIT(PHASES), "no stretch of work began")

enum metric_kind {
	METRIC_COUNTER,	  /* of `total`. A name that ends in _seconds_total is a time */
	METRIC_GAUGE,	  /* of what `gauge` gives, while the subject lives */
	METRIC_HISTOGRAM, /* of the row's histogram, whose sum is `total` */
	METRIC_SUMMARY,	  /* of the row's values, with gauges for the least and the greatest */
};

/* A Prometheus metric, without its prefix "ncclbpf_". */
struct metric {
	const char *name; /* NULL ends a list. A repeat adds series with another `label` */
	enum total total;
	enum metric_kind kind;
	const char *help;
	const char *label; /* such as state="idle" */
	/* What was not seen is absent, not 0: without these features, or while these totals are 0.
	 */
	unsigned needs;
	uint64_t once;
	uint64_t unless;			 /* likewise once any of these is not 0 */
	bool is_lean;				 /* an alert needs it, so `--metrics lean` has it */
	int64_t (*gauge)(const struct row *row); /* NOT_KNOWN leaves it out */
	unsigned least, step, most;		 /* exponents of a histogram's bounds */
};

#define STATE_METRIC(name_, total_, state) name_, TOTAL_##total_, .label = "state=\"" state "\""
#define PROBED(feature) .needs = FEATURE_##feature, .once = (BIT(COVERED) | BIT(COUNT))

/* Metrics that have the same labels. Rows whose labels are then equal are added up. */
struct metric_group {
	const char *name; /* NULL ends a list */
	const struct metric *metrics;
	bool no_comm;	  /* nor rank, which has a meaning only within one */
	unsigned dropped; /* tags that are no labels here, a bit each */
};

enum tag_form {
	TAG_WORD,     /* row->tags has a number, which word() names */
	TAG_NUMBER,   /* row->tags has it */
	TAG_NAME,     /* it is row->name */
	TAG_HARDWARE, /* it is row->hardware, which describes a row and never tells two apart */
};

struct tag_type {
	const char *name; /* NULL ends the list */
	enum tag_form form;
	const char *(*word)(unsigned number); /* of each number below 256 */
	bool detail;			      /* totals add up over it */
};

enum subject { SUBJECT_HOST, SUBJECT_PORT, SUBJECT_PROCESS, SUBJECT_THREAD, SUBJECT_RANK };

struct row_type {
	const char *stored_name; /* the "kind" of its "totals" records; NULL if it has none */
	enum subject subject;
	struct tag_type tags[MAX_TAGS];
	const struct counter *counters;
	const struct metric_group *metrics; /* or NULL */
	const char *if_absent;		    /* why there may be no such row */
	/* Optional: why this row has no figure for the counter, beyond the usual reasons. */
	const char *(*why_missing)(const struct counter *counter, const struct row *row);

	bool has_states; /* it has the time of a thread in each state */
	bool has_values;
	/* It appears with its first count. It stood at zero before, so it has its library's time.
	 */
	bool keyed;
	bool derived;  /* it is worked out anew for each stretch of time */
	bool is_given; /* it has no rows, only figures that the analysis gives */
	bool by_comm;  /* its totals for programs are kept apart by communicator */
	bool by_gpu;   /* it is stored for each GPU of a process, not for each job */
};

/* A library in a process: the coverage, cost and losses of its probes. */
extern const struct row_type library_rows;

/* Those of every backend, each once, and then library_rows. It ends in NULL. */
const struct row_type *const *row_types(void);

#define for_each_row_type(type) \
	for (const struct row_type *const *each_ = row_types(), *(type); ((type) = *each_); each_++)
#define for_each_counter(counter, type) \
	for (const struct counter *(counter) = (type)->counters; (counter)->name; (counter)++)

/* NULL if there is none. */
const struct counter *counter_named(const char *name);
const char *unit_name(enum unit unit);

static inline bool row_has_process(const struct row *row)
{
	return row->type->subject != SUBJECT_HOST && row->type->subject != SUBJECT_PORT;
}

/* A tag with its value, such as op=AllReduce. */
struct tag {
	const char *name;
	char value[ROW_NAME_SIZE];
	bool is_number;
};

/* Spells the tags that the row has, less those in `dropped`. Returns their number. */
size_t row_tags(const struct row *row, unsigned dropped, struct tag tags[MAX_TAGS]);
/* Orders rows of one type by the tags that keep their totals apart. */
int row_compare_tags(const struct row *a, const struct row *b);
/* An empty row with those tags, to add such rows up in. */
struct row row_new_sum(const struct row *like);
