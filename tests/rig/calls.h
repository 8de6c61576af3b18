/* The NCCL calls that a rank can make, each with new input and a check of its result. */
#pragma once
#include "common/data.h"
#include "comms.h"

enum op {
	ALL_REDUCE,
	ALL_GATHER,
	REDUCE_SCATTER,
	BROADCAST,
	BCAST,
	REDUCE,
	SEND_RECV,
	PIPELINE,
	ALL_TO_ALL,
	GATHER,
	SCATTER,
	ALL_REDUCE_CONFIG,
	ALL_GATHER_V, /* a group of Broadcasts, of a different size from each rank */
	ALL_TO_ALL_V, /* a group of Sends and Recvs, half of them 16 times as large as the rest */
	SEND_FIRST,   /* a Send to the next rank and then a Recv, with no group */
	RECV_FIRST,
	OPS
};

extern const char *const op_names[OPS + 1];

struct call {
	struct comm *comm;
	enum op op;
	enum type type;
	size_t count;
	int root;
};

/* Queues the input, the call and the check on the communicator's stream. */
void call_issue(const struct call *call);
