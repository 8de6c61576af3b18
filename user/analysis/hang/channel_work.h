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
	/* Set by work_unblocked_end(): */
	bool begun; /* some GPU has reached it */
	/* If it is unblocked: it may only lack the first part from some GPU, which has not started.
	 */
	bool at_start;
	/* If it is unblocked: no send whose slot could not be read would explain that. */
	bool stall_is_seen;
};

/*
 * The work is unblocked if it has all that it needs to go on, so that only a GPU can be holding it
 * up. Then this returns the end that shows that best. Otherwise it returns NULL, and the work waits
 * for the peers of the ends for which work_waits_on() holds.
 */
const struct end *work_unblocked_end(struct channel_work *work);
bool work_waits_on(const struct channel_work *work, const struct end *end);
/* For an unblocked ring: marks which GPUs of the node have begun, and the first that has not. */
void work_trace_ring(const struct channel_work *work);
