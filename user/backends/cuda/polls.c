#include "backends/cuda/polls.h"
#include "backends/cuda/functions.h"

/* PyTorch's newer watchdog polls once a second, so a shorter silence says nothing. */
#define MIN_SILENCE_NS (1500 * NS_PER_MS)
/* A loop that has nothing to do but wait polls at least this often. */
#define WAITING_PERIOD_NS (200 * NS_PER_MS)

static uint64_t window_ns(const struct poll_log *log)
{
	return log->end_ns - log->start_ns;
}

/* Whether the next poll was overdue at the end. */
static bool has_ceased(const struct poll_log *log, const struct poll_times *times)
{
	return times->last_ns + MAX(times->longest_gap_ns * 3 / 2, window_ns(log) / 4) <
	       log->end_ns;
}

/* Work that had ended before the watch is asked about once more, early in it. */
static bool shows_progress(const struct poll_log *log, const struct poll_series *series)
{
	return !series->what.is_stream && has_ceased(log, &series->times) &&
	       series->times.last_ns > log->start_ns + window_ns(log) / 4;
}

static bool is_waiting_loop(const struct poll_times *times)
{
	return times->last_ns - times->first_ns <= (times->count - 1) * WAITING_PERIOD_NS;
}

/* A stream lasts, so a monitor may well ask about an idle one now and then. */
static bool shows_unfinished(const struct poll_log *log, const struct poll_series *series)
{
	const struct poll_times *times = &series->times;

	return times->count > 1 && times->last_ns - times->first_ns >= window_ns(log) / 3 &&
	       !has_ceased(log, times) && (!series->what.is_stream || is_waiting_loop(times));
}

struct note poll_log_conclude(const struct poll_log *log, const struct place_log *places,
			      struct cpu_state *cpu)
{
	bool unfinished = cpu->place == CPU_IN_CUDA && cpu->function &&
			  call_kind_of(cpu->function) == CALL_WAIT;
	bool polled = log->lost, progressed = false;

	vec_for_each (each, &log->series) {
		enum thread_role role = place_log_role(places, each->times.tid);

		polled |= role != THREAD_OF_SERVICE;
		if (role != THREAD_OF_APPLICATION)
			continue;
		progressed |= shows_progress(log, each);
		if (shows_unfinished(log, each)) {
			unfinished = true;
			cpu->main_thread_polls |=
				each->what.by_main_thread && is_waiting_loop(&each->times);
		}
	}
	if (unfinished && !progressed)
		cpu->work = GPU_WORK_UNFINISHED;
	else if (!polled && cpu->place == CPU_ELSEWHERE && window_ns(log) >= MIN_SILENCE_NS)
		cpu->work = GPU_WORK_UNAWAITED;
	if (cpu->work || !polled)
		return (struct note){ 0 };
	return note_new(places->pid, "polls-unclear", "it polls the GPU, but %s",
			progressed ? "some of that work has finished meanwhile"
				   : "not steadily enough to show unfinished work");
}
