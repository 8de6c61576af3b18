/* The entries of a Flight Recorder, which is a ring of the latest calls of all groups. */
#pragma once
#include "backends/torch/sites.h"
#include "model/torch_state.h"

/* A place in one ring. It moves from the newest entry to older ones. */
struct entry_cursor {
	struct remote *remote;
	struct object recorder;
	uint64_t length, index, left;
	int64_t wall_ahead_ns; /* of our CLOCK_MONOTONIC */

	/* The entry that it is at. */
	struct object entry;
	uint64_t id, group_id, collectives, p2ps;
	uint64_t made_ns; /* by our CLOCK_MONOTONIC */
	bool p2p, retired;
};

enum ring_state { RING_EMPTY, RING_READABLE, RING_UNREADABLE };

/* Puts the cursor at the newest entry. A recorder that is off is empty. */
enum ring_state entry_newest(struct entry_cursor *cursor, struct remote *remote, uint64_t recorder);
/* False after the oldest, or at one that a later call has taken the place of. */
bool entry_previous(struct entry_cursor *cursor);

/* PyTorch's name of its group, and its own, such as "nccl:all_reduce". Both take TEXT_SIZE. */
bool entry_names(struct entry_cursor *cursor, char *group, char *name);
/*
 * Replaces a call's name, direction, shape and site with the entry's. False, and the call is as it
 * was, if the entry changed meanwhile.
 */
bool entry_describe(struct entry_cursor *cursor, struct site_reader *sites, int group_size,
		    struct torch_work *work);
