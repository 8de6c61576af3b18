/*
 * A stack shows one instant. The scheduler's accounts tell whether the thread was there all along,
 * without a look at its memory.
 */
#include "backends/observer.h"
#include "proc/status.h"

/* A job that moves is done with after two rounds, and so pays nothing for this. */
enum { FIRST_ROUND = 3, MAX_TIMED_THREADS = 1024 };
enum { DOZING_SHARE = 10 }; /* a thread that dozes uses less than this fraction of a CPU */

struct timed_thread {
	pid_t tid;
	struct sched_totals start;
	enum stillness stillness;
};

struct stillness_log {
	pid_t pid;
	unsigned rounds;
	uint64_t created_ns, start_ns;
	VEC(struct timed_thread) threads;
};

static void *start(const struct process *process)
{
	struct stillness_log *log = xcalloc(1, sizeof(*log));

	log->pid = process->pid;
	return log;
}

static void read_round(void *data)
{
	struct stillness_log *log = data;
	struct sched_totals totals;
	pid_list tids = { 0 };

	log->created_ns = log->created_ns ?: now_ns();
	if (++log->rounds != FIRST_ROUND)
		return;
	threads_list(log->pid, &tids);
	vec_for_each (tid, &tids) {
		if (log->threads.len < MAX_TIMED_THREADS &&
		    sched_totals_read(log->pid, *tid, &totals))
			*vec_push(&log->threads) = (struct timed_thread){ *tid, .start = totals };
	}
	log->start_ns = now_ns();
	vec_free(&tids);
}

static void finish(void *data, bool moved)
{
	struct stillness_log *log = data;
	uint64_t span_ns = now_ns() - log->start_ns;
	struct sched_totals end;

	/* The accounts must cover most of the watch. */
	if (moved || span_ns < log->start_ns - log->created_ns)
		return;
	vec_for_each (thread, &log->threads) {
		if (!sched_totals_read(log->pid, thread->tid, &end))
			continue;

		/* Time in the run queue counts, or a busy thread on a crowded host would doze. */
		uint64_t awake_ns = end.on_cpu_ns - thread->start.on_cpu_ns + end.runnable_ns -
				    thread->start.runnable_ns;
		if (!awake_ns && end.timeslices == thread->start.timeslices)
			thread->stillness = THREAD_SLEPT;
		else if (end.on_cpu_ns - thread->start.on_cpu_ns < span_ns / DOZING_SHARE &&
			 awake_ns < span_ns / 2)
			thread->stillness = THREAD_DOZED;
	}
}

static void describe(void *data, struct process_state *state)
{
	const struct stillness_log *log = data;

	vec_for_each (stack, &state->stacks) {
		vec_for_each (thread, &log->threads) {
			if (thread->tid == stack->tid)
				stack->stillness = thread->stillness;
		}
	}
}

static void free_log(void *data)
{
	struct stillness_log *log = data;

	vec_free(&log->threads);
	free(log);
}

/* It marks the stacks that stacks_observer has taken, so it comes after that. */
const struct observer stillness_observer = {
	.start = start,
	.read = read_round,
	.finish = finish,
	.describe = describe,
	.free = free_log,
};
