/* The names by which CUDA, HIP and NCCL are known in stacks and symbol tables. */
#pragma once
#include "model/cpu_state.h"
#include <stdbool.h>

enum call_kind {
	CALL_NONE, /* it is not probed */
	CALL_WORK, /* launches work, or may wait for the GPU */
	CALL_WAIT, /* does nothing but wait for the GPU */
	CALL_GRAPH_LAUNCH,
	/* These ask whether work has finished, as a watchdog does in a hung job too. */
	CALL_EVENT_POLL,
	CALL_STREAM_POLL,
	CALL_EVENT_RECORD, /* gives an event other work to stand for */
	CALL_KIND_COUNT
};

/* Versions and variants count too, such as cuLaunchKernel_ptsz and cuMemcpyDtoH_v2_ptds. */
enum call_kind call_kind_of(const char *function);
