#include "elf/lift.h"
#include <string.h>

enum { RDX = 2 };

static uint8_t slot_of(unsigned name)
{
	if (name >= X86_REG_XMM0 && name <= X86_REG_XMM31)
		return SLOT_VECTORS + name - X86_REG_XMM0;
	if (name >= X86_REG_YMM0 && name <= X86_REG_YMM31)
		return SLOT_VECTORS + name - X86_REG_YMM0;

	uint8_t number = x86_register(name);
	return number < REGISTER_COUNT ? number : SLOT_ZERO;
}

static void compute_address(const cs_insn *raw, const x86_op_mem *memory, uint8_t to,
			    action_list *actions)
{
	uint64_t from = memory->base == X86_REG_RIP ? raw->address + raw->size : 0;

	add_sum(actions, to, slot_of(memory->base), slot_of(memory->index), memory->scale,
		from + memory->disp);
}

/* The slot that holds an operand's value: its register, or else `spare`. */
static uint8_t read_operand(const cs_insn *raw, int index, uint8_t spare, action_list *actions)
{
	const cs_x86_op *operand = &raw->detail->x86.operands[index];

	if (index >= raw->detail->x86.op_count)
		return SLOT_ZERO;
	if (operand->type == X86_OP_REG)
		return slot_of(operand->reg);
	if (operand->type == X86_OP_IMM)
		return add_constant(actions, spare, operand->imm);
	compute_address(raw, &operand->mem, SLOT_ADDRESS, actions);
	add_access(actions, ACTION_LOAD, spare, operand->size, 0);
	return spare;
}

static void write_first_operand(const cs_insn *raw, uint8_t from, action_list *actions)
{
	const cs_x86_op *operand = &raw->detail->x86.operands[0];

	if (operand->type == X86_OP_REG) {
		add_sum(actions, slot_of(operand->reg), from, SLOT_ZERO, 0, 0);
	} else if (operand->type == X86_OP_MEM) {
		compute_address(raw, &operand->mem, SLOT_ADDRESS, actions);
		add_access(actions, ACTION_STORE, from, operand->size, 0);
	}
}

/* An instruction that works on its first operand and its second. */
static void lift_arithmetic(const cs_insn *raw, action_list *actions)
{
	const cs_x86 *x86 = &raw->detail->x86;
	const cs_x86_op *to = x86->operands, *from = to + 1;
	int skipped = x86->op_count == 3 && raw->id == X86_INS_IMUL;
	uint8_t a = read_operand(raw, skipped, SLOT_FIRST, actions);
	uint8_t b = read_operand(raw, skipped + 1, SLOT_SECOND, actions);
	uint8_t result = to->type == X86_OP_REG ? slot_of(to->reg) : SLOT_FIRST;

	if (raw->id == X86_INS_CMP || (raw->id == X86_INS_TEST && a == b)) {
		add_action(actions, ACTION_COMPARE, SLOT_ZERO, a, a == b ? SLOT_ZERO : b, 0);
		return;
	}
	if (raw->id == X86_INS_TEST || raw->id == X86_INS_BT) {
		add_action(actions, ACTION_OTHER, SLOT_ZERO, a, b, X86_INS_AND);
		return;
	}
	if (raw->id == X86_INS_ADD || raw->id == X86_INS_SUB)
		add_sum(actions, result, a, b, raw->id == X86_INS_ADD ? 1 : -1, 0);
	else if (raw->id == X86_INS_INC || raw->id == X86_INS_DEC)
		add_sum(actions, result, a, SLOT_ZERO, 0, raw->id == X86_INS_INC ? 1 : -1);
	else if (raw->id == X86_INS_SHL && from->type == X86_OP_IMM)
		add_sum(actions, result, SLOT_ZERO, a, UINT64_C(1) << (from->imm & 63), 0);
	else if (raw->id == X86_INS_IMUL)
		add_action(actions, ACTION_PRODUCT, result, a, b, 0);
	else if (a == b && (raw->id == X86_INS_XOR || raw->id == X86_INS_PXOR))
		add_constant(actions, result, 0);
	else
		add_action(actions, ACTION_OTHER, result, a, b, raw->id);
	if (to->type == X86_OP_MEM)
		write_first_operand(raw, result, actions);
}

static void lift_jump(const cs_insn *raw, enum action_kind kind, action_list *actions)
{
	const cs_x86_op *target = raw->detail->x86.operands;
	bool is_direct = target->type == X86_OP_IMM;

	add_action(actions, kind, SLOT_ZERO,
		   is_direct ? SLOT_ZERO : read_operand(raw, 0, SLOT_FIRST, actions), SLOT_ZERO,
		   is_direct ? target->imm : 0);
}

static void lift_stack(const cs_insn *raw, action_list *actions)
{
	bool pushes = raw->id == X86_INS_PUSH;
	uint8_t slot = read_operand(raw, 0, SLOT_FIRST, actions);

	add_sum(actions, SLOT_ADDRESS, REGISTER_STACK, SLOT_ZERO, 0, pushes ? -8 : 0);
	add_access(actions, pushes ? ACTION_STORE : ACTION_LOAD, slot, 8, 0);
	add_sum(actions, REGISTER_STACK, REGISTER_STACK, SLOT_ZERO, 0, pushes ? -8 : 8);
}

static bool starts_with(const cs_insn *raw, const char *start)
{
	return !strncmp(raw->mnemonic, start, strlen(start));
}

void lift_x86(const cs_insn *raw, action_list *actions)
{
	const cs_x86 *x86 = &raw->detail->x86;
	bool divides = raw->id == X86_INS_DIV || raw->id == X86_INS_IDIV;

	if (raw->id == X86_INS_RET || raw->id == X86_INS_UD2) {
		add_action(actions, ACTION_END, SLOT_ZERO, SLOT_ZERO, SLOT_ZERO, 0);
	} else if (!x86->op_count || raw->id == X86_INS_NOP) {
		return;
	} else if (raw->id == X86_INS_CALL || raw->id == X86_INS_JMP) {
		lift_jump(raw, raw->id == X86_INS_CALL ? ACTION_CALL : ACTION_JUMP, actions);
	} else if (starts_with(raw, "j")) {
		lift_jump(raw, ACTION_BRANCH, actions);
	} else if (raw->id == X86_INS_PUSH || raw->id == X86_INS_POP) {
		lift_stack(raw, actions);
	} else if (raw->id == X86_INS_LEA) {
		compute_address(raw, &x86->operands[1].mem, slot_of(x86->operands[0].reg), actions);
	} else if (starts_with(raw, "mov") || starts_with(raw, "vmov")) {
		write_first_operand(raw, read_operand(raw, 1, SLOT_SECOND, actions), actions);
	} else if (starts_with(raw, "set")) {
		add_action(actions, ACTION_OTHER, SLOT_FIRST, SLOT_ZERO, SLOT_ZERO, X86_INS_SETE);
		write_first_operand(raw, SLOT_FIRST, actions);
	} else if (divides || (x86->op_count == 1 && strstr(raw->mnemonic, "mul"))) {
		uint8_t by = read_operand(raw, 0, SLOT_SECOND, actions);

		add_action(actions, ACTION_OTHER, X86_RAX, X86_RAX, by, raw->id);
		add_action(actions, ACTION_OTHER, RDX, SLOT_ZERO, SLOT_ZERO, raw->id);
	} else {
		lift_arithmetic(raw, actions);
	}
}
