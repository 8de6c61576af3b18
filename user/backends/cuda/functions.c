#include "backends/cuda/functions.h"
#include "base/text.h"
#include <ctype.h>
#include <string.h>

/* clang-format off */
static const char *const work[] = {
	"cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel",
	"cuMemcpy", "cuMemcpyAsync", "cuMemcpyDtoH", "cuMemcpyDtoHAsync", "cuMemcpyHtoD",
	"cuMemcpyHtoDAsync",

	"cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchKernelExC",
	"cudaLaunchCooperativeKernel",
	"cudaMemcpy", "cudaMemcpyAsync", "cudaFree",

	"hipLaunchKernel", "hipLaunchKernelExC", "hipExtLaunchKernel", "hipLaunchCooperativeKernel",
	"hipModuleLaunchKernel", "hipExtModuleLaunchKernel",
	"hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream", "hipMemcpyDtoH", "hipMemcpyHtoD",
	"hipFree",

	"ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclBroadcast", "ncclBcast",
	"ncclReduce", "ncclAlltoAll", "ncclAllToAll", "ncclAllToAllv", "ncclGather", "ncclScatter",
	"ncclSend", "ncclRecv", "ncclGroupEnd",
	NULL,
};
static const char *const graph_launches[] = {
	"cuGraphLaunch", "cudaGraphLaunch", "hipGraphLaunch", NULL,
};
static const char *const waits[] = {
	"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize",
	"cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize",
	"hipDeviceSynchronize", "hipStreamSynchronize", "hipEventSynchronize", NULL,
};
static const char *const event_polls[] = {
	"cuEventQuery", "cudaEventQuery", "hipEventQuery", NULL,
};
static const char *const stream_polls[] = {
	"cuStreamQuery", "cudaStreamQuery", "hipStreamQuery", NULL,
};
static const char *const event_records[] = {
	"cuEventRecord", "cuEventRecordWithFlags", "cudaEventRecord", "cudaEventRecordWithFlags",
	"hipEventRecord", "hipEventRecordWithFlags", NULL,
};

static const char *const *const names_by_kind[CALL_KIND_COUNT] = {
	[CALL_WORK] = work, [CALL_WAIT] = waits, [CALL_GRAPH_LAUNCH] = graph_launches,
	[CALL_EVENT_POLL] = event_polls, [CALL_STREAM_POLL] = stream_polls,
	[CALL_EVENT_RECORD] = event_records,
};
/* clang-format on */

/* A version, and then the mark of a per-thread default stream. Either may be absent. */
static bool is_variant_suffix(const char *suffix)
{
	if (starts_with(suffix, "_v") && isdigit((unsigned char)suffix[2]))
		suffix += 3;
	return !*suffix || !strcmp(suffix, "_ptsz") || !strcmp(suffix, "_ptds") ||
	       !strcmp(suffix, "_spt");
}

static bool is_among(const char *function, const char *const *names)
{
	for (; *names; names++) {
		if (starts_with(function, *names) && is_variant_suffix(function + strlen(*names)))
			return true;
	}
	return false;
}

enum call_kind call_kind_of(const char *function)
{
	if (place_of_name(function) == CPU_ELSEWHERE)
		return CALL_NONE;
	for (enum call_kind kind = CALL_WORK; kind < CALL_KIND_COUNT; kind++) {
		if (is_among(function, names_by_kind[kind]))
			return kind;
	}
	return CALL_NONE;
}
