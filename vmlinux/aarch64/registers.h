/* The registers that a uprobe sees, and the calling convention. Both are fixed by the ABI. */
#pragma once

struct pt_regs {
	__u64 x[31];
	__u64 sp, pc, pstate;
};

#define REGISTER_ARGUMENTS(r) \
	(r)->x[0], (r)->x[1], (r)->x[2], (r)->x[3], (r)->x[4], (r)->x[5], (r)->x[6], (r)->x[7]
#define REGISTER_ARGUMENT_COUNT 8
#define STACK_ARGUMENTS(r) ((r)->sp)
#define INSTRUCTION_POINTER(r) ((r)->pc)
#define LINK_REGISTER(r) ((r)->x[30])
#define RETURN_VALUE(r) ((r)->x[0])
