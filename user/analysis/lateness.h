/* Who is late in one communicator, taken by itself. stragglers.c joins the communicators. */
#pragma once
#include "model/timing.h"

/* For one rank to be named, it must be late for this many collectives. */
enum { MIN_LATE = 4 };
/* And the others must lose this share of the time. */
#define MIN_LOSS 0.05

/* What is held against a rank, or against any. */
struct late_tally {
	uint64_t times; /* 0 if only the sum of the delays was seen */
	double ns;
	double longest_ns, squares; /* of the single delays */
	double shared_ns;	    /* the part in which it was only one of its node's suspects */
	bool is_culprit;
};

static inline bool late_tally_is_shared(const struct late_tally *tally)
{
	return tally->shared_ns > tally->ns / 2;
}

struct lateness {
	const struct rank_timing *const *ranks;
	size_t count;
	struct late_tally *blames; /* one for each of them */
	struct late_tally all;	   /* over the collectives for which anyone was late */
	uint64_t collectives;	   /* that were judged */
	double time_ns;		   /* which they took */
	bool has_culprits;
	bool rotating; /* no one of those is at fault */
	bool by_calls;
	bool is_pause; /* these are the few long delays, which are kept out of the others' tally */
};

/* The chronic lateness, and the pauses. */
struct late_verdicts {
	struct lateness chronic, pauses;
};

/* Each takes two or more ranks, in the order of their hosts. The caller frees both `blames`. */
/* From when the GPUs join the collectives. The ranks must be observable. */
struct late_verdicts lateness_of_gpus(const struct rank_timing *const *ranks, size_t count);
/* From the times at which no rank made a call. */
struct late_verdicts lateness_of_calls(const struct rank_timing *const *ranks, size_t count);
