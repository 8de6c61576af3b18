/* One communicator's ranks while their lateness is judged. lateness.c draws the conclusions. */
#pragma once
#include "analysis/lateness.h"

enum {
	/* A pause is rare: at most so many, in at most one collective of so many. */
	MAX_PAUSES = MIN_LATE - 1,
	PAUSE_RARITY = 8,
	PAUSE_TIMES_OTHERS = 4, /* and this much longer than any other delay */
};

#define MIN_PAUSE_NS 250e6

/* A rank that is late for one collective, or steadily. */
struct delay {
	size_t rank;
	double ns;
	bool is_shared;
};

struct late_group {
	struct lateness result, pauses;
	bool hides_children; /* it has trees, as release 0.1.0 saw them: see rank_timing's `node` */
	/* Each has room for every rank. */
	double *scratch;
	struct delay *delays;
	struct late_tally
		*slight; /* by how much it was inside less than the median rank, however little */
	uint64_t stall_index; /* of the one collective that is left out as a stall, or UINT64_MAX */
};

/* Of `total` values, of which those not given are 0. The upper one, so of two the waiter's. */
double padded_median(double *values, size_t count, size_t total);
/* `times` is 1 for one delay, and 0 for a sum of them. */
void late_tally_add(struct late_tally *tally, uint64_t times, double ns);
/* A rank that may have waited for its children is named only if no other host could be at fault. */
bool late_group_may_blame(const struct late_group *group, size_t count);
/* Holds the first `count` delays against their ranks. */
void late_group_blame(struct late_group *group, struct lateness *verdict, size_t count,
		      uint64_t times);
/* Tallies who was late for each of the slow collectives that the ranks have kept. */
void late_group_judge_collectives(struct late_group *group);
