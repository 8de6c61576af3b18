#include "image/plan.h"
#include <stdarg.h>
#include <stdio.h>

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
