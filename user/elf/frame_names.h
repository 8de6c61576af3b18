/*
 * The functions and source lines at addresses of a file. Each file is parsed alone in the sandbox,
 * so a hostile one can spoil only its own names. Answers are remembered, since the ranks of a node
 * are in the same few places of the same huge libraries.
 */
#pragma once
#include "model/call_stack.h"

struct frame_query {
	uint64_t address; /* in the file's own space */
	struct stack_frame *frame;
};

/*
 * Sets each frame's `function`, `file` and `line`, as far as the file has them. The queries come by
 * address. A descriptor of -1 is the vDSO. 0 or -errno.
 */
int frames_name(int fd, const struct frame_query *queries, size_t count);
