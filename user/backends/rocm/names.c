/* The names of rocprofiler-sdk's functions and statuses. */
#include "backends/rocm/rows.h"
#include "base/text.h"
#include "bpf/rocm_api.h"
#include <string.h>

const char *rocm_function_name(unsigned function)
{
	static const char *const names[] = {
#define X(id, name, ...) name,
		ROCM_FUNCTIONS(X)
#undef X
	};

	return function < ARRAY_LEN(names) ? names[function] : "unknown";
}

const char *rocm_status_name(unsigned status)
{
	static const char *const names[] = {
		"SUCCESS",
		"ERROR",
		"CONTEXT_NOT_FOUND",
		"BUFFER_NOT_FOUND",
		"KIND_NOT_FOUND",
		"OPERATION_NOT_FOUND",
		"THREAD_NOT_FOUND",
		"AGENT_NOT_FOUND",
		"COUNTER_NOT_FOUND",
		"CONTEXT_ERROR",
		"CONTEXT_INVALID",
		"CONTEXT_NOT_STARTED",
		"CONTEXT_CONFLICT",
		"CONTEXT_ID_NOT_ZERO",
		"BUFFER_BUSY",
		"SERVICE_ALREADY_CONFIGURED",
		"CONFIGURATION_LOCKED",
		"NOT_IMPLEMENTED",
		"INCOMPATIBLE_ABI",
		"INVALID_ARGUMENT",
		"METRIC_NOT_VALID_FOR_AGENT",
		"FINALIZED",
		"HSA_NOT_LOADED",
		"DIM_NOT_FOUND",
		"PROFILE_COUNTER_NOT_FOUND",
		"AST_GENERATION_FAILED",
		"AST_NOT_FOUND",
		"AQL_NO_EVENT_COORD",
		"INCOMPATIBLE_KERNEL",
		"OUT_OF_RESOURCES",
		"PROFILE_NOT_FOUND",
		"AGENT_DISPATCH_CONFLICT",
		"INTERNAL_NO_AGENT_CONTEXT",
		"SAMPLE_RATE_EXCEEDED",
		"NO_PROFILE_QUEUE",
		"NO_HARDWARE_COUNTERS",
		"AGENT_MISMATCH",
		"NOT_AVAILABLE",
		"EXCEEDS_HW_LIMIT",
		"AGENT_ARCH_NOT_SUPPORTED",
		"PERMISSION_DENIED",
		"INCOMPATIBLE_REGISTER_VERSION",
	};

	static _Thread_local struct label newer;

	if (status < ARRAY_LEN(names))
		return names[status];
	newer = text_label("STATUS_%u", status);
	return status < ROCM_OTHER_STATUS ? newer.text : "OTHER";
}

const char *rocm_status_remedy(unsigned status)
{
	static const char one_kind[] =
		"counters are collected either for each kernel or for the whole device, by one profiler at a time";
	static const char unsupported[] =
		"ask only for counters that this GPU has; `rocprofv3-avail` or `rocprofv3 -L` lists them";
	static const char bad_expression[] = "check the expression with `ncclbpf counters check`";
	static const struct {
		const char *status, *remedy;
	} remedies[] = {
		{ "HSA_NOT_LOADED",
		  "the GPU's runtime had not started: make this call after the program's first use of HIP or HSA" },
		{ "NO_PROFILE_QUEUE",
		  "the service has no queue on the GPU: configure it before the program's first use of HIP or HSA" },
		{ "CONFIGURATION_LOCKED",
		  "contexts, buffers and services can be set up only while the profiler initialises" },
		{ "CONTEXT_NOT_STARTED", "start the context first" },
		{ "AGENT_DISPATCH_CONFLICT", one_kind },
		{ "CONTEXT_CONFLICT", one_kind },
		{ "COUNTER_NOT_FOUND", unsupported },
		{ "METRIC_NOT_VALID_FOR_AGENT", unsupported },
		{ "AGENT_ARCH_NOT_SUPPORTED", "this ROCm defines no counters for the GPU" },
		{ "AST_GENERATION_FAILED", bad_expression },
		{ "AST_NOT_FOUND", bad_expression },
		{ "EXCEEDS_HW_LIMIT",
		  "the GPU cannot count so many events at once: divide the counters among several runs" },
		{ "OUT_OF_RESOURCES", "if it is a sample, give it room for more records" },
		{ "PERMISSION_DENIED", "counting a whole device needs root or CAP_PERFMON" },
	};

	for (size_t i = 0; i < ARRAY_LEN(remedies); i++) {
		if (!strcmp(remedies[i].status, rocm_status_name(status)))
			return remedies[i].remedy;
	}
	return "look at the profiler's log";
}
