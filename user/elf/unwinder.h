/* What crosses the sandbox's wall when threads are unwound, and the code inside it. */
#pragma once
#include "elf/unwind.h"

enum { MAX_UNWOUND_FILES = 96, MAX_STACK_FRAMES = 256 };

struct unwinder_file {
	const struct code_range *code;
	int fd; /* or -1 for the vDSO */
};

struct unwinder_input {
	const struct unwind_request *threads;
	size_t thread_count;
	struct unwinder_file files[MAX_UNWOUND_FILES];
	size_t file_count;
};

struct unwound_frame {
	uint64_t file;	  /* its place in the input */
	uint64_t address; /* in that file's own space */
};

struct unwound_thread {
	uint32_t frame_count;
	uint32_t complete; /* not bool: what comes back may hold any bits */
	struct unwound_frame frames[MAX_STACK_FRAMES];
};

/* `output` has one for each thread, all zeros. It frees nothing, as the child ends with it. */
void unwinder_run(const struct unwinder_input *input, struct unwound_thread *output);
