/* What polls say of the GPU's work, at the rates of PyTorch's two watchdogs. Times are in ms. */
#include "backends/cuda/polls.h"
#include "unit.h"

enum { PID = 100, WATCHDOG, PROXY, STRANGER, START = 50000, WINDOW = 9000 };

struct planted_polls {
	pid_t tid;
	uint64_t first, period, last;
	bool is_stream;
};

#define EVENT(...) ((struct planted_polls){ __VA_ARGS__, false })
#define STREAM(...) ((struct planted_polls){ __VA_ARGS__, true })
#define POLLS(...) ((struct planted_polls[]){ __VA_ARGS__, { 0 } })
#define NO_POLLS ((struct planted_polls[]){ { 0 } })

static struct cpu_state judge(uint64_t window, struct cpu_state cpu,
			      const struct planted_polls *polls)
{
	struct poll_log log = { START * NS_PER_MS, (START + window) * NS_PER_MS, .lost = false };
	struct place_log places = { .pid = PID };
	bool has_own_polls = false;

	*vec_push(&places.threads) =
		(struct thread_history){ WATCHDOG, .role = THREAD_OF_APPLICATION };
	*vec_push(&places.threads) = (struct thread_history){ PROXY, .role = THREAD_OF_SERVICE };
	for (; polls->tid; polls++) {
		uint32_t gaps = (polls->last - polls->first) / polls->period;

		*vec_push(&log.series) = (struct poll_series){
			{ (uintptr_t)polls, PID, polls->is_stream, polls->tid == PID },
			{ (START + polls->first) * NS_PER_MS, (START + polls->last) * NS_PER_MS,
			  gaps ? polls->period * NS_PER_MS : 0, gaps + 1, polls->tid },
		};
		has_own_polls |= polls->tid != PROXY;
	}

	struct note note = poll_log_conclude(&log, &places, &cpu);
	assert_string_equal(note.code, has_own_polls && !cpu.work ? "polls-unclear" : "");
	note_free(&note);
	place_log_free(&places);
	vec_free(&log.series);
	return cpu;
}

static enum gpu_work work_of(const struct planted_polls *polls)
{
	return judge(WINDOW, (struct cpu_state){ .place = CPU_ELSEWHERE }, polls).work;
}

static void steady_polls_show_unfinished_work(UNUSED void **state)
{
	assert_int_equal(work_of(POLLS(EVENT(WATCHDOG, 50, 100, 8950))), GPU_WORK_UNFINISHED);
	assert_int_equal(work_of(POLLS(EVENT(WATCHDOG, 10, 1000, 8010))), GPU_WORK_UNFINISHED);
	/* The call before it had ended when the watch began. */
	assert_int_equal(
		work_of(POLLS(EVENT(WATCHDOG, 900, 1, 900), EVENT(WATCHDOG, 900, 1000, 8900))),
		GPU_WORK_UNFINISHED);
}

static void work_that_ends_is_not_unfinished(UNUSED void **state)
{
	assert_int_equal(work_of(POLLS(EVENT(WATCHDOG, 50, 100, 5050))), GPU_WORK_UNKNOWN);
	assert_int_equal(work_of(POLLS(EVENT(WATCHDOG, 8900, 1, 8900))), GPU_WORK_UNKNOWN);
	/* A GPU that works through a long queue leaves its last call unfinished throughout. */
	assert_int_equal(
		work_of(POLLS(EVENT(WATCHDOG, 50, 100, 4050), EVENT(WATCHDOG, 50, 100, 8950))),
		GPU_WORK_UNKNOWN);
}

static void only_the_application_counts(UNUSED void **state)
{
	assert_int_equal(work_of(POLLS(EVENT(PROXY, 1, 1, 8999))), GPU_WORK_UNAWAITED);
	assert_int_equal(work_of(POLLS(EVENT(STRANGER, 1, 1, 8999))), GPU_WORK_UNKNOWN);
}

static void silence_must_outlast_a_watchdogs_period(UNUSED void **state)
{
	struct cpu_state elsewhere = { .place = CPU_ELSEWHERE };

	assert_int_equal(judge(2000, elsewhere, NO_POLLS).work, GPU_WORK_UNAWAITED);
	assert_int_equal(judge(900, elsewhere, NO_POLLS).work, GPU_WORK_UNKNOWN);
	assert_int_equal(judge(2000, (struct cpu_state){ 0 }, NO_POLLS).work, GPU_WORK_UNKNOWN);
}

static void only_a_quick_loop_waits(UNUSED void **state)
{
	struct cpu_state unknown = { 0 };

	assert_true(judge(WINDOW, unknown, POLLS(STREAM(PID, 1, 2, 8999))).main_thread_polls);
	assert_false(judge(WINDOW, unknown, POLLS(EVENT(PID, 1, 1000, 8001))).main_thread_polls);
	assert_false(judge(WINDOW, unknown, POLLS(EVENT(WATCHDOG, 1, 2, 8999))).main_thread_polls);
	assert_int_equal(work_of(POLLS(STREAM(WATCHDOG, 1, 1000, 8001))), GPU_WORK_UNKNOWN);
}

static void a_lasting_wait_shows_unfinished_work(UNUSED void **state)
{
	struct cpu_state waiting = { CPU_IN_CUDA, .function = "cuEventSynchronize" };
	struct cpu_state allocating = { CPU_IN_CUDA, .function = "cudaMalloc" };

	assert_int_equal(judge(WINDOW, waiting, NO_POLLS).work, GPU_WORK_UNFINISHED);
	assert_int_equal(judge(WINDOW, allocating, NO_POLLS).work, GPU_WORK_UNKNOWN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(steady_polls_show_unfinished_work),
		cmocka_unit_test(work_that_ends_is_not_unfinished),
		cmocka_unit_test(only_the_application_counts),
		cmocka_unit_test(silence_must_outlast_a_watchdogs_period),
		cmocka_unit_test(only_a_quick_loop_waits),
		cmocka_unit_test(a_lasting_wait_shows_unfinished_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
