#include "backends/cuda/functions.h"
#include "base/base.h"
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

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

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

static bool has_prefix(const char *function, const char *prefix)
{
	return starts_with(function, prefix) && isupper((unsigned char)function[strlen(prefix)]);
}

enum cpu_place place_of_name(const char *function)
{
	if (has_prefix(function, "nccl"))
		return CPU_IN_NCCL;
	if (has_prefix(function, "cu") || has_prefix(function, "cuda") ||
	    has_prefix(function, "__cuda") || has_prefix(function, "hip"))
		return CPU_IN_CUDA;
	return CPU_ELSEWHERE;
}

/* A wheel may rename libcudart.so.12 to libcudart-9335f6a2.so.12. NCCL's plugins have such names.
 */
static bool is_library(const char *module, const char *name)
{
	return starts_with(module, name) &&
	       (module[strlen(name)] == '.' || module[strlen(name)] == '-');
}

enum cpu_place place_of_module(const char *module)
{
	if (is_library(module, "libnccl") || is_library(module, "librccl"))
		return CPU_IN_NCCL;
	if (is_library(module, "libcuda") || is_library(module, "libcudart") ||
	    is_library(module, "libamdhip64") || is_library(module, "libhsa-runtime64"))
		return CPU_IN_CUDA;
	return CPU_ELSEWHERE;
}

bool is_thread_library(const char *module)
{
	return is_library(module, "libc") || is_library(module, "libpthread") ||
	       is_library(module, "libstdc++") || is_library(module, "libc++");
}
