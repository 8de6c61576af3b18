/*
 * Who is late. All ranks leave a collective at about the same moment, so the one that spent the
 * least time inside it was the last to arrive. That needs no common clock, and holds however far
 * the CPUs run ahead of the GPUs.
 */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* One collective that took long enough to be sampled twice, as one rank went through it. */
struct episode {
	uint64_t index;			/* in the communicator's order, the same on every rank */
	uint32_t outside_us, inside_us; /* before the rank joined it, and from then to its end */
	uint32_t proven_us;		/* from the first sample inside it to the last */
	uint64_t began_ns;		/* on the rank's own count of sampled time */
};

enum { MAX_EPISODES = 128 };

/* The latest episodes of one ROW_RANK, oldest first. */
struct history {
	uint64_t row;
	uint64_t sampled_ns; /* that count, now */
	size_t count;
	struct episode episodes[MAX_EPISODES];
};

void history_add(struct history *history, const struct episode *episode);

/* One rank of one communicator over some stretch of time. */
struct pace {
	const char *host;
	pid_t pid;
	int rank, gpu;
	uint64_t comm;
	int comm_size, comm_nodes;
	bool sends;
	uint64_t samples, launched;
	uint64_t sampled_ns, inside_ns, inside_not_ring_ns, elsewhere_ns;
	const struct episode *episodes; /* by index */
	size_t episode_count;
	uint64_t episodes_ns; /* the last part of sampled_ns, from which they all are kept */
};
