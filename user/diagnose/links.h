/*
 * What the two ends of a connection say together. Both count the connection's steps from its
 * start, so base plus a counter compares across hosts, whatever their clocks say.
 */
#pragma once
#include "diagnose/cluster.h"

/* What an end asks of its GPU. */
enum demand {
	DEMAND_NONE,	/* finished */
	DEMAND_STARVED, /* a receive with nothing for the GPU to take */
	DEMAND_FED,	/* a receive whose data the GPU leaves lying */
	DEMAND_OPEN,	/* a send with room that the GPU does not fill */
	DEMAND_FULL,	/* a send with no room */
	DEMAND_FLUSHED, /* a send that has all its data and has yet to get it across */
};

/* Sets `mismatched` and `stalled` on the communicator's ends. */
void links_judge(struct communicator *comm);

enum demand end_demand(const struct end *end);
/* Steps of a receive that have surely arrived. */
uint64_t end_delivered(const struct end *end);
/* Whether the GPU has done any of this operation. */
bool end_begun(const struct end *end);
/* Whether the far end has yet to be given the operation that this one works on. */
bool end_is_ahead(const struct end *end);
/* Whether `proxied` and operation numbers of the two members count the same collectives. */
bool counts_align(const struct member *a, const struct member *b);

static inline uint64_t end_limit(const struct end *end)
{
	return end->op.base + end->op.steps;
}
