#include "elf/plan.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool plan_site(const struct binary *binary, struct image *image,
	       const struct instruction *instruction, enum site_role role, unsigned detail)
{
	if (image->site_count == MAX_SITES)
		return false;
	image->sites[image->site_count++] = (struct probe_site){
		.offset = instruction->address - binary->segment.p_vaddr + binary->segment.p_offset,
		.address = instruction->address,
		.role = role,
		.detail = detail,
		.emulated = instruction->emulated,
	};
	return true;
}

/* The lowest address of the function that one of its own jumps leads to. */
static uint64_t first_label(const struct function *function)
{
	uint64_t first = UINT64_MAX;

	vec_for_each (instruction, &function->code)
		if (instruction->flow != FLOW_CALL &&
		    span_holds(function->span, instruction->target))
			first = MIN(first, instruction->target);
	return first;
}

bool plan_entry(const struct binary *binary, struct image *image, const struct function *function,
		unsigned arguments, enum site_role role, unsigned detail)
{
	unsigned in_registers = MIN(arguments, argument_registers(binary));
	uint32_t needed = (1U << in_registers) - 1;
	uint64_t label = first_label(function);

	if (!function->code.len || label == function->span.address)
		return false;
	if (arguments > in_registers)
		needed |= 1U << REGISTER_STACK;
	vec_for_each (instruction, &function->code) {
		if (instruction->address >= label)
			break;
		if (instruction->emulated && (instruction->intact & needed) == needed)
			return plan_site(binary, image, instruction, role, detail);
		if (instruction->flow != FLOW_NEXT)
			break;
	}
	return plan_site(binary, image, function->code.items, role, detail);
}

static bool is_label(const struct function *function, uint64_t address)
{
	vec_for_each (instruction, &function->code)
		if (instruction->target == address)
			return true;
	return false;
}

/* Whether it is x86-64's `sub`, `xor` or `cmp` of a register with the stack's guard, %fs:0x28. */
static bool checks_stack_guard(const struct binary *binary, const struct instruction *instruction)
{
	const uint8_t *code = section_at(&binary->text, instruction->address, 9);

	return !binary->is_arm64 && code && code[0] == 0x64 && (code[1] & 0xfb) == 0x48 &&
	       (code[2] == 0x2b || code[2] == 0x33 || code[2] == 0x3b) &&
	       (code[3] & 0xc7) == 0x04 && !memcmp(code + 4, "\x25\x28\0\0\0", 5);
}

/* The stack protector's branch is as good as the `ret` that it alone leads to, and is emulated. */
static const struct instruction *cheapest_return(const struct binary *binary,
						 const struct function *function,
						 const struct instruction *exit)
{
	const struct instruction *first = function->code.items, *at = first;

	if (!span_holds(function->span, exit->address))
		return exit;
	while (at->address < exit->address)
		at++;
	while (at > first + 1 && !is_label(function, at->address) && (--at)->flow == FLOW_NEXT)
		;
	return at > first && at->flow == FLOW_BRANCH && at->emulated &&
			       checks_stack_guard(binary, at - 1)
		       ? at
		       : exit;
}

bool plan_returns(const struct binary *binary, struct image *image, const struct function *function,
		  enum site_role role, unsigned detail)
{
	instruction_list exits = {};
	bool complete = function_exits(binary, function, &exits) && exits.len;

	vec_for_each (exit, &exits)
		complete = complete && exit->flow == FLOW_RETURN &&
			   plan_site(binary, image, cheapest_return(binary, function, exit), role,
				     detail);
	vec_free(&exits);
	return complete;
}

void plan_drop_role(struct image *image, enum site_role role)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < image->site_count; i++)
		if (image->sites[i].role != role)
			image->sites[kept++] = image->sites[i];
	image->site_count = kept;
}

void plan_explain(char limitation[LIMITATION_SIZE], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(limitation, LIMITATION_SIZE, format, args);
	va_end(args);
}
