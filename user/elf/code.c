#include "elf/decode.h"
#include <string.h>

enum {
	MAX_FUNCTION_SIZE = 256 << 10, /* bytes; NCCL's longest of interest has 16 KiB */
	PLT_ENTRY_SIZE = 16,
};

static const struct operand unknown = { BASE_UNKNOWN, 0 };

/* An instruction while register values are being worked out. */
struct step {
	struct effect effect;
	struct operand before[REGISTER_COUNT];
	bool reached, pending;
};

typedef VEC(struct step) step_list;

bool decoder_open(const struct binary *binary, csh *decoder)
{
	if (binary->is_arm64 ? cs_open(CS_ARCH_ARM64, CS_MODE_ARM, decoder)
			     : cs_open(CS_ARCH_X86, CS_MODE_64, decoder))
		return false;
	cs_option(*decoder, CS_OPT_DETAIL, CS_OPT_ON);
	return true;
}

static bool disassemble(const struct binary *binary, const uint8_t *bytes,
			struct function *function, step_list *steps)
{
	uint64_t address = function->span.address;
	size_t left = function->span.size;
	csh decoder;

	if (!decoder_open(binary, &decoder))
		return false;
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

static struct operand evaluate(const struct step *step, struct operand value, bool narrow)
{
	if (value.base < REGISTER_COUNT)
		value = (struct operand){ step->before[value.base].base,
					  step->before[value.base].offset + value.offset };
	if (value.base == BASE_CONSTANT)
		return (struct operand){ BASE_CONSTANT,
					 narrow ? (uint32_t)value.offset : value.offset };
	return narrow || value.base == BASE_UNKNOWN ? unknown : value;
}

/* Keeps what all paths to the step agree on. */
static void merge(struct step *step, const struct operand *values)
{
	for (int i = 0; i < REGISTER_COUNT; i++) {
		struct operand *own = &step->before[i];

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
	struct operand after[REGISTER_COUNT];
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
	struct operand values[REGISTER_COUNT];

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
			values[i] = start ? unknown : (struct operand){ i, 0 };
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
	struct operand value = instruction->access_size ? instruction->memory : instruction->result;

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
