#include "trace/stacks.h"
#include "elf/unwind.h"
#include "trace/saved_registers.h"
#include <errno.h>

enum { MAX_TRIES = 3 };

static const struct saved_registers *saved_for(const saved_registers_list *saved, pid_t tid)
{
	vec_for_each (thread, saved) {
		if (thread->tid == tid)
			return thread;
	}
	return NULL;
}

static bool is_settled(const struct stack *stack)
{
	return stack->complete || stack->error == -ESRCH;
}

/* Of two true stacks of a thread, the one that says more is kept. */
static void keep_better(struct stack *kept, struct stack *fresh)
{
	if (is_settled(fresh) || fresh->frames.len >= kept->frames.len) {
		stack_clear(kept);
		*kept = *fresh;
	} else {
		stack_clear(fresh);
	}
}

/* Tries those that are not settled, of at most MAX_UNWOUND_THREADS. 0 or -errno. */
static int try_batch(struct memory *memory, const struct address_space *space, struct stack *stacks,
		     size_t count)
{
	struct unwind_request requests[MAX_UNWOUND_THREADS];
	struct stack fresh[MAX_UNWOUND_THREADS] = { 0 };
	saved_registers_list saved = { 0 };
	size_t copied = 0;

	saved_registers_read(space->pid, &saved); /* without BPF, some stacks come out short */
	for (size_t i = 0; i < count; i++) {
		pid_t tid = stacks[i].tid;

		if (is_settled(&stacks[i]))
			continue;
		fresh[i].tid = tid;
		fresh[i].error = thread_copy_take(memory, space, tid, saved_for(&saved, tid),
						  &requests[copied].copy);
		if (!fresh[i].error)
			requests[copied++].stack = &fresh[i];
	}
	vec_free(&saved);

	int error = memory->error ?: copied ? unwind_threads(space, requests, copied) : 0;
	for (size_t i = 0; i < copied; i++)
		thread_copy_free(&requests[i].copy);
	for (size_t i = 0; i < count; i++) {
		if (fresh[i].tid)
			keep_better(&stacks[i], &fresh[i]);
	}
	return error;
}

static bool all_settled(const struct stack *stacks, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!is_settled(&stacks[i]))
			return false;
	}
	return true;
}

int stacks_take(pid_t pid, const pid_list *tids, stack_list *stacks)
{
	struct memory memory = { .pid = pid };
	struct address_space space;
	stack_list all = { 0 };
	int error = address_space_read(&space, pid) ?: memory_open(&memory);

	vec_for_each (tid, tids)
		vec_push(&all)->tid = *tid;
	for (size_t first = 0; first < all.len; first += MAX_UNWOUND_THREADS) {
		size_t count = MIN(all.len - first, MAX_UNWOUND_THREADS);

		for (int tries = 0;
		     !error && tries < MAX_TRIES && !all_settled(all.items + first, count); tries++)
			error = try_batch(&memory, &space, all.items + first, count);
	}
	vec_for_each (stack, &all) {
		if (error || stack->error == -ESRCH)
			stack_clear(stack);
		else
			*vec_push(stacks) = *stack;
	}
	vec_free(&all);
	memory_close(&memory);
	address_space_free(&space);
	return error;
}
