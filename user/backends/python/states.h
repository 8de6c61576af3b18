/* The thread states of all the interpreters of one runtime. */
#pragma once
#include "backends/python/frames.h"

enum { MAX_PYTHON_THREADS = 4096 };

typedef VEC(struct python_thread) python_thread_list;

enum python_states_result {
	PYTHON_STATES_ALL,
	PYTHON_STATES_BROKEN, /* a list was damaged, or changed during every read */
	PYTHON_STATES_LIMIT,  /* there are too many, or the reader's budget is spent */
};

/* Fills an empty list, stacks included. `runtime` is the address of _PyRuntime. */
enum python_states_result python_states_read(struct python_reader *reader, uint64_t runtime,
					     python_thread_list *threads);
void python_states_free(python_thread_list *threads);
