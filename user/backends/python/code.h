/* Code objects: the function, file and line of an instruction. */
#pragma once
#include "backends/python/reader.h"
#include "model/call_stack.h"

/* Instructions are counted in units of this many bytes. */
enum { CODE_UNIT = 2 };

/*
 * `offset` is in bytes, and is -CODE_UNIT or -1 before the first instruction. False, with `frame`
 * left alone, unless this is a code object that has such an instruction.
 */
bool code_place(struct python_reader *reader, uint64_t code, int64_t offset,
		struct stack_frame *frame);
