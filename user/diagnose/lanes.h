/*
 * A lane is what one thread block works on: the ends of one channel in the operation now due. A
 * collective's lane spans a node, since the hops between its GPUs do not show.
 */
#pragma once
#include "diagnose/links.h"

struct lane {
	struct end **ends;
	size_t count;
	bool begun;	/* some GPU has done part of it */
	bool untouched; /* a send that needs no input has not seen its first step */
};

/*
 * If the lane has all that it needs to go on, returns the end that shows it best. If not, NULL:
 * it waits for those of its ends for which lane_waits_on() holds.
 */
const struct end *lane_owed(struct lane *lane);
bool lane_waits_on(const struct lane *lane, const struct end *end);
