/* What a fleet's records come to. Pure: the printers only render it. It points into the fleet. */
#pragma once
#include "input/input.h"
#include "model/figures.h"
#include "report/fleet.h"

/* A figure that ranks are compared by. */
struct spread {
	const char *name;
	const char *unit; /* "%" or "/sec" */
	size_t ranks;	  /* that have it */
	double min, median, max;
};

enum { SPREAD_COUNT = 6 };

/* A rank far from the others of its largest communicator. */
struct outlier {
	struct culprit who;
	const struct job *job;
	uint64_t comm;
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
	int size, missing;
	VEC(struct rank_range) ranges;
};

/* Notes that differ only in their figures. */
struct shared_note {
	const struct note_part *first;
	size_t hosts;
};

typedef VEC(const char *) name_list;

struct report {
	/* The sums, as a few rows, with the runs' mean length and the notes on the merge itself. */
	struct reading reading;
	size_t hosts, processes, ranks, comms;
	name_list jobs;

	struct spread spreads[SPREAD_COUNT];
	VEC(struct outlier) outliers;  /* the farthest first */
	finding_list findings;	       /* faults first, then by their cost */
	VEC(struct shared_note) notes; /* of the nodes, the most common first */

	VEC(struct gap) gaps; /* the largest communicator first */
	name_list incomplete; /* hosts of which only some records came */
};

/*
 * Takes a fleet after fleet_choose(), and drops from the input's failed hosts those that were only
 * late to load NCCL. Returns 0, or -EOVERFLOW if a sum does not fit.
 */
int report_make(struct report *report, const struct fleet *fleet, struct input *input);
void report_free(struct report *report);

/* Its parts. */
void report_add_spread(struct report *report, const struct fleet *fleet);
void report_add_findings(struct report *report, const struct fleet *fleet, pace_list *paces);
void report_add_missing(struct report *report, const struct fleet *fleet, pace_list *paces,
			struct input *input);
void report_add_notes(struct report *report, const struct fleet *fleet);

void report_print_text(FILE *stream, const struct report *report, const struct input *input,
		       const struct selection *selection);
void report_print_json(FILE *stream, const struct report *report, const struct input *input,
		       const struct selection *selection);

/* Sorts the names as people number hosts, and drops repeats. */
void names_sort(name_list *names);
bool names_have(const name_list *sorted, const char *name);
