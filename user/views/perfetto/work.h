/* The calls and the network operations of one thread, as events with their details. */
#pragma once
#include "views/perfetto/packets.h"
#include "views/perfetto/sequence.h"

enum { MAX_COMM_NAME = 64 };

/* The tracks of one proxy's operations: one name for each peer and direction. */
struct op_tracks {
	uint64_t parent;
	/* Of the proxy, once a reading has told: 0, "" and NOT_KNOWN until then. */
	uint64_t comm;
	char comm_name[MAX_COMM_NAME + 1];
	int rank;
	struct hashmap lanes_of_link;
	uint64_t count; /* of the tracks that have been declared */
};

/* Unless `trusted`, whatever was read through NCCL's layout is left out, as in the summary. */
void put_call(struct packets *packets, const struct sequenced_call *call, bool trusted);
void put_operation(struct packets *packets, struct op_tracks *op_tracks,
		   const struct timeline_work *op, uint64_t sequence, bool trusted);

/* Says whose they are. A merged track cannot be renamed, so a new name starts new tracks. */
void op_tracks_name(struct op_tracks *op_tracks, const struct rank_id *proxy);
void op_tracks_free(struct op_tracks *op_tracks);
