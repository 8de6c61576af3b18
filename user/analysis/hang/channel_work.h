/*
 * A work is what one thread block works on: the ends of one channel in the operation now due. A
 * collective's work spans a node, since the hops between its GPUs do not show.
 */
#pragma once
#include "analysis/hang/links.h"

struct channel_work {
	struct end **ends;
	size_t count;
	bool begun;	     /* some GPU has done part of it */
	bool send_not_begun; /* a send that needs no input has not seen its first step */
};

/*
 * If the work has all that it needs to go on, returns the end that shows it best. If not, NULL:
 * it waits for those of its ends for which work_waits_on() holds.
 */
const struct end *work_unblocked_end(struct channel_work *work);
bool work_waits_on(const struct channel_work *work, const struct end *end);
