/* Between code.c and the decoder of each architecture. */
#pragma once
#include "elf/code.h"
#include <capstone/capstone.h>

enum {
	X86_RAX = 6,
	/* A bit for each register that a call may change. */
	X86_CALLER_SAVED = (1 << 9) - 1,
	ARM64_CALLER_SAVED = ((1 << 19) - 1) | 1 << 30,
};

/* capstone's decoder for the file, with details. cs_close() ends it. */
bool decoder_open(const struct binary *binary, csh *decoder);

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

/* The number of the register that capstone names so; BASE_UNKNOWN if it is no general one. */
uint8_t x86_register(unsigned name);
uint8_t arm64_register(unsigned name);
enum flow arm64_flow(const cs_insn *raw);
/* Of a load or store of that general register; otherwise only "not 0" is meaningful. */
uint8_t arm64_access_size(const cs_insn *raw, unsigned name);

static inline uint32_t register_bit(unsigned number)
{
	return number < REGISTER_COUNT ? 1U << number : 0;
}
