#include "trace/stacks.h"
#include "elf/unwind.h"
#include "trace/saved_registers.h"
#include <errno.h>

enum { MAX_TRIES = 3 };

/* One thread, with the best that its tries have given. */
struct attempt {
	struct thread_stack thread;
	struct system_call call; /* at the instant of its stack */
	int error;		 /* of the last copy */
	bool lacked_registers;
	bool is_settled; /* another try would give no more */
};

struct taking {
	const struct stacks_request *request;
	struct stack_troubles *troubles;
	struct memory memory;
};

static const struct saved_registers *saved_for(const saved_registers_list *saved, pid_t tid)
{
	vec_for_each (thread, saved) {
		if (thread->tid == tid)
			return thread;
	}
	return NULL;
}

/* Loading BPF takes longer than all the rest, so it is left until a stack has come out short. */
static void read_registers(struct taking *taking, struct attempt *attempts, size_t count,
			   saved_registers_list *saved)
{
	bool is_needed = false;

	for (size_t i = 0; i < count; i++)
		is_needed |= attempts[i].lacked_registers && !attempts[i].is_settled;
	if (!is_needed && !saved_registers_are_loaded())
		return;

	int error = saved_registers_read(taking->memory.pid, saved);
	if (!error || !is_needed)
		return;
	taking->troubles->registers = error;
	for (size_t i = 0; i < count; i++)
		attempts[i].is_settled |= attempts[i].lacked_registers;
}

/* Of two true stacks of a thread, the one that says more is kept. */
static void keep_better(struct attempt *attempt, struct unwind_request *fresh)
{
	const struct thread_copy *copy = &fresh->copy;
	const struct call_stack *kept = attempt->thread.native;

	attempt->lacked_registers = !copy->has_all_registers;
	attempt->is_settled = fresh->complete || (copy->has_all_registers && !copy->was_running);
	if (kept && !fresh->complete && fresh->frames.len < kept->frames.len)
		return;
	call_stack_release(attempt->thread.native);
	attempt->thread.native =
		fresh->frames.len ? call_stack_new(&fresh->frames, fresh->complete) : NULL;
	attempt->thread.running = copy->was_running;
	attempt->call = copy->call;
}

/* Tries those that are not settled, of at most MAX_UNWOUND_THREADS. 0 or -errno. */
static int try_batch(struct taking *taking, struct attempt *attempts, size_t count)
{
	const struct stacks_request *request = taking->request;
	struct unwind_request requests[MAX_UNWOUND_THREADS] = { 0 };
	struct attempt *owners[MAX_UNWOUND_THREADS];
	saved_registers_list saved = { 0 };
	size_t copied = 0;

	read_registers(taking, attempts, count, &saved);
	for (struct attempt *attempt = attempts; attempt < attempts + count; attempt++) {
		pid_t tid = attempt->thread.tid;

		if (attempt->is_settled)
			continue;
		attempt->error = thread_copy_take(&taking->memory, request->space, tid,
						  saved_for(&saved, tid), request->deadline_ns,
						  &requests[copied].copy);
		attempt->is_settled = attempt->error == -ESRCH;
		if (!attempt->error)
			owners[copied++] = attempt;
	}
	vec_free(&saved);

	int error = taking->memory.error;
	if (!error && copied)
		error = unwind_threads(request->space, requests, copied, &taking->troubles->names);
	for (size_t i = 0; i < copied; i++) {
		if (!error)
			keep_better(owners[i], &requests[i]);
		thread_copy_free(&requests[i].copy);
		frames_free(&requests[i].frames);
	}
	return error;
}

static bool all_settled(const struct attempt *attempts, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!attempts[i].is_settled)
			return false;
	}
	return true;
}

static void conclude(struct taking *taking, struct attempt *attempt)
{
	struct thread_stack *thread = &attempt->thread;

	if (!thread->native && attempt->error) {
		taking->troubles->copy = attempt->error;
		thread->torn = attempt->error == -EAGAIN;
		thread->running = system_call_read(taking->memory.pid, thread->tid,
						   &attempt->call) == -EAGAIN;
	}
	if (taking->request->with_calls && attempt->call.sp && !thread->running)
		system_call_describe(&taking->memory, &attempt->call, thread);
}

int stacks_take(const struct stacks_request *request, thread_stack_list *threads,
		struct stack_troubles *troubles)
{
	struct taking taking = { request, troubles, .memory.pid = request->space->pid };
	VEC(struct attempt) all = { 0 };
	int error = memory_open(&taking.memory);

	*troubles = (struct stack_troubles){ 0 };
	vec_for_each (tid, request->tids)
		vec_push(&all)->thread.tid = *tid;
	for (size_t first = 0; first < all.len; first += MAX_UNWOUND_THREADS) {
		size_t count = MIN(all.len - first, MAX_UNWOUND_THREADS);

		for (int tries = 0;
		     !error && tries < MAX_TRIES && !all_settled(all.items + first, count); tries++)
			error = try_batch(&taking, all.items + first, count);
	}
	vec_for_each (attempt, &all) {
		if (error || attempt->error == -ESRCH) {
			thread_stack_free(&attempt->thread);
			continue;
		}
		conclude(&taking, attempt);
		*vec_push(threads) = attempt->thread;
	}
	vec_free(&all);
	memory_close(&taking.memory);
	return error;
}
