/* A thread's native stack at one instant. */
#pragma once
#include "model/call_stack.h"

struct stack {
	pid_t tid;
	int error;     /* -errno if it could not be read: -EAGAIN if every copy of it was torn */
	bool complete; /* it ends where the thread began; if not, the frames that it has are true */
	frame_list frames;
};

typedef VEC(struct stack) stack_list;

/* Leaves it with its tid alone. */
void stack_clear(struct stack *stack);
void stacks_free(stack_list *stacks);
