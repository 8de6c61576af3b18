#include "backends/cuda/place.h"
#include "backends/cuda/functions.h"
#include "base/text.h"
#include <string.h>

enum { MIN_LOOKS = 2 };

/* What one stack says. */
struct stack_sighting {
	enum thread_role role;
	enum cpu_place place;
	const char *function; /* the outermost public one of that place, or NULL */
	bool in_probed_call;
};

/* ---- One stack ---- */

/*
 * Linked statically, the libraries are known by their functions alone. Only exact names count
 * there, since an application may well have a cudaCheck() of its own.
 */
static enum cpu_place place_of_frame(const struct stack_frame *frame)
{
	enum cpu_place place = place_of_module(frame->module);

	if (place == CPU_ELSEWHERE && frame->function && call_kind_of(frame->function))
		return place_of_name(frame->function);
	return place;
}

/* One that could not be read is like one that is cut short at once. */
static const struct call_stack *native_of(const struct thread_stack *thread)
{
	static const struct call_stack none;

	return thread->native ?: &none;
}

/* A thread belongs to the code in which it began. */
static enum thread_role role_of(const struct thread_stack *thread, pid_t pid)
{
	const struct call_stack *stack = native_of(thread);

	if (thread->tid == pid)
		return THREAD_OF_APPLICATION;
	for (size_t i = stack->frames.len; stack->complete && i--;) {
		const struct stack_frame *frame = &stack->frames.items[i];

		if (place_of_module(frame->module) != CPU_ELSEWHERE ||
		    place_of_name(frame->function ?: "") == CPU_IN_NCCL)
			return THREAD_OF_SERVICE;
		if (!is_thread_library(frame->module))
			return THREAD_OF_APPLICATION;
	}
	/* One that has yet to reach its own function may turn out to be either. */
	return THREAD_ROLE_UNKNOWN;
}

/*
 * HIP's public functions, which have the probes, jump through a table and so leave no frame. CUDA
 * has other ways in, but HIP has none: code of its that a program has called was reached through
 * one.
 */
static bool is_behind_hip_stub(const struct stack_frame *outermost)
{
	return starts_with(outermost->module, "libamdhip64") &&
	       place_of_name(outermost->function ?: "") == CPU_ELSEWHERE;
}

static struct stack_sighting sight(const struct thread_stack *thread, pid_t pid,
				   enum thread_role known)
{
	const struct call_stack *stack = native_of(thread);
	struct stack_sighting seen = { .role = known ?: role_of(thread, pid),
				       .place = CPU_ELSEWHERE };
	bool has_other_caller = false;

	for (size_t i = stack->frames.len; i--;) {
		const struct stack_frame *frame = &stack->frames.items[i];
		enum cpu_place place = place_of_frame(frame);

		if (seen.place == CPU_ELSEWHERE) {
			seen.place = place;
			seen.in_probed_call = is_behind_hip_stub(frame);
			has_other_caller |=
				place == CPU_ELSEWHERE && !is_thread_library(frame->module);
		}
		if (place == CPU_ELSEWHERE || !frame->function)
			continue;
		if (!seen.function && place_of_name(frame->function) == seen.place)
			seen.function = frame->function;
		seen.in_probed_call |= call_kind_of(frame->function) != CALL_NONE;
	}
	/* A stack that is cut short still shows a call from the application, but not its absence.
	 */
	if (seen.place == CPU_ELSEWHERE ? !stack->complete : !seen.role && !has_other_caller)
		seen.place = CPU_PLACE_UNKNOWN;
	return seen;
}

/* ---- Looks ---- */

static struct thread_history *find_thread(const struct place_log *log, pid_t tid)
{
	vec_for_each (thread, &log->threads) {
		if (thread->tid == tid)
			return thread;
	}
	return NULL;
}

static struct note explain_doubt(pid_t pid, const struct thread_stack *stack,
				 const struct stack_sighting *seen)
{
	const frame_list *frames = &native_of(stack)->frames;
	const struct stack_frame *last = frames->len ? &frames->items[frames->len - 1] : NULL;

	if (seen->place != CPU_PLACE_UNKNOWN)
		return note_new(pid, "cpu-varied", "thread %d was in %s at some looks only",
				stack->tid,
				seen->function
					?: seen->place == CPU_IN_NCCL ? "NCCL"
								      : "CUDA");
	if (stack->torn)
		return note_new(pid, "stack-unread",
				"the stack of thread %d changed during every read", stack->tid);
	if (!last && stack->running)
		return note_new(
			pid, "stack-unread",
			"the stack of thread %d cannot be read; a running thread's needs perf events",
			stack->tid);
	return note_new(pid, "stack-short", "the stack of thread %d cannot be followed beyond %s",
			stack->tid, last ? last->module : "code that is in no readable file");
}

static void keep_main_function(struct place_log *log, const struct thread_stack *stack)
{
	free(log->main_function);
	log->main_function = NULL;
	vec_for_each (frame, &native_of(stack)->frames) {
		if (frame->function && !log->main_function)
			log->main_function = xstrdup(frame->function);
	}
}

static void add_stack(struct place_log *log, const struct thread_stack *stack)
{
	struct thread_history *thread = find_thread(log, stack->tid) ?: vec_push(&log->threads);
	struct stack_sighting seen = sight(stack, log->pid, thread->role);

	thread->tid = stack->tid;
	thread->role = seen.role;
	if (seen.role == THREAD_OF_SERVICE)
		return;
	if (!thread->looks++) {
		thread->place = seen.place;
		thread->function = seen.function ? xstrdup(seen.function) : NULL;
	}
	if (thread->place != seen.place)
		thread->place = CPU_PLACE_UNKNOWN;
	if (thread->function && strcmp(thread->function, seen.function ?: "") != 0) {
		free(thread->function);
		thread->function = NULL;
	}
	thread->in_probed_call |= seen.in_probed_call;
	if (seen.place == CPU_IN_CUDA && !seen.function && !seen.in_probed_call)
		log->nameless_caller = stack->tid;
	if (seen.place != CPU_ELSEWHERE && !log->doubt.text)
		log->doubt = explain_doubt(log->pid, stack, &seen);
	if (stack->tid == log->pid)
		keep_main_function(log, stack);
}

void place_log_add(struct place_log *log, const thread_stack_list *stacks)
{
	vec_for_each (stack, stacks)
		add_stack(log, stack);
	log->looks++;
}

enum thread_role place_log_role(const struct place_log *log, pid_t tid)
{
	const struct thread_history *thread = find_thread(log, tid);

	return tid == log->pid ? THREAD_OF_APPLICATION
	       : thread	       ? thread->role
			       : THREAD_ROLE_UNKNOWN;
}

static bool was_always_in(const struct place_log *log, const struct thread_history *thread,
			  enum cpu_place place)
{
	return thread->role != THREAD_OF_SERVICE && thread->looks == log->looks &&
	       thread->place == place;
}

struct note place_log_conclude(const struct place_log *log, struct cpu_state *cpu)
{
	if (log->looks < MIN_LOOKS)
		return note_new(
			log->pid, "stack-unread",
			"its stacks could not be read twice in the time; try a longer --wait");
	vec_for_each (thread, &log->threads) {
		if (!was_always_in(log, thread, CPU_IN_CUDA) &&
		    !was_always_in(log, thread, CPU_IN_NCCL))
			continue;
		cpu->place = thread->place;
		cpu->function = thread->function ? xstrdup(thread->function) : NULL;
		return (struct note){ 0 };
	}
	if (log->doubt.text)
		return note_copy(&log->doubt);
	cpu->place = CPU_ELSEWHERE;
	cpu->function = log->main_function ? xstrdup(log->main_function) : NULL;
	return (struct note){ 0 };
}

pid_t place_log_unprobed_caller(const struct place_log *log)
{
	vec_for_each (thread, &log->threads) {
		if (was_always_in(log, thread, CPU_IN_CUDA) && !thread->in_probed_call)
			return thread->tid;
	}
	return log->nameless_caller;
}

void place_log_free(struct place_log *log)
{
	vec_for_each (thread, &log->threads)
		free(thread->function);
	vec_free(&log->threads);
	note_free(&log->doubt);
	free(log->main_function);
}
