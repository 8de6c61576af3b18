/* Turning copies of threads into named frames. The files are parsed in the sandbox. */
#pragma once
#include "model/stack.h"
#include "proc/thread_copy.h"

enum { MAX_UNWOUND_THREADS = 64 };

struct unwind_request {
	struct thread_copy copy;
	struct stack *stack; /* empty, to be filled in */
};

/* Takes at most MAX_UNWOUND_THREADS. 0, or -errno with the stacks left empty. */
int unwind_threads(const struct address_space *space, const struct unwind_request *threads,
		   size_t count);
