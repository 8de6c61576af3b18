#include "image/decode.h"
#include <string.h>

enum {
	MAX_FUNCTION_SIZE = 256 << 10, /* bytes; NCCL's longest of interest has 16 KiB */
	MAX_USERS = 256,
	MAX_STRING_COPIES = 16,
	PLT_ENTRY_SIZE = 16,
};

static const struct value unknown = { BASE_UNKNOWN, 0 };

/* An instruction while register values are being worked out. */
struct step {
	struct effect effect;
	struct value before[REGISTER_COUNT];
	bool reached, pending;
};

typedef VEC(struct step) step_list;

static bool disassemble(const struct binary *binary, const uint8_t *bytes,
			struct function *function, step_list *steps)
{
	uint64_t address = function->span.address;
	size_t left = function->span.size;
	csh decoder;

	if (binary->is_arm64 ? cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &decoder)
			     : cs_open(CS_ARCH_X86, CS_MODE_64, &decoder))
		return false;
	cs_option(decoder, CS_OPT_DETAIL, CS_OPT_ON);
	cs_insn *raw = cs_malloc(decoder);
	while (raw && left) {
		struct instruction *instruction = vec_push(&function->code);
		struct effect *effect = &vec_push(steps)->effect;

		instruction->address = address;
		*effect = (struct effect){ .destination = BASE_UNKNOWN,
					   .result = unknown,
					   .memory = unknown };
		if (!cs_disasm_iter(decoder, &bytes, &left, &address, raw)) {
			if (!binary->is_arm64 || left < 4)
				break;
			/* Newer than capstone, such as an atomic, but of known length. */
			effect->written = UINT32_MAX;
			bytes += 4, address += 4, left -= 4;
		} else if (binary->is_arm64) {
			decode_arm64(raw, instruction, effect);
		} else {
			decode_x86(decoder, raw, instruction, effect);
		}
	}
	if (raw)
		cs_free(raw, 1);
	cs_close(&decoder);
	return !left;
}

static struct value evaluate(const struct step *step, struct value value, bool narrow)
{
	if (value.base < REGISTER_COUNT)
		value = (struct value){ step->before[value.base].base,
					step->before[value.base].offset + value.offset };
	if (value.base == BASE_CONSTANT)
		return (struct value){ BASE_CONSTANT,
				       narrow ? (uint32_t)value.offset : value.offset };
	return narrow || value.base == BASE_UNKNOWN ? unknown : value;
}

/* Keeps what all paths to the step agree on. */
static void merge(struct step *step, const struct value *values)
{
	for (int i = 0; i < REGISTER_COUNT; i++) {
		struct value *own = &step->before[i];

		if (step->reached &&
		    (own->base == BASE_UNKNOWN || value_is(values[i], own->base, own->offset)))
			continue;
		*own = step->reached ? unknown : values[i];
		step->pending = true;
	}
	step->reached = true;
}

static int compare_address(const void *address, const void *instruction)
{
	return COMPARE(*(const uint64_t *)address,
		       ((const struct instruction *)instruction)->address);
}

/* Hands a step's registers on. Returns the index of the next step that may need the same. */
static size_t advance(const struct function *function, struct step *steps, size_t index)
{
	const struct instruction *code = function->code.items, *instruction = &code[index];
	const struct effect *effect = &steps[index].effect;
	struct value after[REGISTER_COUNT];
	enum flow flow = instruction->flow;

	steps[index].pending = false;
	for (int i = 0; i < REGISTER_COUNT; i++)
		after[i] = effect->written & register_bit(i) ? unknown : steps[index].before[i];
	if (effect->destination < REGISTER_COUNT)
		after[effect->destination] =
			evaluate(&steps[index], effect->result, effect->narrow);

	if (index + 1 < function->code.len &&
	    (flow == FLOW_NEXT || flow == FLOW_CALL || flow == FLOW_BRANCH))
		merge(&steps[index + 1], after);
	if (flow != FLOW_JUMP && flow != FLOW_BRANCH)
		return index + 1;
	const struct instruction *target = bsearch(&instruction->target, code, function->code.len,
						   sizeof(*code), compare_address);
	if (!target)
		return index + 1;
	merge(&steps[target - code], after);
	return steps[target - code].pending ? MIN(index + 1, (size_t)(target - code)) : index + 1;
}

/* Constant propagation, in which a register's value at the entry counts as a constant. */
static void propagate(const struct function *function, struct step *steps)
{
	struct value values[REGISTER_COUNT];

	for (size_t start = 0; start < function->code.len; start++) {
		/*
		 * Code that no known path reaches is a switch's case or a handler, about which
		 * nothing is known, or padding, which must not spoil what follows it.
		 */
		const struct effect *effect = &steps[start].effect;
		if (steps[start].reached ||
		    (start && !effect->written && !function->code.items[start].access_size &&
		     function->code.items[start].flow == FLOW_NEXT))
			continue;
		for (int i = 0; i < REGISTER_COUNT; i++)
			values[i] = start ? unknown : (struct value){ i, 0 };
		merge(&steps[start], values);
		for (size_t i = start; i < function->code.len;)
			i = steps[i].pending ? advance(function, steps, i) : i + 1;
	}
}

static void annotate(struct instruction *instruction, struct step *step)
{
	for (int i = 0; i < REGISTER_COUNT; i++) {
		if (!step->reached)
			step->before[i] = unknown;
		if (value_is(step->before[i], i, 0))
			instruction->intact |= register_bit(i);
	}
	memcpy(instruction->arguments, step->before, sizeof(instruction->arguments));
	instruction->memory = evaluate(step, step->effect.memory, false);
	instruction->result = evaluate(step, step->effect.result, step->effect.narrow);
}

static bool decode_bytes(const struct binary *binary, const uint8_t *bytes, struct span span,
			 struct function *function)
{
	step_list steps = {};

	*function = (struct function){ .span = span };
	bool decoded = bytes && span.size && span.size <= MAX_FUNCTION_SIZE &&
		       disassemble(binary, bytes, function, &steps) && steps.items;
	if (decoded) {
		propagate(function, steps.items);
		for (size_t i = 0; i < steps.len; i++)
			annotate(&function->code.items[i], &steps.items[i]);
	} else {
		function_free(function);
	}
	vec_free(&steps);
	return decoded;
}

bool function_decode(const struct binary *binary, struct span span, struct function *function)
{
	return decode_bytes(binary, section_at(&binary->text, span.address, span.size), span,
			    function);
}

void function_free(struct function *function)
{
	vec_free(&function->code);
}

uint64_t instruction_reference(const struct instruction *instruction)
{
	struct value value = instruction->access_size ? instruction->memory : instruction->result;

	return value.base == BASE_CONSTANT ? value.offset : 0;
}

/* The GOT slot that a PLT entry jumps through, or 0 if the address is no such entry. */
static uint64_t plt_slot(const struct binary *binary, uint64_t address)
{
	static const char *const tables[] = { ".plt", ".plt.sec", ".plt.got" };
	struct function stub;
	uint64_t slot = 0;

	for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
		struct section table = elf_section(binary->elf, tables[i]);
		struct span span = { address,
				     MIN(PLT_ENTRY_SIZE, table.address + table.size - address) };

		decode_bytes(binary, section_at(&table, span.address, span.size), span, &stub);
		vec_for_each (instruction, &stub.code)
			if (!slot && instruction->is_load)
				slot = instruction_reference(instruction);
		function_free(&stub);
	}
	return slot;
}

uint64_t instruction_callee(const struct binary *binary, const struct instruction *instruction)
{
	if (instruction->flow == FLOW_NEXT)
		return 0;
	if (section_at(&binary->text, instruction->target, 1))
		return instruction->target;
	uint64_t slot = instruction->target ? plt_slot(binary, instruction->target)
					    : instruction_reference(instruction);
	return slot ? binary_slot_value(binary, slot) : 0;
}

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

void functions_free(function_list *functions)
{
	vec_for_each (function, functions)
		function_free(function);
	vec_free(functions);
}
