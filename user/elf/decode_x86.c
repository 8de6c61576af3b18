#include "elf/decode.h"

enum { RBP = 10 };

uint8_t x86_register(unsigned name)
{
#define OLD(x) X86_REG_R##x, X86_REG_E##x, X86_REG_##x
#define NEW(n) X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B
	static const uint16_t names[][5] = {
		{ OLD(DI), X86_REG_DIL },
		{ OLD(SI), X86_REG_SIL },
		{ OLD(DX), X86_REG_DL, X86_REG_DH },
		{ OLD(CX), X86_REG_CL, X86_REG_CH },
		{ NEW(8) },
		{ NEW(9) },
		{ OLD(AX), X86_REG_AL, X86_REG_AH },
		{ NEW(10) },
		{ NEW(11) },
		{ OLD(BX), X86_REG_BL, X86_REG_BH },
		{ OLD(BP), X86_REG_BPL },
		{ NEW(12) },
		{ NEW(13) },
		{ NEW(14) },
		{ NEW(15) },
		{ OLD(SP), X86_REG_SPL },
	};

	for (size_t i = 0; name != X86_REG_INVALID && i < ARRAY_LEN(names); i++)
		for (size_t j = 0; j < ARRAY_LEN(names[i]); j++)
			if (names[i][j] == name)
				return i == ARRAY_LEN(names) - 1 ? REGISTER_STACK : i;
	return BASE_UNKNOWN;
}

static uint32_t written_by(csh decoder, const cs_insn *raw)
{
	cs_regs read, written;
	uint8_t read_count, written_count;
	uint32_t bits = 0;

	if (cs_regs_access(decoder, raw, read, &read_count, written, &written_count))
		return UINT32_MAX;
	for (int i = 0; i < written_count; i++)
		bits |= register_bit(x86_register(written[i]));
	return bits;
}

static struct operand address_of(const cs_insn *raw, const x86_op_mem *memory)
{
	if (memory->index != X86_REG_INVALID || memory->segment != X86_REG_INVALID)
		return (struct operand){ BASE_UNKNOWN, 0 };
	if (memory->base == X86_REG_RIP)
		return (struct operand){ BASE_CONSTANT, raw->address + raw->size + memory->disp };
	return (struct operand){ x86_register(memory->base), memory->disp };
}

static enum flow flow_of(csh decoder, const cs_insn *raw)
{
	if (raw->id == X86_INS_JMP)
		return FLOW_JUMP;
	if (raw->id == X86_INS_UD2 || raw->id == X86_INS_INT3 || raw->id == X86_INS_HLT)
		return FLOW_TRAP;
	if (cs_insn_group(decoder, raw, CS_GRP_CALL))
		return FLOW_CALL;
	if (cs_insn_group(decoder, raw, CS_GRP_RET))
		return FLOW_RETURN;
	if (cs_insn_group(decoder, raw, CS_GRP_JUMP) ||
	    cs_insn_group(decoder, raw, CS_GRP_BRANCH_RELATIVE))
		return FLOW_BRANCH;
	return FLOW_NEXT;
}

/* As branch_setup_xol_ops() and push_setup_xol_ops() of the kernel decide it. */
static bool is_emulated(const cs_insn *raw)
{
	const cs_x86 *x86 = &raw->detail->x86;
	uint8_t opcode = x86->opcode[0];

	if (opcode >= 0x50 && opcode <= 0x57)
		return raw->size == 1 || (raw->size == 2 && raw->bytes[0] == 0x41);
	if (x86->prefix[2] == X86_PREFIX_OPSIZE)
		return false;
	return opcode == 0xe8 || opcode == 0xe9 || opcode == 0xeb || (opcode & 0xf0) == 0x70 ||
	       (opcode == 0x0f && (x86->opcode[1] & 0xf0) == 0x80) ||
	       (opcode == 0x90 && raw->size == 1);
}

/* The few ways in which compilers load a constant or move a pointer. */
static struct operand result_of(const cs_insn *raw)
{
	const cs_x86_op *to = &raw->detail->x86.operands[0], *from = to + 1;
	uint8_t own = to->type == X86_OP_REG ? x86_register(to->reg) : BASE_UNKNOWN;
	bool moves = raw->id == X86_INS_MOV || raw->id == X86_INS_MOVABS;

	if (raw->detail->x86.op_count != 2 || to->size < 4)
		return (struct operand){ BASE_UNKNOWN, 0 };
	if (moves && from->type == X86_OP_IMM)
		return (struct operand){ BASE_CONSTANT, from->imm };
	if (moves && from->type == X86_OP_REG)
		return (struct operand){ x86_register(from->reg), 0 };
	if (raw->id == X86_INS_LEA)
		return address_of(raw, &from->mem);
	if (raw->id == X86_INS_ADD && from->type == X86_OP_IMM)
		return (struct operand){ own, from->imm };
	if (raw->id == X86_INS_SUB && from->type == X86_OP_IMM)
		return (struct operand){ own, -(uint64_t)from->imm };
	if (raw->id == X86_INS_XOR && from->type == X86_OP_REG && x86_register(from->reg) == own)
		return (struct operand){ BASE_CONSTANT, 0 };
	return (struct operand){ BASE_UNKNOWN, 0 };
}

static void move_stack(const cs_insn *raw, struct effect *effect)
{
	if (effect->narrow || effect->destination == REGISTER_STACK)
		return;
	if (raw->id == X86_INS_PUSH)
		effect->result = (struct operand){ REGISTER_STACK, -8 };
	else if (raw->id == X86_INS_POP)
		effect->result = (struct operand){ REGISTER_STACK, 8 };
	else if (raw->id == X86_INS_LEAVE)
		effect->result = (struct operand){ RBP, 8 };
	else
		return;
	effect->destination = REGISTER_STACK;
}

void decode_x86(csh decoder, const cs_insn *raw, struct instruction *instruction,
		struct effect *effect)
{
	const cs_x86 *x86 = &raw->detail->x86;
	enum flow flow = flow_of(decoder, raw);
	bool swaps = raw->id == X86_INS_XCHG || raw->id == X86_INS_XADD;
	/* capstone's own account of what is written has gaps, so assume the first operand is. */
	bool only_reads = flow != FLOW_NEXT || raw->id == X86_INS_CMP || raw->id == X86_INS_TEST ||
			  raw->id == X86_INS_PUSH || raw->id == X86_INS_NOP;

	instruction->flow = flow;
	instruction->emulated = is_emulated(raw);
	effect->written = flow == FLOW_CALL ? X86_CALLER_SAVED : written_by(decoder, raw);
	if (raw->id == X86_INS_SYSCALL)
		effect->written |= X86_CALLER_SAVED;
	if (raw->id == X86_INS_CMPXCHG)
		effect->written |= register_bit(X86_RAX);
	effect->result = result_of(raw);

	for (int i = 0; i < x86->op_count; i++) {
		const cs_x86_op *operand = &x86->operands[i];
		bool written = swaps || (i == 0 && !only_reads);

		if (operand->type == X86_OP_IMM && flow != FLOW_NEXT && flow != FLOW_RETURN) {
			instruction->target = operand->imm;
		} else if (operand->type == X86_OP_REG && written) {
			effect->destination = x86_register(operand->reg);
			effect->written |= register_bit(effect->destination);
		} else if (operand->type == X86_OP_MEM && raw->id != X86_INS_LEA &&
			   raw->id != X86_INS_NOP) {
			effect->memory = address_of(raw, &operand->mem);
			instruction->access_size = operand->size;
			instruction->is_store = written;
			instruction->is_load = !written || raw->id != X86_INS_MOV;
		}
	}
	effect->narrow = x86->op_count && x86->operands[0].size < 8;
	move_stack(raw, effect);
}
