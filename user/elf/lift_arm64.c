#include "elf/lift.h"
#include <string.h>

/* The vector registers, by the width in bytes under which they are named. */
static const struct {
	unsigned first;
	uint8_t size;
} vectors[] = { { ARM64_REG_B0, 1 }, { ARM64_REG_H0, 2 },  { ARM64_REG_S0, 4 },
		{ ARM64_REG_D0, 8 }, { ARM64_REG_Q0, 16 }, { ARM64_REG_V0, 16 } };

static uint8_t slot_of(unsigned name)
{
	for (size_t i = 0; i < ARRAY_LEN(vectors); i++)
		if (name - vectors[i].first < 32)
			return SLOT_VECTORS + name - vectors[i].first;

	uint8_t number = arm64_register(name);
	return number < REGISTER_COUNT ? number : SLOT_ZERO;
}

static uint8_t access_size(const cs_insn *raw, unsigned name)
{
	for (size_t i = 0; i < ARRAY_LEN(vectors); i++)
		if (name - vectors[i].first < 32)
			return vectors[i].size;
	return arm64_access_size(raw, name);
}

static uint64_t factor_of(const cs_arm64_op *operand)
{
	return UINT64_C(1) << (operand->shift.type == ARM64_SFT_LSL ? operand->shift.value & 63
								    : 0);
}

/* The slot that holds an operand's value, before any shift: its register, or else `spare`. */
static uint8_t read_operand(const cs_insn *raw, int index, uint8_t spare, action_list *actions)
{
	const cs_arm64_op *operand = &raw->detail->arm64.operands[index];

	if (index >= raw->detail->arm64.op_count)
		return SLOT_ZERO;
	if (operand->type == ARM64_OP_IMM)
		return add_constant(actions, spare, operand->imm);
	return operand->type == ARM64_OP_REG ? slot_of(operand->reg) : SLOT_ZERO;
}

static void lift_access(const cs_insn *raw, int memory_at, action_list *actions)
{
	const cs_arm64 *arm64 = &raw->detail->arm64;
	const cs_arm64_op *memory = &arm64->operands[memory_at];
	bool loads = raw->mnemonic[0] == 'l';
	/* An exclusive store writes its status to the first operand. */
	int first = !loads && strchr(raw->mnemonic, 'x');
	uint8_t base = slot_of(memory->mem.base);

	add_sum(actions, SLOT_ADDRESS, base, slot_of(memory->mem.index), factor_of(memory),
		memory->mem.disp);
	for (int i = first; i < memory_at && arm64->operands[i].type == ARM64_OP_REG; i++) {
		unsigned name = arm64->operands[i].reg;
		uint8_t size = access_size(raw, name);

		add_access(actions, loads ? ACTION_LOAD : ACTION_STORE, slot_of(name), size,
			   (uint64_t)(i - first) * size);
	}
	if (arm64->writeback)
		add_sum(actions, base, base, read_operand(raw, memory_at + 1, SLOT_FIRST, actions),
			1, memory->mem.disp);
}

/* False if it does not change the flow. */
static bool lift_flow(const cs_insn *raw, action_list *actions)
{
	static const enum action_kind kinds[] = {
		[FLOW_CALL] = ACTION_CALL,     [FLOW_JUMP] = ACTION_JUMP,
		[FLOW_BRANCH] = ACTION_BRANCH, [FLOW_RETURN] = ACTION_END,
		[FLOW_TRAP] = ACTION_END,
	};
	const cs_arm64 *arm64 = &raw->detail->arm64;
	const cs_arm64_op *last = &arm64->operands[MAX(arm64->op_count, 1) - 1];
	enum flow flow = arm64_flow(raw);

	if (flow == FLOW_NEXT)
		return false;
	if (arm64->op_count > 1)
		add_action(actions, ACTION_COMPARE, SLOT_ZERO, slot_of(arm64->operands[0].reg),
			   SLOT_ZERO, 0);
	add_action(actions, kinds[flow], SLOT_ZERO,
		   last->type == ARM64_OP_REG ? slot_of(last->reg) : SLOT_ZERO, SLOT_ZERO,
		   last->type == ARM64_OP_IMM ? last->imm : 0);
	return true;
}

/* An instruction that computes its first operand from the others. */
static void lift_arithmetic(const cs_insn *raw, action_list *actions)
{
	const cs_arm64_op *operands = raw->detail->arm64.operands;
	uint8_t to = slot_of(operands[0].reg), a = read_operand(raw, 1, SLOT_FIRST, actions);
	uint8_t b = read_operand(raw, 2, SLOT_SECOND, actions);
	uint64_t factor = factor_of(&operands[1]);

	switch (raw->id) {
	case ARM64_INS_MOV:
	case ARM64_INS_MOVZ:
	case ARM64_INS_FMOV:
	case ARM64_INS_ADR:
	case ARM64_INS_ADRP:
	case ARM64_INS_SXTW:
		add_sum(actions, to, SLOT_ZERO, a, factor, 0);
		return;
	case ARM64_INS_MOVK: /* compilers use it on bits that are 0 */
		add_sum(actions, to, to, a, factor, 0);
		return;
	case ARM64_INS_MOVN:
		add_sum(actions, to, SLOT_ZERO, a, -factor, -1);
		return;
	case ARM64_INS_ADD:
		add_sum(actions, to, a, b, factor_of(&operands[2]), 0);
		return;
	case ARM64_INS_SUB:
		add_sum(actions, to, a, b, -factor_of(&operands[2]), 0);
		return;
	case ARM64_INS_MUL:
	case ARM64_INS_SMULL:
	case ARM64_INS_UMULL:
	case ARM64_INS_MADD:
	case ARM64_INS_SMADDL:
	case ARM64_INS_UMADDL:
		add_action(actions, ACTION_PRODUCT, SLOT_FIRST, a, b, 0);
		add_sum(actions, to, read_operand(raw, 3, SLOT_SECOND, actions), SLOT_FIRST, 1, 0);
		return;
	default:
		break;
	}
	bool shifts = raw->id == ARM64_INS_LSL || raw->id == ARM64_INS_SBFIZ ||
		      raw->id == ARM64_INS_UBFIZ;
	if (shifts && operands[2].type == ARM64_OP_IMM)
		add_sum(actions, to, SLOT_ZERO, a, UINT64_C(1) << (operands[2].imm & 63), 0);
	else if (raw->id == ARM64_INS_ORR && a == SLOT_ZERO) /* a constant that is a run of ones */
		add_sum(actions, to, b, SLOT_ZERO, 0, 0);
	else
		add_action(actions, ACTION_OTHER, to, a, b, raw->id);
}

void lift_arm64(const cs_insn *raw, action_list *actions)
{
	const cs_arm64 *arm64 = &raw->detail->arm64;

	if (lift_flow(raw, actions) || !arm64->op_count || arm64->operands[0].type != ARM64_OP_REG)
		return;
	for (int i = 1; i < arm64->op_count; i++) {
		if (arm64->operands[i].type == ARM64_OP_MEM) {
			lift_access(raw, i, actions);
			return;
		}
	}
	if (raw->id != ARM64_INS_CMP && raw->id != ARM64_INS_CCMP && raw->id != ARM64_INS_CMN &&
	    raw->id != ARM64_INS_CCMN && raw->id != ARM64_INS_TST) {
		lift_arithmetic(raw, actions);
		return;
	}
	uint8_t b = read_operand(raw, 1, SLOT_SECOND, actions);
	add_action(actions,
		   raw->id == ARM64_INS_CMP || raw->id == ARM64_INS_CCMP ? ACTION_COMPARE
									 : ACTION_OTHER,
		   SLOT_ZERO, slot_of(arm64->operands[0].reg), b, raw->id);
}
