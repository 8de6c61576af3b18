/* How long a rank spends inside and outside collectives: the evidence for stragglers. */
#pragma once
#include "model/rank.h"

/* Where a sample shows a rank's GPU to be, with respect to the collective that its node is at. */
enum arrival {
	ARRIVAL_UNTOLD,
	ARRIVAL_ABSENT,	   /* it has surely not joined */
	ARRIVAL_SUSPECT,   /* it is one of several on its node, of which some have not */
	ARRIVAL_INSIDE,	   /* it has surely joined */
	ARRIVAL_ELSEWHERE, /* it may be waiting in some other call */
};

/* One collective that took long enough to be sampled twice, as one rank went through it. */
struct slow_collective {
	uint64_t index;			/* in the communicator's order, the same on every rank */
	uint32_t outside_us, inside_us; /* before the rank joined it, and from then to its end */
	uint32_t proven_us;		/* from the first sample inside it to the last */
	uint32_t untold_us, suspect_us; /* since it was last seen to be outside */
	uint32_t elsewhere_us;
	uint64_t began_ns; /* on the rank's own count of sampled time */
};

#define LEAST_STALL_NS (500 * NS_PER_MS)

enum { MAX_SLOW_COLLECTIVES = 128 };
/* A rank with fewer samples has no sampled figure worth comparing. */
enum { MIN_SAMPLES = 20 };

typedef VEC(struct slow_collective) slow_collective_list;

/*
 * Those of one timing, by index. A large job's trace has hundreds of millions, in whole
 * milliseconds. So where they fit, they are kept in 16 bits a number.
 */
struct slow_collectives {
	union {
		struct slow_collective *wide;
		uint16_t *narrow; /* a row of `columns` for each */
	};
	uint64_t first_index; /* from which the narrow ones count */
	uint32_t len;
	uint8_t columns; /* 0 if they are wide */
};

enum {
	SLOW_INDEX,
	SLOW_OUTSIDE,
	SLOW_INSIDE,
	SLOW_PROVEN,
	SLOW_SURE_COLUMNS,
	SLOW_UNTOLD = SLOW_SURE_COLUMNS,
	SLOW_SUSPECT,
	SLOW_ELSEWHERE,
	SLOW_COLUMNS
};

/*
 * From stored numbers: a row of SLOW_SURE_COLUMNS for each, whose index counts from the one before,
 * and a row of the other columns in `doubts`, unless that is NULL.
 */
struct slow_collectives slow_from_stored(const uint64_t *sure, const uint64_t *doubts,
					 size_t count);

static ALWAYS_INLINE struct slow_collective slow_at(const struct slow_collectives *all,
						    size_t place)
{
	if (!all->columns)
		return all->wide[place];

	const uint16_t *row = all->narrow + place * all->columns;
	bool has_doubts = all->columns == SLOW_COLUMNS;
	return (struct slow_collective){ all->first_index + row[SLOW_INDEX],
					 .outside_us = 1000 * row[SLOW_OUTSIDE],
					 .inside_us = 1000 * row[SLOW_INSIDE],
					 .proven_us = 1000 * row[SLOW_PROVEN],
					 .untold_us = has_doubts ? 1000 * row[SLOW_UNTOLD] : 0,
					 .suspect_us = has_doubts ? 1000 * row[SLOW_SUSPECT] : 0,
					 .elsewhere_us =
						 has_doubts ? 1000 * row[SLOW_ELSEWHERE] : 0 };
}

/* The latest slow collectives of one rank's row, oldest first. */
struct slow_history {
	uint64_t row;
	uint64_t sampled_ns; /* the rank's count of sampled time, now */
	slow_collective_list collectives;
};

/* One rank of one communicator over some stretch of time. Its totals are as in enum total. */
struct rank_timing {
	struct rank_id who;
	uint64_t row, parent; /* the ids of its row, if it has one, and of its library's */
	int comm_size, comm_nodes;
	/*
	 * NCCL's number for its node. Release 0.1.0 stored none, which gives NOT_KNOWN. That
	 * release also took a tree's rank to be outside for as long as it waited for its children.
	 */
	int node;
	uint32_t comm_order;
	bool observable;   /* its arrivals can be told */
	bool numbers_rank; /* its communicator gives its GPU's number in the job */
	uint64_t samples, launched, uncounted;
	uint64_t sampled_ns, inside_ns, inside_not_ring_ns, elsewhere_ns, untold_ns, suspect_ns;
	uint64_t late_calls, called_late_ns, behind_ns;
	uint64_t stall_ns, stall_inside_ns, stall_absent_ns;
	uint64_t unlaunched_ns, queued_ns;
	/* Bytes of its calls, and what those put on the bus by nccl-tests' factors; or 0. */
	uint64_t payload, bus_bytes;
	struct slow_collectives slow; /* which it owns */
	uint64_t slow_ns;	/* the last part of sampled_ns, from which they all are kept */
	uint64_t slow_until_ns; /* the end of that part, on the count that began_ns is on */
};

typedef VEC(struct rank_timing) timing_list;
typedef VEC(const struct rank_timing *) timing_refs;

/* By communicator and rank. Equal ones keep their order. */
void timings_sort(timing_refs *timings);

static inline struct comm_key timing_comm_key(const struct rank_timing *timing)
{
	return (struct comm_key){ timing->comm_size, timing->comm_order, timing->who.comm };
}

static inline uint64_t timing_collectives(const struct rank_timing *timing)
{
	return timing->launched + timing->uncounted;
}

/* Whether it stood still once for so long that this would swamp any average. */
static inline bool timing_has_stall(const struct rank_timing *timing)
{
	return timing->stall_ns >= LEAST_STALL_NS && timing->stall_ns <= timing->sampled_ns &&
	       timing->stall_ns / 4 >= (timing->sampled_ns - timing->stall_ns) /
					       MAX(timing_collectives(timing), 2) &&
	       timing->stall_ns >= timing->sampled_ns / 50;
}

/* Its totals as they would be without that standstill, if it had one. */
struct rank_timing timing_without_stall(const struct rank_timing *timing);

/* The same without a copy, unless it had one; that is then made in `room`. */
static inline const struct rank_timing *timing_rest(const struct rank_timing *timing,
						    struct rank_timing *room)
{
	if (!timing_has_stall(timing))
		return timing;
	*room = timing_without_stall(timing);
	return room;
}

static inline bool timing_is_observable(const struct rank_timing *timing)
{
	return timing->observable && timing->samples >= MIN_SAMPLES && timing->sampled_ns;
}

/* Whether its share of the time inside collectives means much. */
static inline bool timing_is_told(const struct rank_timing *timing)
{
	return timing_is_observable(timing) && timing->untold_ns <= timing->sampled_ns / 2;
}
