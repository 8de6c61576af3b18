/*
 * Gives a collective the same number on every rank: its place among the communicator's launches.
 *
 * An operation has only its ordinal among the collectives that reached the rank's proxy. From NCCL
 * 2.27, a rank skips those in which it has no network part. So the number is the ordinal plus the
 * skips before it, and those are known only from the instants at which both counts were read.
 */
#pragma once
#include "model/process_state.h"

/* While the count of proxied collectives went from `first` to `last`, so many had been skipped. */
struct skip_mark {
	uint64_t first, last, skipped;
};

/* Of one rank. All zeros is one that has seen nothing. */
struct numbering {
	uint64_t launched, proxied; /* as last read */
	bool may_skip;
	/* Replays of a CUDA graph are proxied but not launched, which hides the skips. */
	uint64_t graphed_until; /* a count of proxied collectives */
	VEC(struct skip_mark) marks;
};

struct number_range {
	uint64_t least, most;
};

void numbering_update(struct numbering *numbering, const struct comm_state *comm);
struct number_range numbering_find(const struct numbering *numbering, uint64_t ordinal);
/* The number of the collective that the rank will launch next. */
uint64_t numbering_next(const struct numbering *numbering);

/* Whether its numbers may differ from those of other ranks. */
static inline bool numbering_is_private(const struct numbering *numbering)
{
	return numbering->proxied < numbering->graphed_until;
}
