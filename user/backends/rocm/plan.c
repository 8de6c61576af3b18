/* rocprofiler-sdk: its ABI, and the entries and exits of the functions of its counter API. */
#include "elf/plan.h"
#include "backends/rocm/plan_exits.h"
#include "bpf/rocm_api.h"
#include <stdio.h>

static const struct spelling {
	enum rocm_function function;
	const char *symbol;
} spellings[] = {
#define X(id, name, ...) { ROCM_##id, "rocprofiler_" name },
	ROCM_FUNCTIONS(X)
#undef X
	/* Before 7.0. */
	{ ROCM_CREATE_CONFIG, "rocprofiler_create_profile_config" },
	{ ROCM_DESTROY_CONFIG, "rocprofiler_destroy_profile_config" },
	{ ROCM_BUFFER_SERVICE, "rocprofiler_configure_buffered_dispatch_counting_service" },
	/* In 6.2. */
	{ ROCM_SAMPLE, "rocprofiler_sample_agent_profile_counting_service" },
	{ ROCM_DEVICE_SERVICE, "rocprofiler_configure_agent_profile_counting_service" },
	{ ROCM_BUFFER_SERVICE, "rocprofiler_configure_buffered_dispatch_profile_counting_service" },
	{ ROCM_CALLBACK_SERVICE,
	  "rocprofiler_configure_callback_dispatch_profile_counting_service" },
};

/* Newest first, each with a symbol that those before it in time lack. */
static const struct abi {
	enum rocm_abi code;
	const char *version, *symbol;
} abis[] = {
	{ ABI_7, "7.x", "rocprofiler_create_counter_config" },
	{ ABI_6_4, "6.4", "rocprofiler_load_counter_definition" },
	{ ABI_6_4, "6.3", "rocprofiler_sample_device_counting_service" },
	{ ABI_6_2, "6.2", "rocprofiler_create_profile_config" },
};

static bool identify(const struct binary *binary)
{
	return binary_exports(binary, "rocprofiler_query_record_counter_id") &&
	       binary_exports(binary, "rocprofiler_create_context");
}

/* The sample call gained its array during 6.3, under one name: only its code tells if it has it. */
static bool sample_takes_array(const struct binary *binary)
{
	enum { COUNT_ARGUMENT = 4 };
	struct function function;
	bool uses = false;

	function_decode(binary, binary_symbol(binary, "rocprofiler_sample_device_counting_service"),
			&function);
	vec_for_each (instruction, &function.code)
		uses |= value_is(instruction->result, COUNT_ARGUMENT, 0) ||
			value_is(instruction->memory, COUNT_ARGUMENT, 0);
	function_free(&function);
	return uses;
}

/*
 * Sites at one instruction become one. Where several functions end at it, its function says only
 * with which group it goes in and out, and a group that stays in serves them all.
 */
static bool add_site(const struct binary *binary, struct image *image,
		     const struct instruction *instruction, unsigned detail)
{
	for (struct probe_site *site = image->sites; site < image->sites + image->site_count;
	     site++) {
		if (site->address != instruction->address)
			continue;
		if (rocm_group_of(site->detail & API_FUNCTION) == GROUP_SAMPLES)
			site->detail &= ~API_FUNCTION;
		else
			detail &= ~API_FUNCTION;
		site->detail |= detail;
		return true;
	}
	return plan_site(binary, image, instruction, SITE_API, detail);
}

/* Not one through the GOT, whose slot is at a fixed address. */
static bool calls_pointer(const struct instruction *instruction)
{
	return instruction->flow == FLOW_CALL && !instruction->target &&
	       !instruction_reference(instruction);
}

static bool plan_function(const struct binary *binary, struct image *image,
			  const struct function *function, enum rocm_function id,
			  const uint64_t *probed)
{
	uint32_t first = image->site_count;
	api_exit_list exits = {};
	/* One more argument than any has, so that the stack is as its exits have it too. */
	bool complete =
		plan_entry(binary, image, function, ROCM_ARGUMENTS + 1, SITE_API, id | API_ENTRY) &&
		api_exits_find(binary, function, probed, &exits);

	vec_for_each (exit, &exits)
		complete =
			complete && add_site(binary, image, &exit->instruction, id | exit->flags);
	vec_for_each (call, &function->code) {
		if (complete && id == ROCM_QUERY_AGENTS && calls_pointer(call) &&
		    call->address != image->sites[first].address)
			complete = add_site(binary, image, call, id | API_CALLS_BACK);
	}
	vec_free(&exits);
	if (!complete)
		image->site_count = first;
	return complete;
}

static bool is_planned(const struct image *image, struct span span)
{
	for (uint32_t i = 0; i < image->site_count; i++) {
		if (span_holds(span, image->sites[i].address))
			return true;
	}
	return false;
}

static void plan(const struct binary *binary, struct image *image)
{
	const struct abi *abi = abis;
	const char *skipped = NULL;
	unsigned skipped_count = 0;

	while (abi < abis + ARRAY_LEN(abis) && !binary_exports(binary, abi->symbol))
		abi++;
	if (abi == abis + ARRAY_LEN(abis)) {
		plan_explain(image->no_calls,
			     "this rocprofiler-sdk has no counter API of ROCm 6.2 to 7.x");
		return;
	}
	bool is_early = abi->code == ABI_6_4 && !sample_takes_array(binary);
	image->version_code = is_early ? ABI_6_3 : abi->code;
	snprintf(image->version, sizeof(image->version), "%s", is_early ? "6.3" : abi->version);

	struct span spans[ARRAY_LEN(spellings)];
	uint64_t probed[ARRAY_LEN(spellings) + 1] = {}, *next = probed;
	for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
		spans[i] = binary_symbol(binary, spellings[i].symbol);
		if (spans[i].size)
			*next++ = spans[i].address;
	}
	for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
		struct span span = spans[i];
		struct function function;

		if (!span.size || is_planned(image, span))
			continue;
		if (!function_decode(binary, span, &function) ||
		    !plan_function(binary, image, &function, spellings[i].function, probed)) {
			skipped = skipped ? skipped : spellings[i].symbol;
			skipped_count++;
		}
		function_free(&function);
	}
	if (skipped)
		plan_explain(
			image->no_calls,
			"%u of this rocprofiler-sdk's functions, the first being %s, do not show all their exits beyond doubt",
			skipped_count, skipped);
}

const struct planner rocm_planner = { identify, plan, .api_functions = ROCM_FUNCTION_COUNT,
				      .api_mask = API_FUNCTION };
