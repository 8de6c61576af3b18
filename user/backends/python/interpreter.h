/* Reads the stacks of a CPython interpreter from outside, without stopping it. */
#pragma once
#include "model/call_stack.h"
#include "model/note.h"
#include "proc/address_space.h"

struct interpreter;

/*
 * NULL if the process has none, or one that cannot be read; `problem` then says why. This and the
 * next two can block for good on a wedged process.
 */
struct interpreter *interpreter_open(const struct address_space *space, struct note *problem);
/*
 * Appends its threads, with `tid` in our PID namespace, `python`, `holds_gil` and `torn`. Gives a
 * note if some were left out.
 */
struct note interpreter_threads(struct interpreter *interpreter, thread_stack_list *threads);
/*
 * One thread's stack, for the caller to release; or NULL. It is quick when asked for the same
 * thread again. `is_collecting` says whether that thread's interpreter is collecting garbage.
 */
struct call_stack *interpreter_stack(struct interpreter *interpreter, pid_t tid,
				     bool *is_collecting);
/* The place of the instruction at this offset in bytes of a code object. False if that is none. */
bool interpreter_frame(struct interpreter *interpreter, uint64_t code, int offset,
		       struct stack_frame *frame);
/* Accepts NULL. */
void interpreter_close(struct interpreter *interpreter);
