/* Where a process has its code, and where it may have stacks, from one reading of its mappings. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* The executable part of one file, or the vDSO. */
struct code_range {
	uint64_t start, end;
	uint64_t first_end; /* of its first mapping; mprotect() can split it into several */
	uint64_t offset;    /* of `start` in the file */
	uint64_t inode;	    /* 0 for the vDSO */
	char *name;	    /* of the file, without the folder; cleaned */
};

struct data_range {
	uint64_t start, end;
};

struct address_space {
	pid_t pid;
	VEC(struct code_range) code; /* by address */
	VEC(struct data_range) data; /* the same; private, writable and of no file */
};

/* 0 or -errno. address_space_free() is needed either way. */
int address_space_read(struct address_space *space, pid_t pid);
void address_space_free(struct address_space *space);

/* NULL if the address is in none. */
const struct code_range *code_range_at(const struct address_space *space, uint64_t address);
const struct data_range *data_range_at(const struct address_space *space, uint64_t address);

/* Opens the very file that is mapped. A descriptor, or -errno. */
int code_range_open(const struct address_space *space, const struct code_range *code);
