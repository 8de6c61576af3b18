/* A function's instructions, the same for x86-64 and aarch64, and what its registers hold. */
#pragma once
#include "elf/binary.h"

enum flow {
	FLOW_NEXT,
	FLOW_CALL,
	FLOW_JUMP,
	FLOW_BRANCH, /* a conditional jump */
	FLOW_RETURN,
	FLOW_TRAP,
};

/* Registers are numbered with the arguments first, in the order of the calling convention. */
enum {
	REGISTER_STACK = 31,
	REGISTER_COUNT,
	BASE_CONSTANT = REGISTER_COUNT,
	BASE_UNKNOWN,
};

/* A register, or 0 for BASE_CONSTANT, plus an offset. */
struct operand {
	uint8_t base;
	uint64_t offset;
};

enum { TRACKED_ARGUMENTS = 4 };

struct instruction {
	uint64_t address;
	enum flow flow;
	uint64_t target; /* of a direct call, jump or branch; else 0 */
	bool emulated;	 /* a uprobe here is not single-stepped, on any supported kernel */
	bool is_load, is_store;
	uint8_t access_size; /* bytes; 0 if it touches no memory */

	/* In terms of the registers as they were at the function's entry, on every path here: */
	struct operand memory;			     /* the address that it accesses */
	struct operand result;			     /* what it puts in a register, or stores */
	struct operand arguments[TRACKED_ARGUMENTS]; /* before it runs */
	uint32_t intact;			     /* a bit for each register that is as it was */
};

typedef VEC(struct instruction) instruction_list;

struct function {
	struct span span;
	instruction_list code;
};

/*
 * Decodes a whole function from its first byte. Returns false, leaving it empty, if it lies
 * outside .text, is implausibly long, or holds an instruction of unknown length.
 */
bool function_decode(const struct binary *binary, struct span span, struct function *function);
void function_free(struct function *function);

/* Where a call or jump leads, looking through the PLT and the GOT; 0 if not into this file. */
uint64_t instruction_callee(const struct binary *binary, const struct instruction *instruction);
/* The fixed address that it accesses or computes, or 0. */
uint64_t instruction_reference(const struct instruction *instruction);

/*
 * Adds the instructions by which the function leaves: FLOW_RETURN, and FLOW_JUMP or FLOW_BRANCH for
 * a tail call, which has the stack as it was at the entry. Looks into the parts that the compiler
 * moved away as cold. Returns false if there may be other exits. Exceptions and longjmp are not
 * seen.
 */
bool function_exits(const struct binary *binary, const struct function *function,
		    instruction_list *exits);

typedef VEC(struct function) function_list;

/*
 * Adds the functions within `range` that call, jump to or refer to an address, unless the list has
 * them. Returns false if there may be others: too many, or one that cannot be decoded.
 */
bool functions_using(const struct binary *binary, struct span range, uint64_t address,
		     function_list *users);
/* The same for strings in .rodata that start with `text`. */
void functions_using_text(const struct binary *binary, struct span range, const char *text,
			  function_list *users);
/* The one function that uses such a string; size 0 if there are none or several. */
struct span function_with_text(const struct binary *binary, struct span range, const char *text);

typedef void (*text_visitor)(void *context, uint64_t address, const char *text);

/*
 * Passes each string that code within `range` seems to take the address of, with the address of
 * that code, in order. It decodes nothing, so it is quick and may be wrong. Some texts are "".
 */
void texts_visit(const struct binary *binary, struct span range, text_visitor visit, void *context);
void functions_free(function_list *functions);

static inline bool value_is(struct operand value, unsigned base, uint64_t offset)
{
	return value.base == base && value.offset == offset;
}

static inline unsigned argument_registers(const struct binary *binary)
{
	return binary->is_arm64 ? 8 : 6;
}
