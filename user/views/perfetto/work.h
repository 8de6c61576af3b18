/* The calls and the network operations of one thread, as events with their details. */
#pragma once
#include "bpf/shared.h"
#include "views/perfetto/packets.h"

/* Slices on one track must nest, so operations that overlap are spread over several. */
struct op_tracks {
	uint64_t parent;
	VEC(uint64_t) busy_until_ns;
};

/* Unless `trusted`, whatever was read through NCCL's layout is left out, as in the summary. */
void put_call(struct packets *packets, uint64_t track, const struct timeline_work *call,
	      bool trusted);
void put_operation(struct packets *packets, struct op_tracks *op_tracks,
		   const struct timeline_work *op, bool trusted);
