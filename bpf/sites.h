/* What a probe site means. The planner assigns these; the BPF programs act on them. */
#pragma once
#include "model/probed.h"

enum site_role {
	SITE_NONE,
	SITE_EDGE,	   /* a thread changes state; the detail is an enum edge */
	SITE_THREAD_START, /* entry of ncclProxyProgress(proxyState) */
	SITE_OP_POSTED,	   /* ncclProxyOpToArgs(op, args, sub) is about to run */
	SITE_OP_DONE,	   /* a call of ncclProfilerStopProxyOpEvent(sub, args) */
	SITE_COLLECTIVE,   /* entry of a public call; the detail is an enum collective */
	SITE_API,	   /* at the entry or an exit of a function whose calls are timed */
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
