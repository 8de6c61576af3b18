/* What the iterator in saved_registers.bpf.c writes for each thread. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif

enum { MAX_REGISTER_WORDS = 34 };

struct saved_registers_record {
	__u64 tid;
	__u64 switches;			 /* read before the registers */
	__u64 words[MAX_REGISTER_WORDS]; /* the architecture's struct pt_regs */
};
