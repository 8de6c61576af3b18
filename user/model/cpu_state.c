#include "model/cpu_state.h"
#include "base/text.h"
#include <ctype.h>

const char *const cpu_place_names[CPU_PLACE_COUNT] = { "unknown", "cuda", "nccl", "elsewhere" };

static bool has_prefix(const char *function, const char *prefix)
{
	return starts_with(function, prefix) && isupper((unsigned char)function[strlen(prefix)]);
}

enum cpu_place place_of_name(const char *function)
{
	/* Whole symbol tables pass through here, and nearly all of their names are C++'s. */
	if (function[0] == '_' && function[1] == 'Z')
		return CPU_ELSEWHERE;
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
