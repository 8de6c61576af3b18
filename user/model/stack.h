/* A thread's native stack at one instant. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* Both names are cleaned text. */
struct stack_frame {
	char *function; /* as the symbol table has it, so perhaps mangled; NULL if it has no name */
	char *module;	/* the name of its file, without the folder */
};

struct stack {
	pid_t tid;
	int error;     /* -errno if it could not be read: -EAGAIN if every copy of it was torn */
	bool complete; /* it ends where the thread began; if not, the frames that it has are true */
	VEC(struct stack_frame) frames; /* innermost first */
};

typedef VEC(struct stack) stack_list;

/* Leaves it with its tid alone. */
void stack_clear(struct stack *stack);
void stacks_free(stack_list *stacks);
