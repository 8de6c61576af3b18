#include "model/stack.h"

void stack_clear(struct stack *stack)
{
	frames_free(&stack->frames);
	*stack = (struct stack){ .tid = stack->tid };
}

void stacks_free(stack_list *stacks)
{
	vec_for_each (stack, stacks)
		stack_clear(stack);
	vec_free(stacks);
}
