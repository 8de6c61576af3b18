/* What the traces of many hosts come to. The views only render it. It points into the fleet. */
#pragma once
#include "analysis/performance/performance.h"
#include "model/figures.h"
#include "model/fleet.h"

/* A figure that ranks are compared by. */
struct spread {
	const char *name;
	const char *unit; /* "%" or "/sec" */
	size_t ranks;	  /* that have it */
	double min, median, max;
};

enum { SPREAD_COUNT = 6 };

/* A rank far from the others of the communicator that numbers it in its job. */
struct outlier {
	struct rank_id who;
	const struct job *job;
	const struct spread *spread; /* in which it is farthest */
	double value, median;
	double distance; /* in multiples of the least that counts */
};

struct rank_range {
	int first, last;
};

/* A communicator of which some ranks are not in the input. */
struct gap {
	uint64_t comm;
	const char *group; /* or NULL */
	bool is_global;	   /* it numbers the ranks that are there as their trainer does */
	int size, missing;
	VEC(struct rank_range) ranges;
};

/* The hosts' notes that have one code. */
struct shared_note {
	const struct note *first;
	const char *first_host, *last_host;
	size_t hosts;
	const struct reading *first_reading; /* that has `first` */
};

typedef VEC(const char *) name_list;

struct report {
	/* The sums, as a few rows, with the runs' mean length and the notes on the merge itself. */
	struct reading reading;
	size_t hosts, processes, ranks, comms;
	name_list jobs;
	enum rank_source rank_source; /* the least trusted that numbers a rank */

	struct performance performance;
	struct spread spreads[SPREAD_COUNT];
	VEC(struct outlier) outliers;  /* the farthest first */
	finding_list findings;	       /* faults first, then by their cost */
	VEC(struct shared_note) notes; /* the most common first */

	VEC(struct gap) gaps; /* the largest communicator first */
	name_list incomplete; /* hosts of which only some records came */
};

/*
 * Takes a fleet after fleet_finish(), and takes its runs' findings over. Returns 0, or -EOVERFLOW
 * if a sum does not fit.
 */
int report_make(struct report *report, struct fleet *fleet);
void report_free(struct report *report);

/* Its parts. */
void report_add_spread(struct report *report, const struct fleet *fleet);
void find_fleet_mismatches(const struct fleet *fleet, finding_list *findings);
/* The report has the stragglers so far. Takes the mismatches over. */
void report_add_findings(struct report *report, struct fleet *fleet, finding_list *mismatches);
void report_add_missing(struct report *report, const struct fleet *fleet);
void report_add_notes(struct report *report, const struct fleet *fleet);

/* Sorts the names as people number hosts, and drops repeats. */
void names_sort(name_list *names);
