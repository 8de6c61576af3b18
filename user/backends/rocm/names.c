/* The names of rocprofiler-sdk's functions and statuses. */
#include "backends/rocm/rows.h"
#include "base/text.h"
#include "bpf/rocm_api.h"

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
