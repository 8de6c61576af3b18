/* What ranks passed to their calls: the evidence for mismatches. */
#pragma once
#include "model/rank.h"

/* What some ranks passed to one call. */
struct variant {
	uint64_t count;
	uint8_t type;
	uint32_t ranks;	      /* how many */
	struct rank_id first; /* of them */
};

/* The first call of a collective on which ranks disagreed. */
struct mismatch {
	uint64_t comm;
	uint8_t function;  /* ncclFunc_t */
	uint64_t sequence; /* NCCL's own number for the call, from 0 */
	struct variant variants[2];
	uint64_t calls; /* how many were seen to disagree in all */
};

/* Consecutive calls with the same arguments. */
struct call_stretch {
	uint64_t first, length, count;
	uint8_t type;
	uint32_t priority; /* the least hash of its sequence numbers */
};

enum { MAX_CALL_STRETCHES = 33 };

/*
 * Some of one rank's calls of one collective, for comparing across hosts. Past the limit, the
 * stretches with the lowest priority are kept, so that every host keeps the same calls.
 */
struct call_sample {
	struct rank_id who;
	uint8_t function;
	VEC(struct call_stretch) stretches; /* in order; the last may still grow */
};
