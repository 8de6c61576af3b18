/* Which functions use an address or a string, and where a function leads. */
#include "elf/code.h"
#include <string.h>

enum { MAX_USERS = 256, MAX_STRING_COPIES = 16 };

/*
 * The next offset whose four bytes could be part of a use of the address, or the end. This only
 * picks which functions are worth decoding; the decoder has the last word.
 */
static size_t next_lead_x86(const uint8_t *bytes, size_t at, struct span range, uint64_t address)
{
	for (int32_t relative; at + 4 <= range.size; at++) {
		memcpy(&relative, bytes + at, 4);
		/* Relative to the instruction's end, and an immediate may follow. */
		if (address - (range.address + at + 4) - relative <= 4)
			return at;
	}
	return range.size;
}

static size_t next_lead_arm64(const uint8_t *bytes, size_t at, struct span range, uint64_t address,
			      bool is_code)
{
	for (uint32_t word; (at = roundup(at, 4)) + 4 <= range.size; at++) {
		uint64_t here = range.address + at;

		memcpy(&word, bytes + at, 4);
		if (is_code &&
		    (word & 0x7fffffff) == (0x14000000 | ((address - here) >> 2 & 0x3ffffff)))
			return at; /* b or bl */
		if (is_code || (word & 0x9f000000) != 0x90000000)
			continue;
		/* adrp, whose unit is 4 KiB with any page size. It may name an anchor before us. */
		uint32_t units = (word >> 3 & 0x1ffffc) | (word >> 29 & 3);
		if ((((address >> 12) - (here >> 12) - units) & 0x1fffff) <= 1)
			return at;
	}
	return range.size;
}

static bool uses(const struct function *function, uint64_t address)
{
	vec_for_each (instruction, &function->code)
		if (instruction->target == address || instruction_reference(instruction) == address)
			return true;
	return false;
}

static bool is_listed(const function_list *functions, uint64_t address)
{
	vec_for_each (function, functions)
		if (function->span.address == address)
			return true;
	return false;
}

bool functions_using(const struct binary *binary, struct span range, uint64_t address,
		     function_list *users)
{
	const uint8_t *bytes = section_at(&binary->text, range.address, range.size);
	bool is_code = section_at(&binary->text, address, 1), complete = bytes;
	struct function function;

	for (size_t at = 0; bytes && users->len < MAX_USERS;) {
		at = binary->is_arm64 ? next_lead_arm64(bytes, at, range, address, is_code)
				      : next_lead_x86(bytes, at, range, address);
		if (at >= range.size)
			return complete;
		struct span span = binary_function_at(binary, range.address + at);
		at = span.size ? span.address + span.size - range.address : at + 1;
		if (!span.size || is_listed(users, span.address))
			continue;
		complete &= function_decode(binary, span, &function);
		if (uses(&function, address))
			*vec_push(users) = function;
		else
			function_free(&function);
	}
	return false;
}

void functions_using_text(const struct binary *binary, struct span range, const char *text,
			  function_list *users)
{
	uint64_t at = 0;

	for (int copy = 0;
	     copy < MAX_STRING_COPIES && (at = binary_find_text(binary, text, strlen(text), at));
	     copy++)
		functions_using(binary, range, at, users);
}

struct span function_with_text(const struct binary *binary, struct span range, const char *text)
{
	function_list users = {};

	functions_using_text(binary, range, text, &users);
	struct span found = users.len == 1 ? users.items[0].span : (struct span){};
	functions_free(&users);
	return found;
}

/* `lea reg, [rip + distance]` */
static void visit_x86(const struct binary *binary, const uint8_t *bytes, struct span range,
		      text_visitor visit, void *context)
{
	enum { LEA_SIZE = 7 };
	int32_t distance;

	for (size_t at = 0; at + LEA_SIZE <= range.size; at++) {
		if (bytes[at + 1] != 0x8d || (bytes[at] & 0xfb) != 0x48 ||
		    (bytes[at + 2] & 0xc7) != 5)
			continue;
		memcpy(&distance, bytes + at + 3, sizeof(distance));
		visit(context, range.address + at,
		      binary_string(binary, range.address + at + LEA_SIZE + distance));
	}
}

/*
 * An address is made by `adrp` and one `add`, or several from an anchor that strings share. So what
 * counts is what is put on the stack, and what the arguments hold at the next call or jump.
 */
static void visit_arm64(const struct binary *binary, const uint8_t *bytes, struct span range,
			text_visitor visit, void *context)
{
	uint64_t held[REGISTER_COUNT] = {};
	uint32_t word, made = 0; /* a bit for each register that has a whole address */

	for (size_t at = -range.address % 4; at + 4 <= range.size; at += 4) {
		memcpy(&word, bytes + at, 4);

		uint64_t here = range.address + at;
		unsigned to = word & 31;
		if ((word & 0x9f000000) == 0x90000000) { /* adrp */
			uint32_t units = (word >> 3 & 0x1ffffc) | (word >> 29 & 3);

			held[to] = ((here >> 12) + (units ^ 1 << 20) - (1 << 20)) << 12;
		} else if ((word & 0xffc00000) == 0x91000000) { /* add, of a number */
			held[to] = held[word >> 5 & 31] + (word >> 10 & 0xfff);
			made |= 1U << to;
		} else if ((word & 0xffe0ffe0) == 0xaa0003e0) { /* mov */
			held[to] = held[word >> 16 & 31];
			made |= 1U << to;
		} else if ((word & 0xffc003e0) == 0xf90003e0 &&
			   made >> to & 1) { /* str, on the stack */
			visit(context, here, binary_string(binary, held[to]));
		} else if ((word & 0x7c000000) == 0x14000000) { /* b or bl */
			for (unsigned i = 0; i < argument_registers(binary); i++) {
				if (made >> i & 1)
					visit(context, here, binary_string(binary, held[i]));
				held[i] = 0;
			}
			made = 0;
		}
	}
}

void texts_visit(const struct binary *binary, struct span range, text_visitor visit, void *context)
{
	const uint8_t *bytes = section_at(&binary->text, range.address, range.size);

	if (bytes)
		(binary->is_arm64 ? visit_arm64 : visit_x86)(binary, bytes, range, visit, context);
}

void functions_free(function_list *functions)
{
	vec_for_each (function, functions)
		function_free(function);
	vec_free(functions);
}

static bool jumps_out(const struct function *function, const struct instruction *instruction)
{
	return (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH) &&
	       !span_holds(function->span, instruction->target);
}

static bool jumps_into(const struct function *part, struct span span)
{
	vec_for_each (instruction, &part->code)
		if (jumps_out(part, instruction) && instruction->target != span.address &&
		    span_holds(span, instruction->target))
			return true;
	return false;
}

/* Adds the function that a jump leads to if it is a cold part of this one, and says whether. */
static bool add_cold_part(const struct binary *binary, const struct function *function,
			  const struct instruction *jump, function_list *parts)
{
	struct span span = binary_function_at(binary, jump->target);
	struct function part;

	if (is_listed(parts, span.address))
		return true;
	if (parts->len < MAX_USERS && function_decode(binary, span, &part)) {
		if (!(jump->intact & 1U << REGISTER_STACK) || jumps_into(&part, function->span)) {
			*vec_push(parts) = part;
			return true;
		}
		function_free(&part);
	}
	return false;
}

bool function_exits(const struct binary *binary, const struct function *function,
		    instruction_list *exits)
{
	function_list parts = {};
	bool complete = true;

	vec_for_each (instruction, &function->code) {
		bool leaves = instruction->flow == FLOW_RETURN;

		if (jumps_out(function, instruction) &&
		    !add_cold_part(binary, function, instruction, &parts)) {
			leaves = instruction->intact & 1U << REGISTER_STACK;
			/* Inside a frame, an indirect jump is a switch. */
			complete &= leaves || !instruction->target;
		}
		if (leaves)
			*vec_push(exits) = *instruction;
	}
	vec_for_each (part, &parts) {
		vec_for_each (instruction, &part->code) {
			if (instruction->flow == FLOW_RETURN)
				*vec_push(exits) = *instruction;
			else if (jumps_out(part, instruction))
				complete &= span_holds(function->span, instruction->target);
		}
	}
	functions_free(&parts);
	return complete;
}
