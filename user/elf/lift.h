/* Machine code as a few kinds of simple action, the same for x86-64 and aarch64. */
#pragma once
#include "elf/decode.h"

/* Actions work on slots: the general registers, as code.h numbers them, and then these. */
enum {
	SLOT_VECTORS = REGISTER_COUNT,
	SLOT_ZERO = SLOT_VECTORS + 32, /* always 0; what is written to it is lost */
	SLOT_ADDRESS,
	SLOT_FIRST, /* for an instruction's operands */
	SLOT_SECOND,
	SLOT_COUNT,
};

enum action_kind {
	ACTION_SUM,	/* to = a + b * factor + number */
	ACTION_PRODUCT, /* to = a * b */
	ACTION_LOAD,	/* to = the `size` bytes at a + number */
	ACTION_STORE,	/* the `size` bytes at a + number = b */
	ACTION_COMPARE, /* a with b */
	ACTION_OTHER,	/* to = some function of a and b, for which `number` stands */
	ACTION_CALL,	/* of the address in a, or with SLOT_ZERO of a fixed one */
	ACTION_JUMP,	/* to `number`, or with 0 to an address that is computed */
	ACTION_BRANCH,	/* perhaps to `number` */
	ACTION_END,
};

struct code_action {
	uint64_t address; /* of its instruction */
	enum action_kind kind;
	uint8_t to, a, b, size;
	uint64_t factor, number;
};

typedef VEC(struct code_action) action_list;

/*
 * Each adds the actions of one instruction, without their address. Unlike the decoders of
 * decode.h they may be inexact: no probe rests on them, and no single action is believed.
 */
void lift_x86(const cs_insn *raw, action_list *actions);
void lift_arm64(const cs_insn *raw, action_list *actions);

/* Gives `to`. */
static inline uint8_t add_sum(action_list *actions, uint8_t to, uint8_t a, uint8_t b,
			      uint64_t factor, uint64_t number)
{
	*vec_push(actions) = (struct code_action){
		.kind = ACTION_SUM, .to = to, .a = a, .b = b, .factor = factor, .number = number
	};
	return to;
}

static inline uint8_t add_constant(action_list *actions, uint8_t to, uint64_t number)
{
	return add_sum(actions, to, SLOT_ZERO, SLOT_ZERO, 0, number);
}

static inline void add_action(action_list *actions, enum action_kind kind, uint8_t to, uint8_t a,
			      uint8_t b, uint64_t number)
{
	*vec_push(actions) =
		(struct code_action){ .kind = kind, .to = to, .a = a, .b = b, .number = number };
}

/* Loads a slot from, or stores it at, SLOT_ADDRESS plus an offset. */
static inline void add_access(action_list *actions, enum action_kind kind, uint8_t slot,
			      uint8_t size, uint64_t offset)
{
	*vec_push(actions) = (struct code_action){ .kind = kind,
						   .to = kind == ACTION_LOAD ? slot : SLOT_ZERO,
						   .a = SLOT_ADDRESS,
						   .b = kind == ACTION_LOAD ? SLOT_ZERO : slot,
						   .size = size,
						   .number = offset };
}
