/* Turning copies of threads into named frames. The files are parsed in the sandbox. */
#pragma once
#include "model/call_stack.h"
#include "proc/thread_copy.h"

enum { MAX_UNWOUND_THREADS = 64 };

struct unwind_request {
	struct thread_copy copy;
	frame_list frames; /* empty, to be filled in */
	bool complete;
};

/*
 * Takes at most MAX_UNWOUND_THREADS. 0, or -errno with the frames left empty. If some file's frames
 * could not be named, it sets *naming_error. If that is NULL, the frames get only their modules.
 */
int unwind_threads(const struct address_space *space, struct unwind_request *threads, size_t count,
		   int *naming_error);
