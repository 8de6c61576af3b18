/* The numbers that the BPF programs and the model share. It includes nothing, so both can use it.
 */
#pragma once

/*
 * Durations fall in 8 buckets a doubling, from 2^8 ns; sizes in one a doubling, where bucket i
 * holds those up to 2^i bytes. The last bucket takes the rest.
 */
enum { BUCKETS = 240, DURATION_SHIFT = 8, DURATION_STEPS = 8, SIZE_BUCKETS = 48 };

/* In a byte that holds one of NCCL's numbers: one that we lack, and the algorithm of a send. */
enum { UNKNOWN_NUMBER = 255, ALGORITHM_SEND_RECV = 254 };

/*
 * The public calls that move data: X(id, name, arguments count, type and comm numbered from 0,
 * whether the payload is the count times the ranks). An argument of -1 does not exist. The
 * "...Config" forms of 2.32 take the same leading arguments and count under the same id.
 */
#define COLLECTIVES(X)                                                                          \
	X(BROADCAST, "Broadcast", 2, 3, 5, 0)                                                   \
	X(BCAST, "Broadcast", 1, 2, 4, 0) /* ncclBcast, only where it bypasses ncclBroadcast */ \
	X(REDUCE, "Reduce", 2, 3, 6, 0)                                                         \
	X(ALL_GATHER, "AllGather", 2, 3, 4, 1)                                                  \
	X(REDUCE_SCATTER, "ReduceScatter", 2, 3, 5, 1)                                          \
	X(ALL_REDUCE, "AllReduce", 2, 3, 5, 0)                                                  \
	X(SEND, "Send", 1, 2, 4, 0)                                                             \
	X(RECV, "Recv", 1, 2, 4, 0)                                                             \
	X(ALL_TO_ALL, "AlltoAll", 2, 3, 4, 1)                                                   \
	X(SCATTER, "Scatter", 2, 3, 5, 1)                                                       \
	X(GATHER, "Gather", 2, 3, 5, 1)                                                         \
	X(ALL_TO_ALL_V, "AlltoAllv", -1, 6, 7, 0)	    /* RCCL */                          \
	X(ALL_REDUCE_BIAS, "AllReduceWithBias", 2, 3, 5, 0) /* RCCL */

enum collective {
#define X(id, ...) COLLECTIVE_##id,
	COLLECTIVES(X)
#undef X
		COLLECTIVE_COUNT
};

/* Whether NCCL carries the call out as sends and receives. */
static inline int collective_is_exchange(unsigned collective)
{
	return collective >= COLLECTIVE_SEND && collective <= COLLECTIVE_ALL_TO_ALL_V;
}
