/* Turns each rank's list of slow collectives into each collective's list of ranks. */
#pragma once
#include "model/timing.h"

/* A single sample proves no wait, however much time it stands for. */
enum { MIN_PROVEN_US = 6000 };

/* One rank's way through one. */
struct passage {
	uint32_t rank; /* in the group */
	uint32_t outside_us, inside_us, untold_us, suspect_us, elsewhere_us;
	bool proven;
};

/* The passages of all ranks, by collective. A large job has tens of millions, so each is a number.
 */
struct passage_order {
	struct slow_collectives *of_rank;
	uint32_t *refs; /* a rank, and then the place among its slow collectives */
	size_t len;
	uint64_t least_index;
	struct passage *gathered; /* room for those of one collective */
};

struct passed_collective {
	uint64_t index;
	size_t first, count; /* in the order */
	uint32_t longest_us;
};

struct passage_order passages_order(const struct rank_timing *const *ranks, size_t count);
/* Puts up to `most` passages of the collective that starts at `first` into `gathered`. */
struct passed_collective passages_gather(const struct passage_order *order, size_t first,
					 size_t most);
void passages_free(struct passage_order *order);
