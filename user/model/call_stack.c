#include "model/call_stack.h"
#include <string.h>

void frames_free(frame_list *frames)
{
	vec_for_each (frame, frames) {
		free(frame->function);
		free(frame->module);
		free(frame->file);
	}
	vec_free(frames);
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	while (text && *text)
		hash = scramble(hash + (unsigned char)*text++);
	return scramble(hash);
}

struct call_stack *call_stack_new(frame_list *frames, bool complete)
{
	struct call_stack *stack = xcalloc(1, sizeof(*stack));
	uint64_t id = complete;

	vec_for_each (frame, frames)
		id = hash_text(
			hash_text(hash_text(id + frame->line, frame->function), frame->module),
			frame->file);
	*stack = (struct call_stack){ id ?: 1, *frames, complete, 1 };
	*frames = (frame_list){ 0 };
	return stack;
}

struct call_stack *call_stack_share(struct call_stack *stack)
{
	if (stack)
		stack->owners++;
	return stack;
}

void call_stack_release(struct call_stack *stack)
{
	if (!stack || --stack->owners)
		return;
	frames_free(&stack->frames);
	free(stack);
}

const struct stack_frame *call_stack_find(const struct call_stack *stack, const char *function)
{
	for (size_t i = 0; stack && i < stack->frames.len; i++) {
		if (strstr(stack->frames.items[i].function ?: "", function))
			return &stack->frames.items[i];
	}
	return NULL;
}

void thread_stacks_free(thread_stack_list *threads)
{
	vec_for_each (thread, threads) {
		free(thread->name);
		call_stack_release(thread->python);
		call_stack_release(thread->native);
		free(thread->system_call);
		free(thread->object);
	}
	vec_free(threads);
}
