/* Whether the ranks of a communicator pass the same count and type at each sequence number. */
#pragma once
#include "base/hashmap.h"
#include "model/nccl.h"
#include "model/reading.h"

/* The calls that this node's ranks have lately made. All zeros is an empty one. */
struct call_log {
	struct hashmap comms;	     /* the open ones, by hash */
	VEC(struct comm_log *) logs; /* those, and what is kept of the closed ones */
};

/* One call of a collective that NCCL numbers. */
struct call {
	struct rank_id who;
	uint8_t function, type; /* ncclFunc_t, ncclDataType_t */
	uint64_t count;
	uint64_t launched; /* NCCL's count for this collective, before the call */
	bool graphed;	   /* a CUDA graph has captured the communicator */
};

/* Each rank's calls must come in order; gaps are harmless. False if there is no room for it. */
bool call_log_add(struct call_log *log, const struct call *call);
/* NCCL's counts of a rank's launches, which settle the numbers of its latest calls. */
void call_log_settle(struct call_log *log, const struct rank_id *who,
		     const uint64_t launched[FUNC_COLLECTIVE_COUNT]);
/*
 * The rank has destroyed the communicator. `all_seen` says that none of its calls was missed, so
 * that the last ones can be numbered too. Once all have left, only the results are kept.
 */
void call_log_leave(struct call_log *log, const struct rank_id *who, bool all_seen, uint64_t now);
/* Drops the results of the communicators that were left before this time. */
void call_log_expire(struct call_log *log, uint64_t before_ns);
/* Adds the mismatches and the samples of calls to a reading. */
void call_log_read(const struct call_log *log, struct reading *reading);
void call_log_free(struct call_log *log);
