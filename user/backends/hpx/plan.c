/* HPX: a worker is active while it is inside a function that runs one phase of a task. */
#include "elf/plan.h"
#include <stdio.h>

static const char *const phase_functions[] = {
	/* context_base<coroutine_impl>::invoke(), which switches to the task's stack and back */
	"_ZN3hpx7threads10coroutines6detail12context_baseINS2_14coroutine_implEE6invokeEv",
	/* thread_data_stackless::call() */
	"_ZN3hpx7threads21thread_data_stackless4callEv",
};

/* Each returns a constant. */
static const char *const version_functions[] = { "_ZN3hpx13major_versionEv",
						 "_ZN3hpx13minor_versionEv",
						 "_ZN3hpx16subminor_versionEv" };

static bool identify(const struct binary *binary)
{
	return binary_exports(binary, version_functions[0]);
}

/* -1 if it is not that simple. */
static int constant_of(const struct binary *binary, const char *name)
{
	struct function function;
	int value = -1;

	function_decode(binary, binary_symbol(binary, name), &function);
	vec_for_each (instruction, &function.code) {
		if (instruction->result.base == BASE_CONSTANT && instruction->result.offset < 100)
			value = instruction->result.offset;
	}
	function_free(&function);
	return value;
}

static void plan(const struct binary *binary, struct image *image)
{
	int version[ARRAY_LEN(version_functions)];
	bool complete = true;

	for (size_t i = 0; i < ARRAY_LEN(version); i++)
		version[i] = constant_of(binary, version_functions[i]);
	if (version[0] >= 0 && version[1] >= 0 && version[2] >= 0)
		snprintf(image->version, sizeof(image->version), "%d.%d.%d", version[0] % 100,
			 version[1] % 100, version[2] % 100);

	for (size_t i = 0; complete && i < ARRAY_LEN(phase_functions); i++) {
		struct function function;

		complete = function_decode(binary, binary_symbol(binary, phase_functions[i]),
					   &function) &&
			   plan_entry(binary, image, &function, 0, SITE_EDGE, EDGE_ACTIVE) &&
			   plan_returns(binary, image, &function, SITE_EDGE, EDGE_IDLE);
		function_free(&function);
	}
	if (complete)
		return;
	plan_drop_role(image, SITE_EDGE);
	plan_explain(
		image->no_edges, "%s",
		binary->symbols.entries.size
			? "this build of HPX has no separate functions that run a task's phase; use one without link-time optimization"
			: "this HPX is stripped; install its debug symbols or name them with --debug-file");
}

const struct planner hpx_planner = { identify, plan, .wants_debug_file = true,
				     .edges = 1 << EDGE_IDLE | 1 << EDGE_ACTIVE };
