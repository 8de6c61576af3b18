/*
 * A channel's work is what one GPU thread block does: the sends and receives of that channel in the
 * operation that is due. For a collective it covers all the ranks of a node, since the hops between
 * their GPUs cannot be seen.
 */
#pragma once
#include "analysis/hang/links.h"

struct channel_work {
	struct end **ends;
	size_t count;
	bool begun; /* some GPU has done part of it */
	/* A ring's send has not had its first step, although that step needs no remote input. */
	bool send_not_begun;
};

/*
 * The work is unblocked if it has all that it needs to go on, so that only a GPU can be holding it
 * up. Then this returns the end that shows that best. Otherwise it returns NULL, and the work waits
 * for the peers of the ends for which work_waits_on() holds. It also sets the two flags above.
 */
const struct end *work_unblocked_end(struct channel_work *work);
bool work_waits_on(const struct channel_work *work, const struct end *end);
