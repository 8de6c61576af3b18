/* Where each version of CPython keeps the members that lead to its stacks. */
#pragma once
#include "proc/layout.h"

enum { PYTHON_OLDEST_MINOR = 10, PYTHON_NEWEST_MINOR = 14 };

/* scripts/pythons/table.py names the member behind each. */
enum python_field {
	PY_RUNTIME_INTERPRETERS,
	PY_RUNTIME_GIL, /* up to 3.11, the one GIL lies here */
	PY_INTERPRETER_NEXT,
	PY_INTERPRETER_THREADS,
	PY_INTERPRETER_GIL, /* from 3.12, each interpreter points to its GIL */
	PY_INTERPRETER_GC,
	PY_GC_COLLECTING,
	PY_GIL_HOLDER, /* the thread state that had it last */
	PY_GIL_LOCKED,
	PY_THREAD_PREVIOUS,
	PY_THREAD_NEXT,
	PY_THREAD_INTERPRETER,
	PY_THREAD_PTHREAD,
	PY_THREAD_TID,	  /* in the process's own PID namespace */
	PY_THREAD_SERIAL, /* differs when a later thread's state has the same address */
	PY_THREAD_FRAME,
	PY_THREAD_CFRAME,    /* the part of the C stack that belongs to the innermost eval loop */
	PY_THREAD_STACK_TOP, /* from here to the end, the memory for its frames is free */
	PY_THREAD_STACK_END,
	PY_CFRAME_FRAME,
	PY_FRAME_CALLER,
	PY_FRAME_CODE,
	PY_FRAME_INSTRUCTION, /* an index in 3.10, and later an address */
	PY_FRAME_STATE,
	PY_FRAME_OWNER,
	PY_FRAME_IS_ENTRY, /* it was called from C */
	PY_FRAME_COPY,	   /* which thread's copy of the bytecode it runs */
	PY_CODE_NAME,
	PY_CODE_FILE,
	PY_CODE_FIRST_LINE,
	PY_CODE_LINES,
	PY_CODE_BYTECODE, /* a bytes object in 3.10, and later the instructions themselves */
	PY_CODE_FIRST_TRACEABLE,
	PY_CODE_COPIES,
	PY_COPIES_ENTRIES,
	PY_OBJECT_TYPE,
	PY_OBJECT_SIZE,
	PY_TYPE_NAME,
	PY_TYPE_FLAGS,
	PY_BYTES_DATA,
	PY_STRING_LENGTH,
	PY_STRING_STATE,
	PY_STRING_ASCII_DATA,
	PY_STRING_DATA,
	PY_FIELD_COUNT
};

struct python_layout {
	unsigned minor;
	unsigned kind_shift; /* of a string's kind in its state */
	struct field fields[PY_FIELD_COUNT];
};

/* The start of _PyRuntime. From 3.13 it is _Py_DebugOffsets, in which CPython lists its offsets. */
struct debug_offsets {
	char cookie[8];
	uint64_t version, free_threaded;
	uint64_t entries[125];
};

/* The version that it states, as PY_VERSION_HEX; or 0 if it is not such a list. */
uint32_t debug_offsets_version(const struct debug_offsets *offsets);

/* False if the version is not known, or if the offsets that it lists make no sense. */
bool python_layout_for(struct python_layout *layout, uint32_t version,
		       const struct debug_offsets *offsets);
