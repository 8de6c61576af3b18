#include "backends/stacks/places.h"
#include "elf/unwind.h"
#include "model/whereabouts.h"
#include "proc/status.h"
#include "proc/system_call.h"
#include <errno.h>

enum { PAGE_BYTES = 4096 }; /* at least, so a thread's stack starts at a multiple */

/* For how long a thread that is ready to run is waited for, until it gets a CPU. */
static const uint64_t UNWIND_NS = 50 * NS_PER_MS;

static void open_reader(struct place_reader *reader)
{
	struct address_space space;
	struct note problem = { 0 };
	struct process_stat stat;

	reader->is_open = true;
	reader->stack_start = process_stat(reader->memory.pid, &stat) ? 0 : stat.stack_start;
	if (!address_space_read(&space, reader->memory.pid))
		reader->interpreter = interpreter_open(&space, &problem);
	note_free(&problem);
	address_space_free(&space);
}

void place_reader_close(struct place_reader *reader)
{
	interpreter_close(reader->interpreter);
	memory_close(&reader->memory);
	*reader = (struct place_reader){ .memory.pid = reader->memory.pid };
}

/* ---- What it does ---- */

static bool is_on_file(const struct thread_stack *thread)
{
	static const char *const calls[] = {
		"open", "stat", "sync", "getdents", "rename", "unlink"
	};
	const char *object = thread->object ?: "";

	for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
		if (strstr(thread->system_call, calls[i]))
			return true;
	}
	return *object == '/' && !starts_with(object, "/dev/");
}

static enum thread_activity activity_of(const struct thread_stack *thread)
{
	const char *call = thread->system_call;

	if (thread->running)
		return ACTIVITY_RUNNING;
	if (!call || is_on_file(thread))
		return ACTIVITY_FILE;
	if (strstr(call, "sleep"))
		return ACTIVITY_SLEEPING;
	return starts_with(call, "futex") ? ACTIVITY_LOCKED : ACTIVITY_BLOCKED;
}

/* Folders differ between hosts, and the name of a data file from batch to batch. */
static uint64_t key_of_stack(const struct call_stack *stack, enum thread_activity activity)
{
	const struct stack_frame *frame = program_frame(stack);

	if (activity == ACTIVITY_COLLECTING || !frame)
		return scramble(activity);
	return scramble_text(scramble_text(scramble(activity) + frame->line, frame->function ?: ""),
			     basename(frame->file ?: ""));
}

bool place_read(struct place_reader *reader, pid_t tid, struct profile_place *place)
{
	struct thread_stack *thread = &place->thread;
	struct system_call call, after;
	bool is_collecting = false;

	if (!reader->is_open)
		open_reader(reader);
	*place = (struct profile_place){ .thread.tid = tid };

	int error = system_call_read(reader->memory.pid, tid, &call);
	if (error && error != -EAGAIN)
		return false;
	if (reader->interpreter)
		thread->python = interpreter_stack(reader->interpreter, tid, &is_collecting);
	/* The frames and the call must be of one moment. */
	thread->running =
		error || (thread->python && (system_call_read(reader->memory.pid, tid, &after) ||
					     after.sp != call.sp || after.pc != call.pc));
	if (!thread->running)
		system_call_describe(&reader->memory, &call, thread);
	place->activity = is_collecting ? ACTIVITY_COLLECTING : activity_of(thread);
	/* Python 3.10 sleeps in a select() of nothing. */
	if (place->activity == ACTIVITY_BLOCKED && strstr(thread->system_call, "select") &&
	    !call.arguments[0])
		place->activity = ACTIVITY_SLEEPING;
	place->key = key_of_stack(thread->python, place->activity);
	/* Without Python, the depth of the stack tells places apart, and alike in every process. */
	if (!thread->python && !thread->running)
		place->key = scramble(scramble(place->key + call.number) +
				      (tid == reader->memory.pid ? reader->stack_start - call.sp
								 : call.sp % PAGE_BYTES));
	return true;
}

/* ---- Loaders ---- */

static bool is_in_loader_code(const struct call_stack *stack, const char *function)
{
	const struct stack_frame *frame = call_stack_find_named(stack, function);

	return frame && strstr(frame->file ?: "", "torch/utils/data/");
}

bool place_awaits_loader(const struct profile_place *place)
{
	return !place->thread.running && is_in_loader_code(place->thread.python, "_try_get_data");
}

bool place_loads(const struct profile_place *place)
{
	return is_in_loader_code(place->thread.python, "_worker_loop") &&
	       is_in_loader_code(place->thread.python, "fetch");
}

void place_shorten(struct profile_place *place)
{
	struct call_stack *whole = place->thread.python;

	place->thread.python = call_stack_shorten(whole);
	call_stack_release(whole);
}

/* ---- Native frames ---- */

static bool is_at(struct place_reader *reader, pid_t tid, uint64_t key)
{
	struct profile_place place;
	bool is_there = place_read(reader, tid, &place) && place.key == key;

	thread_stack_free(&place.thread);
	return is_there;
}

struct call_stack *place_unwind(struct place_reader *reader, pid_t tid, uint64_t key,
				bool with_names)
{
	struct unwind_request request = { 0 };
	struct call_stack *stack = NULL;
	struct address_space space;
	int naming_error = 0;

	if (!address_space_read(&space, reader->memory.pid) && !memory_open(&reader->memory) &&
	    is_at(reader, tid, key) &&
	    !thread_copy_take(&reader->memory, &space, tid, NULL, now_ns() + UNWIND_NS,
			      &request.copy) &&
	    is_at(reader, tid, key) &&
	    !unwind_threads(&space, &request, 1, with_names ? &naming_error : NULL) &&
	    request.frames.len)
		stack = call_stack_new(&request.frames, request.complete);
	thread_copy_free(&request.copy);
	frames_free(&request.frames);
	address_space_free(&space);
	return stack;
}

/* A stack that ends early still has the library that made the system call. */
enum gpu_wait gpu_wait_in(const struct call_stack *native)
{
	bool has_program = false;

	vec_for_each (frame, &native->frames) {
		enum cpu_place place = place_of_module(frame->module ?: "");

		if (place != CPU_ELSEWHERE)
			return place == CPU_IN_CUDA ? GPU_WAIT_YES : GPU_WAIT_UNKNOWN;
		has_program |= !is_thread_library(frame->module ?: "");
	}
	return native->complete || (has_program && native->frames.len >= 8) ? GPU_WAIT_NO
									    : GPU_WAIT_UNKNOWN;
}
