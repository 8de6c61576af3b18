/* The variables that lead to NCCL's structures: by name, or else by the code that sets them. */
#include "backends/nccl/plan.h"

/* `ncclLastProxyState = &proxyState->progressState`: nothing else keeps the argument so. */
static uint64_t find_last_proxy(const struct function *loop, uint64_t *offset)
{
	uint64_t found = 0;

	vec_for_each (store, &loop->code) {
		uint64_t variable = instruction_reference(store);

		if (!store->is_store || !variable || store->result.base != 0)
			continue;
		if (found && found != variable)
			return *offset = 0;
		found = variable;
		*offset = store->result.offset;
	}
	return found;
}

static uint64_t variable_loaded(const struct instruction *instruction, unsigned size)
{
	return instruction->is_load && instruction->access_size == size
		       ? instruction_reference(instruction)
		       : 0;
}

/* Itself, or through a function that it hands the address to. */
static bool sets(const struct function *function, uint64_t variable)
{
	vec_for_each (instruction, &function->code)
		if (instruction->is_store
			    ? instruction_reference(instruction) == variable
			    : instruction->flow == FLOW_CALL &&
				      value_is(instruction->arguments[0], BASE_CONSTANT, variable))
			return true;
	return false;
}

/* ncclRasCommInit() loads a count and an array together, to look for a slot, and grows both. */
static void find_comms(const struct function *init, uint64_t globals[MAX_GLOBALS])
{
	enum { TOGETHER = 5 }; /* instructions */
	uint64_t count = 0, array = 0;

	for (size_t i = 0; i < init->code.len; i++) {
		uint64_t first = variable_loaded(&init->code.items[i], sizeof(int));

		for (size_t j = i + 1; first && j < MIN(i + TOGETHER, init->code.len); j++) {
			uint64_t second = variable_loaded(&init->code.items[j], sizeof(void *));

			if (!second || !sets(init, first) || !sets(init, second))
				continue;
			if (count && (count != first || array != second))
				return;
			count = first;
			array = second;
		}
	}
	globals[GLOBAL_COMM_COUNT] = count;
	globals[GLOBAL_COMMS] = array;
}

/* All that ncclGetLastError() does is to return the address of ncclLastError. */
static uint64_t find_last_warning(const struct binary *binary)
{
	struct function getter;
	uint64_t found = 0;
	bool is_simple =
		function_decode(binary, binary_symbol(binary, "ncclGetLastError"), &getter);

	vec_for_each (instruction, &getter.code) {
		is_simple &= instruction->flow == FLOW_NEXT || instruction->flow == FLOW_RETURN;
		/* aarch64 takes two instructions to make an address, so the last one counts. */
		if (instruction_reference(instruction))
			found = instruction->is_load
					? binary_slot_value(binary,
							    instruction_reference(instruction))
					: instruction_reference(instruction);
	}
	function_free(&getter);
	return is_simple ? found : 0;
}

void nccl_find_globals(struct search *search)
{
	const struct binary *binary = search->binary;
	uint64_t *globals = search->image->globals;
	uint64_t last_proxy = find_last_proxy(&search->loop, &search->progress_offset);
	struct function init;

	globals[GLOBAL_LAST_PROXY] =
		binary_symbol(binary, "_ZL18ncclLastProxyState").address ?: last_proxy;
	globals[GLOBAL_LAST_WARNING] =
		binary_symbol(binary, "ncclLastError").address ?: find_last_warning(binary);
	globals[GLOBAL_COMMS] = binary_symbol(binary, "ncclComms").address;
	globals[GLOBAL_COMM_COUNT] = binary_symbol(binary, "nNcclComms").address;
	if (globals[GLOBAL_COMMS] && globals[GLOBAL_COMM_COUNT])
		return;
	function_decode(
		binary,
		function_with_text(binary, search->range, "RAS network listening socket at"),
		&init);
	find_comms(&init, globals);
	function_free(&init);
}
