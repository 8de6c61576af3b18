#include "backends/cuda/functions.h"
#include "base/text.h"
#include <ctype.h>
#include <string.h>

/* clang-format off */
static const char *const work[] = {
	"cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel",
	"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize",
	"cuMemcpy", "cuMemcpyAsync", "cuMemcpyDtoH", "cuMemcpyDtoHAsync", "cuMemcpyHtoD",
	"cuMemcpyHtoDAsync",

	"cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchKernelExC",
	"cudaLaunchCooperativeKernel",
	"cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize",
	"cudaMemcpy", "cudaMemcpyAsync", "cudaFree",

	"hipLaunchKernel", "hipLaunchKernelExC", "hipExtLaunchKernel", "hipLaunchCooperativeKernel",
	"hipModuleLaunchKernel", "hipExtModuleLaunchKernel",
	"hipDeviceSynchronize", "hipStreamSynchronize", "hipEventSynchronize",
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
static const char *const polls[] = {
	"cuEventQuery", "cuStreamQuery", "cudaEventQuery", "cudaStreamQuery",
	"hipEventQuery", "hipStreamQuery", NULL,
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
	if (is_among(function, graph_launches))
		return CALL_GRAPH_LAUNCH;
	if (is_among(function, polls))
		return CALL_POLL;
	return is_among(function, work) ? CALL_WORK : CALL_NONE;
}
