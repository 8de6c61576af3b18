#include "model/whereabouts.h"

enum { FRAMES_IN_A_LINE = 3, MAX_WAIT_HOPS = 8 };

/* ---- Whose code a frame is ---- */

static bool is_among(const char *text, const char *const *names)
{
	while (text && *names && strcmp(text, *names) != 0)
		names++;
	return text && *names;
}

static const char *file_name(const struct stack_frame *frame)
{
	const char *slash = strrchr(frame->file ?: "", '/');

	return slash ? slash + 1 : frame->file;
}

static bool is_installed(const struct stack_frame *frame)
{
	return strstr(frame->file ?: "", "-packages/");
}

static bool is_standard_library(const struct stack_frame *frame)
{
	const char *file = frame->file ?: "";

	return starts_with(file, "<frozen ") ||
	       (!is_installed(frame) &&
		(strstr(file, "/lib/python3") || strstr(file, "/lib64/python3")));
}

/* PyTorch may be installed anywhere, so its folders are known by name too. */
static bool is_torch(const struct stack_frame *frame)
{
	static const char *const folders[] = {
		"-packages/torch/", "/torch/distributed/", "/torch/nn/",    "/torch/autograd/",
		"/torch/utils/",    "/torch/cuda/",	   "/torch/optim/", "/torch/_",
	};

	for (size_t i = 0; frame->file && i < ARRAY_LEN(folders); i++) {
		if (strstr(frame->file, folders[i]))
			return true;
	}
	return false;
}

static bool is_framework(const struct stack_frame *frame)
{
	return is_torch(frame) || is_standard_library(frame);
}

/* A decorator or dispatcher, which only passes the call on. */
static bool is_wrapper(const struct stack_frame *frame)
{
	static const char *const names[] = {
		"wrapper",	    "wrapped",	"inner", "_fn", "_call_impl", "_wrapped_call_impl",
		"decorate_context", "__call__", NULL
	};

	return is_among(frame->function, names);
}

static bool has_torch_frame(const struct call_stack *python)
{
	for (size_t i = 0; python && i < python->frames.len; i++) {
		if (is_torch(&python->frames.items[i]))
			return true;
	}
	return false;
}

const struct stack_frame *gpu_library_call(const struct call_stack *native)
{
	for (size_t i = native ? native->frames.len : 0; i--;) {
		const struct stack_frame *frame = &native->frames.items[i];

		/* An application may well have a cudaCheck() of its own, but not in these files. */
		if (frame->function && frame->module &&
		    place_of_name(frame->function) != CPU_ELSEWHERE &&
		    (place_of_module(frame->module) != CPU_ELSEWHERE ||
		     starts_with(frame->module, "libtorch")))
			return frame;
	}
	return NULL;
}

/* That function's frame, or else the outermost in one of those libraries' files. */
static const struct stack_frame *gpu_library_frame(const struct call_stack *native)
{
	const struct stack_frame *call = gpu_library_call(native);

	for (size_t i = native ? native->frames.len : 0; i-- && &native->frames.items[i] != call;) {
		if (place_of_module(native->frames.items[i].module ?: "") != CPU_ELSEWHERE)
			return &native->frames.items[i];
	}
	return call;
}

enum cpu_place gpu_library_place(const struct call_stack *native)
{
	const struct stack_frame *frame = gpu_library_frame(native);
	enum cpu_place place = frame ? place_of_module(frame->module) : CPU_ELSEWHERE;

	return frame && place == CPU_ELSEWHERE ? place_of_name(frame->function) : place;
}

const struct call_stack *thread_call_stack(const struct thread_stack *thread)
{
	if (thread && thread->python && thread->python->frames.len)
		return thread->python;
	return thread && thread->native && thread->native->frames.len ? thread->native : NULL;
}

/* ---- Which thread ---- */

static const struct stack_frame *innermost_python(const struct thread_stack *thread)
{
	return thread->python && thread->python->frames.len ? thread->python->frames.items : NULL;
}

/* Python waits so for a thread, an event, a queue, a future or an event loop. */
static bool waits_in_python(const struct thread_stack *thread)
{
	static const char *const files[] = { "threading.py", "selectors.py", "queue.py",
					     "thread.py", NULL };
	const struct stack_frame *frame = innermost_python(thread);

	if (!frame)
		return false;
	/* Ray's workers run their tasks on other threads. */
	return (is_standard_library(frame) && is_among(file_name(frame), files)) ||
	       (strstr(frame->file ?: "", "/ray/") && !strcmp(frame->function ?: "", "main_loop"));
}

/* PyTorch runs the backward pass on a thread for each GPU, while the caller waits. */
static bool waits_for_backward(const struct thread_stack *thread)
{
	static const char *const names[] = { "_engine_run_backward", "backward", "grad", NULL };
	const struct stack_frame *frame = innermost_python(thread);

	return frame && is_torch(frame) && is_among(frame->function, names) &&
	       !gpu_library_call(thread->native);
}

static bool runs_backward(const struct thread_stack *thread)
{
	return call_stack_find(thread->native, "Engine::evaluate_function") ||
	       (starts_with(thread->name ?: "", "pt_autograd") && innermost_python(thread));
}

/* How likely it is that a Python thread does the process's work; 0 if it is idle. */
static int work_score(const struct thread_stack *thread)
{
	bool in_torch = has_torch_frame(thread->python), runs_program = false;

	if (!innermost_python(thread) || call_stack_find_named(thread->python, "_pin_memory_loop"))
		return 0;
	vec_for_each (frame, &thread->python->frames)
		runs_program |= !is_framework(frame);
	if (!runs_program || (waits_in_python(thread) && !in_torch))
		return 0;
	return gpu_library_frame(thread->native) ? 3 : in_torch ? 2 : 1;
}

/* NULL if there is none, or if several in different places are as likely. */
static const struct thread_stack *likeliest_worker(const struct process_state *process)
{
	const struct thread_stack *best = NULL;
	bool is_tie = false;
	int most = 0;

	vec_for_each (thread, &process->stacks) {
		int score = thread->tid == process->pid ? 0 : work_score(thread);

		if (score > most) {
			best = thread;
			most = score;
			is_tie = false;
		} else if (score && score == most) {
			is_tie |= thread->python->id != best->python->id;
		}
	}
	return is_tie ? NULL : best;
}

struct thread_stack *thread_stacks_find(const thread_stack_list *threads, pid_t tid)
{
	vec_for_each (thread, threads) {
		if (thread->tid == tid)
			return thread;
	}
	return NULL;
}

/* NULL unless it has a stack. */
static const struct thread_stack *find_thread(const struct process_state *process, pid_t tid)
{
	const struct thread_stack *thread = thread_stacks_find(&process->stacks, tid);

	return thread_call_stack(thread) ? thread : NULL;
}

/* The thread that this one only waits for, or NULL. */
static const struct thread_stack *awaited(const struct process_state *process,
					  const struct thread_stack *thread)
{
	/* One that joins a thread from within NCCL or PyTorch is itself the better witness. */
	if (gpu_library_frame(thread->native))
		return NULL;
	if (waits_for_backward(thread)) {
		vec_for_each (other, &process->stacks) {
			if (other != thread && runs_backward(other))
				return other;
		}
	}
	if (has_torch_frame(thread->python))
		return NULL;
	if (thread->waits_for && !call_stack_find(thread->native, "mutex"))
		return find_thread(process, thread->waits_for);
	return thread->tid == process->pid && waits_in_python(thread) ? likeliest_worker(process)
								      : NULL;
}

const struct thread_stack *telling_thread(const struct process_state *process)
{
	const struct thread_stack *thread = find_thread(process, process->pid), *next;

	for (int hops = 0; thread && hops < MAX_WAIT_HOPS && (next = awaited(process, thread));
	     hops++)
		thread = next;
	return thread;
}

/* ---- In words ---- */

char *frame_text(const struct stack_frame *frame)
{
	const char *function = frame->function ?: "??";

	if (frame->file && frame->line)
		return xasprintf("%s (%s:%d)", function, file_name(frame), frame->line);
	if (frame->file || (!frame->function && frame->module))
		return xasprintf("%s (%s)", function, file_name(frame) ?: frame->module);
	return xstrdup(function);
}

/* Takes both over. Either may be NULL. */
static char *join(char *first, const char *between, char *second)
{
	if (!first || !second)
		return first ?: second;

	char *both = xasprintf("%s%s%s", first, between, second);
	free(first);
	free(second);
	return both;
}

/* The few frames of a stack that say most, innermost first. */
struct chosen_frames {
	const struct stack_frame *frames[FRAMES_IN_A_LINE + 1];
	size_t count;
};

static void choose(struct chosen_frames *chosen, const struct stack_frame *frame)
{
	chosen->frames[chosen->count++] = frame;
}

static struct chosen_frames choose_python(const struct stack_frame *frames, size_t count)
{
	struct chosen_frames chosen = { 0 };
	size_t first = 0, shown = 0;
	bool has_own = false;

	while (first < count && is_framework(&frames[first]))
		first++;
	if (first == count) {
		for (size_t i = 0; i < MIN(count, FRAMES_IN_A_LINE); i++)
			choose(&chosen, &frames[i]);
		return chosen;
	}

	size_t called = first;
	while (called > 1 && is_wrapper(&frames[called - 1]))
		called--;
	if (called)
		choose(&chosen, &frames[called - 1]);
	/* The last place is kept for the program's own code, if other packages fill the rest. */
	for (size_t i = first; i < count && shown < FRAMES_IN_A_LINE; i++) {
		const struct stack_frame *frame = &frames[i];
		bool is_top_level = !strcmp(frame->function ?: "", "<module>");

		if (is_framework(frame) || (is_top_level && has_own && shown > 1) ||
		    (is_installed(frame) && !has_own && shown == FRAMES_IN_A_LINE - 1))
			continue;
		choose(&chosen, frame);
		has_own |= !is_installed(frame);
		shown++;
	}
	return chosen;
}

/* From the call into CUDA or NCCL outwards, or else from the innermost frame outside of libc. */
static struct chosen_frames choose_native(const struct call_stack *stack)
{
	const struct stack_frame *frames = stack->frames.items, *end = frames + stack->frames.len;
	struct chosen_frames chosen = { 0 };

	for (const struct stack_frame *frame = gpu_library_call(stack) ?: frames;
	     frame < end && chosen.count < FRAMES_IN_A_LINE; frame++) {
		if (frame->function && !is_thread_library(frame->module ?: "") &&
		    strcmp(frame->function, "_start") != 0)
			choose(&chosen, frame);
	}
	for (const struct stack_frame *frame = frames; !chosen.count && frame < end; frame++) {
		if (!is_thread_library(frame->module ?: ""))
			choose(&chosen, frame);
	}
	if (!chosen.count)
		choose(&chosen, frames);
	return chosen;
}

static struct chosen_frames choose_frames(const struct call_stack *stack)
{
	if (!stack || !stack->frames.len)
		return (struct chosen_frames){ 0 };
	return stack->frames.items->module ? choose_native(stack)
					   : choose_python(stack->frames.items, stack->frames.len);
}

char *call_stack_text(const struct call_stack *stack)
{
	struct chosen_frames chosen = choose_frames(stack);
	char *text = NULL;

	for (size_t i = 0; i < chosen.count; i++)
		text = join(text, " < ", frame_text(chosen.frames[i]));
	return text;
}

static char *copy_text(const char *text)
{
	return text ? xstrdup(text) : NULL;
}

struct call_stack *call_stack_shorten(const struct call_stack *stack)
{
	struct chosen_frames chosen = choose_frames(stack);
	frame_list frames = { 0 };

	for (size_t i = 0; i < chosen.count; i++) {
		const struct stack_frame *frame = chosen.frames[i];

		*vec_push(&frames) =
			(struct stack_frame){ copy_text(frame->function), copy_text(frame->module),
					      copy_text(frame->file), frame->line };
	}
	return frames.len ? call_stack_new(&frames, false) : NULL;
}

const struct stack_frame *program_frame(const struct call_stack *stack)
{
	for (size_t i = 0; stack && i < stack->frames.len; i++) {
		if (!is_framework(&stack->frames.items[i]))
			return &stack->frames.items[i];
	}
	return stack && stack->frames.len ? stack->frames.items : NULL;
}

char *thread_activity_text(const struct thread_stack *thread)
{
	const struct stack_frame *call =
		innermost_python(thread)
			? gpu_library_call(thread->native) ?: gpu_library_frame(thread->native)
			: NULL;
	char *text = call ? xasprintf("in %s", call->function ?: call->module) : NULL, *wait = NULL;

	if (thread->waits_for)
		wait = xasprintf("waiting for thread %d", thread->waits_for);
	else if (thread->system_call && thread->object)
		wait = xasprintf("blocked in %s() on %s", thread->system_call, thread->object);
	else if (thread->system_call && !call)
		wait = xasprintf("blocked in %s()", thread->system_call);
	else if (thread->running && !call)
		wait = xstrdup("running");
	return join(text, ", ", wait);
}

char *thread_text(const struct thread_stack *thread)
{
	return thread ? join(call_stack_text(thread_call_stack(thread)), ", ",
			     thread_activity_text(thread))
		      : NULL;
}
