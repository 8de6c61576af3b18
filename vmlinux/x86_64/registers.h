/* The registers that a uprobe sees, and the calling convention. Both are fixed by the ABI. */
#pragma once

struct pt_regs {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
	__u64 ip, cs, flags, sp, ss;
};

#define REGISTER_ARGUMENTS(r) (r)->di, (r)->si, (r)->dx, (r)->cx, (r)->r8, (r)->r9
#define REGISTER_ARGUMENT_COUNT 6
/* At a function's entry, past the return address. */
#define STACK_ARGUMENTS(r) ((r)->sp + 8)
#define INSTRUCTION_POINTER(r) ((r)->ip)
#define RETURN_VALUE(r) ((r)->ax)
/* Other CPUs see stores in the order they were made. */
#define STORES_ARE_ORDERED
