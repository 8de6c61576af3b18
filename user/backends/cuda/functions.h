/* The names by which CUDA, HIP and NCCL are known in stacks and symbol tables. */
#pragma once
#include "model/cpu_state.h"
#include <stdbool.h>

enum call_kind {
	CALL_NONE, /* it is not probed */
	CALL_WORK, /* launches work, or waits for the GPU */
	CALL_GRAPH_LAUNCH,
	CALL_POLL, /* asks whether work has finished, as a watchdog does in a hung job too */
	CALL_KIND_COUNT
};

/* Versions and variants count too, such as cuLaunchKernel_ptsz and cuMemcpyDtoH_v2_ptds. */
enum call_kind call_kind_of(const char *function);
