#include "model/call_stack.h"
#include "base/pool.h"
#include "base/text.h"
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
	*stack = (struct call_stack){ id ?: 1, *frames, complete, .owners = 1 };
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
	if (stack->lender)
		call_stack_release(stack->lender);
	else
		frames_free(&stack->frames);
	free(stack);
}

const struct stack_frame *call_stack_find_named(const struct call_stack *stack, const char *name)
{
	for (size_t i = 0; stack && i < stack->frames.len; i++) {
		const char *function = stack->frames.items[i].function ?: "";
		const char *last = function + strlen(function);

		while (last > function && last[-1] != '.' && last[-1] != ':')
			last--;
		if (!strcmp(last, name))
			return &stack->frames.items[i];
	}
	return NULL;
}

const struct stack_frame *call_stack_find(const struct call_stack *stack, const char *function)
{
	for (size_t i = 0; stack && i < stack->frames.len; i++) {
		if (strstr(stack->frames.items[i].function ?: "", function))
			return &stack->frames.items[i];
	}
	return NULL;
}

bool call_stack_equal(const struct call_stack *a, const struct call_stack *b)
{
	if (a->complete != b->complete || a->frames.len != b->frames.len)
		return false;
	for (size_t i = 0; a->frames.items != b->frames.items && i < a->frames.len; i++) {
		const struct stack_frame *left = &a->frames.items[i], *right = &b->frames.items[i];

		if (left->line != right->line || !same_text(left->function, right->function) ||
		    !same_text(left->module, right->module) || !same_text(left->file, right->file))
			return false;
	}
	return true;
}

void thread_stack_free(struct thread_stack *thread)
{
	text_free(thread->name);
	call_stack_release(thread->python);
	call_stack_release(thread->native);
	text_free(thread->system_call);
	text_free(thread->object);
	*thread = (struct thread_stack){ 0 };
}

static int compare_threads(const void *left, const void *right, void *pid)
{
	const struct thread_stack *a = left, *b = right;

	return COMPARE(a->tid != *(pid_t *)pid, b->tid != *(pid_t *)pid) ?: COMPARE(a->tid, b->tid);
}

void thread_stacks_sort(thread_stack_list *threads, pid_t pid)
{
	size_t kept = 0;

	if (threads->len)
		qsort_r(threads->items, threads->len, sizeof(*threads->items), compare_threads,
			&pid);
	vec_for_each (thread, threads) {
		if (kept && threads->items[kept - 1].tid == thread->tid)
			thread_stack_free(thread);
		else
			threads->items[kept++] = *thread;
	}
	threads->len = kept;
}

static bool same_stack(const struct call_stack *a, const struct call_stack *b)
{
	return a && b ? a->id == b->id && call_stack_equal(a, b) : a == b;
}

bool threads_are_alike(const struct thread_stack *a, const struct thread_stack *b)
{
	return same_stack(a->python, b->python) && same_stack(a->native, b->native) &&
	       a->waits_for == b->waits_for && a->running == b->running &&
	       a->stillness == b->stillness && a->holds_gil == b->holds_gil && a->torn == b->torn &&
	       same_text(a->system_call, b->system_call);
}

size_t thread_stacks_abridge(thread_stack_list *threads)
{
	struct hashmap awaited = { 0 };
	size_t kept = 0, count = threads->len;

	vec_for_each (thread, threads)
		hashmap_add(&awaited, KEY(thread->waits_for));
	vec_for_each (thread, threads) {
		bool may_go = !thread->python && !thread->running &&
			      !hashmap_get(&awaited, KEY(thread->tid));
		bool is_repeat = false;

		for (size_t i = 1; may_go && !is_repeat && i < kept; i++)
			is_repeat = threads_are_alike(&threads->items[i], thread);
		if (is_repeat)
			thread_stack_free(thread);
		else
			threads->items[kept++] = *thread;
	}
	threads->len = kept;
	hashmap_free(&awaited, NULL);
	return count - kept;
}

void thread_stacks_free(thread_stack_list *threads)
{
	vec_for_each (thread, threads)
		thread_stack_free(thread);
	vec_free(threads);
}
