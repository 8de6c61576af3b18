/* What one of PyTorch's libraries defines. */
#pragma once
#include "backends/torch/build.h"

/* In the file's own addresses. It comes back from the sandbox, and may hold any bits. */
struct torch_file {
	uint64_t symbols[SYMBOL_COUNT];
	uint64_t code_offset, code_address; /* of the executable segment */
	uint64_t variables, variables_size;
	uint8_t old_strings, is_stripped;
};

/* 0 or -errno. */
int torch_file_examine(int fd, uint64_t deadline_ns, struct torch_file *file);
