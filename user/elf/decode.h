/* Between code.c and the decoder of each architecture. */
#pragma once
#include "elf/code.h"
#include <capstone/capstone.h>

/* What one instruction does, in terms of the registers just before it. */
struct effect {
	uint32_t written;    /* a bit a register; too many is safe, too few is not */
	uint8_t destination; /* the register that gets `result`, or BASE_UNKNOWN */
	bool narrow;	     /* only the low 32 bits of `result` count */
	struct operand result, memory;
};

/* Both are given an instruction that does nothing known, and fill in the rest. */
void decode_x86(csh decoder, const cs_insn *raw, struct instruction *instruction,
		struct effect *effect);
void decode_arm64(const cs_insn *raw, struct instruction *instruction, struct effect *effect);

static inline uint32_t register_bit(unsigned number)
{
	return number < REGISTER_COUNT ? 1U << number : 0;
}
