/* Takes the stacks of a process's threads at the end of a snapshot. */
#include "backends/observer.h"
#include "backends/python/interpreter.h"
#include "model/whereabouts.h"
#include "proc/system_call.h"
#include "trace/stacks.h"
#include <errno.h>
#include <sys/syscall.h>

enum { MAX_THREADS = 1024 };

/* For how long threads that are ready to run are waited for, until they get a CPU. */
#define SAMPLING_NS NS_PER_SEC

/* Which threads are unwound. The main thread and Python's always get their system calls. */
enum look_depth {
	DEPTH_FULL,
	/* In a process without Python, only the main thread and those that run. */
	DEPTH_GLANCE,
	/* The main thread, if Python says nothing of it. For a process that moves, and a loader. */
	DEPTH_BRIEF,
};

struct stacks_log {
	pid_t pid;
	bool is_loader;
	thread_stack_list threads;
	note_list notes;
};

static void *start(const struct process *process)
{
	struct stacks_log *log = xcalloc(1, sizeof(*log));

	log->pid = process->pid;
	return log;
}

static void *start_loader(const struct process *process)
{
	struct stacks_log *log = start(process);

	log->is_loader = true;
	return log;
}

/* ---- Native frames and system calls ---- */

static void note_troubles(struct stacks_log *log, const struct stack_troubles *troubles)
{
	if (troubles->registers)
		NOTE(&log->notes, log->pid, "stack-short",
		     "some native stacks end early, as BPF cannot be loaded: %s; `ncclbpf doctor` says what this host lacks",
		     strerror(-troubles->registers));
	if (troubles->copy == -EAGAIN)
		NOTE(&log->notes, log->pid, "stack-unread",
		     "some threads have no native stack: they moved during every read, or got no CPU in time");
	else if (troubles->copy)
		NOTE(&log->notes, log->pid, "stack-unread",
		     "some threads have no native stack: %s; a running thread's needs perf events",
		     strerror(-troubles->copy));
	if (troubles->names)
		NOTE(&log->notes, log->pid, "stack-unnamed",
		     "some native frames have no name, as a file's symbols cannot be read: %s",
		     strerror(-troubles->names));
}

static void take_native(struct stacks_log *log, const struct address_space *space,
			const pid_list *tids)
{
	struct stacks_request request = { space, tids, now_ns() + SAMPLING_NS, .with_calls = true };
	struct stack_troubles troubles;
	int error = stacks_take(&request, &log->threads, &troubles);

	if (error)
		NOTE(&log->notes, log->pid, "stack-unread", "no native stacks: %s",
		     error == -ECHILD ? "one of its files cannot be parsed" : strerror(-error));
	else
		note_troubles(log, &troubles);
}

/* Adds a thread that has not been unwound, with the call in which it is blocked. */
static void take_call(struct stacks_log *log, struct memory *memory, pid_t tid)
{
	struct system_call call;
	int error = thread_stacks_find(&log->threads, tid) ? -EEXIST
							   : system_call_read(log->pid, tid, &call);

	if (error == -EEXIST || error == -ESRCH)
		return;

	struct thread_stack *thread = vec_push(&log->threads);
	thread->tid = tid;
	thread->running = error == -EAGAIN;
	if (!error)
		system_call_describe(memory, &call, thread);
}

/* A main thread in futex() may have left the work to any other, so then all are kept. */
static void keep_main_and_running(pid_t pid, pid_list *tids)
{
	struct system_call call;
	size_t kept = 0;

	if (!system_call_read(pid, pid, &call) && call.number == SYS_futex)
		return;
	vec_for_each (tid, tids) {
		if (*tid == pid || system_call_read(pid, *tid, &call) == -EAGAIN)
			tids->items[kept++] = *tid;
	}
	tids->len = kept;
}

static void take_threads(struct stacks_log *log, const struct address_space *space,
			 const thread_stack_list *python, enum look_depth depth)
{
	const struct thread_stack *main_thread = thread_stacks_find(python, log->pid);
	struct memory memory = { .pid = log->pid };
	pid_list tids = { 0 };

	if (depth != DEPTH_BRIEF)
		threads_list(log->pid, &tids);
	else if (!main_thread || !main_thread->python)
		*vec_push(&tids) = log->pid;
	if (depth == DEPTH_GLANCE && !python->len)
		keep_main_and_running(log->pid, &tids);
	if (tids.len > MAX_THREADS) {
		NOTE(&log->notes, log->pid, "stacks-limit",
		     "only the first %d of its %zu threads have native stacks", MAX_THREADS,
		     tids.len);
		tids.len = MAX_THREADS;
	}
	if (tids.len)
		take_native(log, space, &tids);
	vec_for_each (tid, &tids)
		take_call(log, &memory, *tid);
	vec_for_each (thread, python)
		take_call(log, &memory, thread->tid);
	memory_close(&memory);
	vec_free(&tids);
}

/* ---- Python ---- */

/*
 * Python's frames are read before and after the rest. If they differ, the thread has moved, and
 * the call in which it was seen may belong to neither.
 */
static void add_python(struct thread_stack *thread, const struct thread_stack *before,
		       const struct thread_stack *after)
{
	const struct thread_stack *best = after && (!before || !after->torn) ? after : before;
	const struct call_stack *first = before ? before->python : NULL,
				*last = after ? after->python : NULL;

	if (!best)
		return;
	thread->python = call_stack_share(best->python);
	thread->holds_gil = after && after->holds_gil;
	thread->torn |= best->torn;
	if (first && last ? call_stack_equal(first, last) : first == last)
		return;
	free(thread->system_call);
	free(thread->object);
	thread->system_call = thread->object = NULL;
	thread->waits_for = 0;
	thread->running = true;
}

static void take_stacks(struct stacks_log *log, const struct address_space *space,
			enum look_depth depth)
{
	thread_stack_list before = { 0 }, after = { 0 };
	struct note problem;
	struct interpreter *interpreter = interpreter_open(space, &problem);

	notes_append(&log->notes, problem);
	if (interpreter) {
		problem = interpreter_threads(interpreter, &before);
		note_free(&problem);
	}
	take_threads(log, space, &before, depth);
	if (interpreter)
		notes_append(&log->notes, interpreter_threads(interpreter, &after));
	vec_for_each (thread, &log->threads)
		add_python(thread, thread_stacks_find(&before, thread->tid),
			   thread_stacks_find(&after, thread->tid));
	interpreter_close(interpreter);
	thread_stacks_free(&before);
	thread_stacks_free(&after);
}

/* ---- The observer ---- */

static void look(struct stacks_log *log, enum look_depth depth)
{
	struct address_space space;
	struct process_stat stat;
	int error = address_space_read(&space, log->pid);

	if (error)
		NOTE(&log->notes, log->pid, "stack-unread",
		     "no stacks: its mappings cannot be read: %s", strerror(-error));
	else
		take_stacks(log, &space, depth);
	address_space_free(&space);
	vec_for_each (thread, &log->threads)
		thread->name =
			thread_stat(log->pid, thread->tid, &stat) ? NULL : text_clean(stat.name);
	thread_stacks_sort(&log->threads, log->pid);
}

static void finish(void *data, bool moved)
{
	struct stacks_log *log = data;

	look(log, moved || log->is_loader ? DEPTH_BRIEF : DEPTH_FULL);
}

static void glance(void *log)
{
	look(log, DEPTH_GLANCE);
}

static void describe(void *data, struct process_state *state)
{
	struct stacks_log *log = data;

	state->stacks = log->threads;
	log->threads = (thread_stack_list){ 0 };
	notes_append_copies(&state->stack_notes, &log->notes);
}

static void free_log(void *data)
{
	struct stacks_log *log = data;

	thread_stacks_free(&log->threads);
	notes_free(&log->notes);
	free(log);
}

const struct observer stacks_observer = {
	.start = start,
	.start_loader = start_loader,
	.finish = finish,
	.glance = glance,
	.describe = describe,
	.free = free_log,
};
