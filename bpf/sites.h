/* What a probe site means. The planner assigns these; the BPF programs act on them. */
#pragma once

enum site_role {
	SITE_NONE,
	SITE_EDGE,	   /* a thread changes state; the detail is an enum edge */
	SITE_THREAD_START, /* entry of ncclProxyProgress(proxyState) */
	SITE_OP_POSTED,	   /* ncclProxyOpToArgs(op, args, sub) is about to run */
	SITE_OP_DONE,	   /* a call of ncclProfilerStopProxyOpEvent(sub, args) */
	SITE_COLLECTIVE,   /* entry of a public call; the detail is an enum collective */
	SITE_API,	   /* in a function of rocprofiler-sdk; rocm_api.h has the detail */
	SITE_RECORDS,	   /* entry of a profiler's callback that is given counter values */
	SITE_ROLE_COUNT
};

enum edge {
	EDGE_IDLE,
	EDGE_ACTIVE,
	EDGE_SLEEP,
	EDGE_WAKEUP,
	EDGE_APPEND,
	EDGE_APPEND_END,
	EDGE_COUNT
};

/*
 * In place of an edge, as the detail of a call that the compiler made serve several: the edge is
 * then the third argument (32 bits) less FIRST_EDGE_STATE, and anything else is no edge.
 */
enum { EDGE_IN_ARGUMENT = EDGE_COUNT, FIRST_EDGE_STATE = 13 };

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
