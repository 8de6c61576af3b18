#include "elf/decode.h"
#include <string.h>

static bool is_narrow(unsigned name)
{
	return (name >= ARM64_REG_W0 && name <= ARM64_REG_W30) || name == ARM64_REG_WZR;
}

uint8_t arm64_register(unsigned name)
{
	if (name >= ARM64_REG_X0 && name <= ARM64_REG_X28)
		return name - ARM64_REG_X0;
	if (name >= ARM64_REG_W0 && name <= ARM64_REG_W30)
		return name - ARM64_REG_W0;
	switch (name) {
	case ARM64_REG_X29:
		return 29;
	case ARM64_REG_X30:
		return 30;
	case ARM64_REG_SP:
	case ARM64_REG_WSP:
		return REGISTER_STACK;
	case ARM64_REG_XZR:
	case ARM64_REG_WZR:
		return BASE_CONSTANT;
	default:
		return BASE_UNKNOWN;
	}
}

enum flow arm64_flow(const cs_insn *raw)
{
	arm64_cc condition = raw->detail->arm64.cc;

	switch (raw->id) {
	case ARM64_INS_BL:
	case ARM64_INS_BLR:
		return FLOW_CALL;
	case ARM64_INS_B:
	case ARM64_INS_BR:
		return condition == ARM64_CC_INVALID ? FLOW_JUMP : FLOW_BRANCH;
	case ARM64_INS_CBZ:
	case ARM64_INS_CBNZ:
	case ARM64_INS_TBZ:
	case ARM64_INS_TBNZ:
		return FLOW_BRANCH;
	case ARM64_INS_RET:
		return FLOW_RETURN;
	case ARM64_INS_BRK:
		return FLOW_TRAP;
	default:
		return FLOW_NEXT;
	}
}

static struct operand value_of(const cs_arm64_op *operand)
{
	if (operand->type == ARM64_OP_IMM && operand->shift.type <= ARM64_SFT_LSL)
		return (struct operand){ BASE_CONSTANT,
					 (uint64_t)operand->imm << operand->shift.value };
	if (operand->type == ARM64_OP_REG && operand->shift.type == ARM64_SFT_INVALID)
		return (struct operand){ arm64_register(operand->reg), 0 };
	return (struct operand){ BASE_UNKNOWN, 0 };
}

/* The few ways in which compilers load a constant or move a pointer. */
static struct operand result_of(const cs_insn *raw)
{
	const cs_arm64_op *operands = raw->detail->arm64.operands;

	switch (raw->id) {
	case ARM64_INS_MOV:
	case ARM64_INS_MOVZ:
	case ARM64_INS_ADR:
	case ARM64_INS_ADRP:
		return value_of(&operands[1]);
	case ARM64_INS_ORR: /* with the zero register, for constants that are a run of ones */
		if (value_of(&operands[1]).base != BASE_CONSTANT)
			break;
		return value_of(&operands[2]);
	case ARM64_INS_ADD:
		if (operands[2].type != ARM64_OP_IMM)
			break;
		return (struct operand){ value_of(&operands[1]).base,
					 value_of(&operands[2]).offset };
	case ARM64_INS_SUB:
		if (operands[2].type != ARM64_OP_IMM)
			break;
		return (struct operand){ value_of(&operands[1]).base,
					 -value_of(&operands[2]).offset };
	case ARM64_INS_STR:
		return value_of(&operands[0]);
	default:
		break;
	}
	return (struct operand){ BASE_UNKNOWN, 0 };
}

uint8_t arm64_access_size(const cs_insn *raw, unsigned name)
{
	switch (raw->mnemonic[strlen(raw->mnemonic) - 1]) {
	case 'b':
		return 1;
	case 'h':
		return 2;
	case 'w':
		return 4;
	default:
		return is_narrow(name) ? 4 : 8;
	}
}

void decode_arm64(const cs_insn *raw, struct instruction *instruction, struct effect *effect)
{
	const cs_arm64 *arm64 = &raw->detail->arm64;
	enum flow flow = arm64_flow(raw);
	bool loads = !strncmp(raw->mnemonic, "ld", 2), stores = !strncmp(raw->mnemonic, "st", 2);
	/* An exclusive store writes its status to the first operand. */
	bool only_reads = flow != FLOW_NEXT || (stores && !strchr(raw->mnemonic, 'x')) ||
			  raw->id == ARM64_INS_CMP || raw->id == ARM64_INS_CMN ||
			  raw->id == ARM64_INS_TST || raw->id == ARM64_INS_CCMP ||
			  raw->id == ARM64_INS_CCMN;

	instruction->flow = flow;
	/* As arm_probe_decode_insn() of the kernel decides it. */
	instruction->emulated = (flow != FLOW_NEXT && flow != FLOW_TRAP) ||
				raw->id == ARM64_INS_ADR || raw->id == ARM64_INS_ADRP;
	effect->written = flow == FLOW_CALL || raw->id == ARM64_INS_SVC ? ARM64_CALLER_SAVED : 0;
	effect->result = result_of(raw);

	for (int i = 0; i < arm64->op_count; i++) {
		const cs_arm64_op *operand = &arm64->operands[i];

		if (operand->type == ARM64_OP_IMM && flow != FLOW_NEXT && flow != FLOW_TRAP) {
			instruction->target =
				operand->imm; /* the last: tbz has a bit number first */
		} else if (operand->type == ARM64_OP_REG && (i == 0 ? !only_reads : loads)) {
			effect->destination = arm64_register(operand->reg);
			effect->written |= register_bit(effect->destination);
		} else if (operand->type == ARM64_OP_MEM && (loads || stores)) {
			uint8_t base = arm64_register(operand->mem.base);

			if (operand->mem.index == ARM64_REG_INVALID)
				effect->memory = (struct operand){ base, operand->mem.disp };
			if (arm64->writeback)
				effect->written |= register_bit(base);
			instruction->access_size = arm64_access_size(raw, arm64->operands[0].reg);
			instruction->is_load = loads;
			instruction->is_store = stores;
		}
	}
	effect->narrow = arm64->op_count && is_narrow(arm64->operands[0].reg);
	if (arm64->writeback && (loads || effect->memory.base == REGISTER_STACK)) {
		/* The base moves by the offset in the address, or by an operand after that. */
		const cs_arm64_op *last = &arm64->operands[arm64->op_count - 1];

		effect->destination = effect->memory.base;
		effect->narrow = false;
		effect->result = effect->memory;
		if (last->type == ARM64_OP_IMM)
			effect->result.offset = last->imm;
		else if (last->type != ARM64_OP_MEM)
			effect->result.base = BASE_UNKNOWN;
	}
}
