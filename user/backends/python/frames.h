/* The stack of one thread state, read while its thread may be running. */
#pragma once
#include "backends/python/reader.h"
#include "model/call_stack.h"

enum { MAX_PYTHON_FRAMES = 1024 };

/* A PyThreadState. A thread has one for each interpreter in which it runs. */
struct python_thread {
	uint64_t address, serial, pthread;
	pid_t inner_tid; /* as the process itself numbers it; 0 in 3.10 */
	bool holds_gil;

	struct call_stack *stack; /* NULL if it runs no Python, or is torn */
	bool torn;
	uint64_t c_stack; /* where its innermost eval loop is on the C stack, which grows down */
};

/* Sets the last three members. */
void python_thread_read(struct python_reader *reader, struct python_thread *thread);
