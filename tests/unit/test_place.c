/* Where a CPU is, from stacks such as NVIDIA's libraries give and the rig's cannot. */
#include "backends/cuda/functions.h"
#include "backends/cuda/place.h"
#include "unit.h"
#include <string.h>

enum { PID = 100 };

/* A stack is its frames, innermost first, as MODULE:FUNCTION. "..." at its end cuts it short. */
#define STARTED " libc.so.6: libc.so.6:"
#define ASLEEP "libc.so.6:read app:main app:_start"
#define WAITING "libcuda.so.1: libcudart.so.12:cudaStreamSynchronize app:main app:_start"
#define LOOK(log, ...) look(log, (const char *[]){ __VA_ARGS__, NULL })

static void look(struct place_log *log, const char **threads)
{
	thread_stack_list stacks = { 0 };

	for (; *threads; threads++) {
		struct thread_stack *thread = vec_push(&stacks);
		frame_list frames = { 0 };
		bool complete = true;
		char *text = xstrdup(*threads), *rest = text;

		thread->tid = PID + stacks.len - 1;
		for (char *word; (word = strsep(&rest, " "));) {
			const char *module = strsep(&word, ":");

			if (word)
				*vec_push(&frames) =
					(struct stack_frame){ *word ? xstrdup(word) : NULL,
							      .module = xstrdup(module) };
			else
				complete = false;
		}
		thread->native = call_stack_new(&frames, complete);
		free(text);
	}
	place_log_add(log, &stacks);
	thread_stacks_free(&stacks);
}

/* `detail` is the function, or the code of the note if the place is unknown. It frees the log. */
static void expect(struct place_log *log, enum cpu_place place, const char *detail, pid_t unprobed)
{
	struct cpu_state cpu = { 0 };
	struct note note = place_log_conclude(log, &cpu);

	assert_int_equal(cpu.place, place);
	assert_string_equal(place ? cpu.function ?: "" : note.code, detail);
	assert_int_equal(place_log_unprobed_caller(log), unprobed);
	note_free(&note);
	free(cpu.function);
	place_log_free(log);
}

static void expect_of(const char *main_thread, const char *other, enum cpu_place place,
		      const char *detail, pid_t unprobed)
{
	struct place_log log = { .pid = PID };

	LOOK(&log, main_thread, other);
	LOOK(&log, main_thread, other);
	expect(&log, place, detail, unprobed);
}

static void the_outermost_library_is_the_place(UNUSED void **state)
{
	expect_of(WAITING, NULL, CPU_IN_CUDA, "cudaStreamSynchronize", 0);
	expect_of("libcuda.so.1: libnccl.so.2: libnccl.so.2:ncclGroupEnd app:main", NULL,
		  CPU_IN_NCCL, "ncclGroupEnd", 0);
	expect_of(ASLEEP,
		  "libhsa-runtime64.so.1: libamdhip64.so.6:hipEventSynchronize app:run" STARTED,
		  CPU_IN_CUDA, "hipEventSynchronize", 0);
}

static void static_libraries_go_by_exact_names(UNUSED void **state)
{
	expect_of("libcuda.so.1: app: app:cudaMemcpy_ptds app:cudaCheck app:main", NULL,
		  CPU_IN_CUDA, "cudaMemcpy_ptds", 0);
	expect_of("libc.so.6:read app:cudaCheck app:main", NULL, CPU_ELSEWHERE, "read", 0);
	assert_int_equal(call_kind_of("cuMemcpyDtoH_v2_ptds"), CALL_WORK);
	assert_int_equal(call_kind_of("ncclSendProxy"), CALL_NONE);
}

static void a_call_without_a_probe_is_reported(UNUSED void **state)
{
	expect_of("libcuda.so.1: libcublas.so.12: app:main", NULL, CPU_IN_CUDA, "", PID);
	expect_of("libcuda.so.1: libcudart.so.12:cudaMalloc app:main", NULL, CPU_IN_CUDA,
		  "cudaMalloc", PID);
}

static void service_threads_do_not_count(UNUSED void **state)
{
	expect_of(ASLEEP, "libc.so.6:poll libcuda.so.580.82:" STARTED, CPU_ELSEWHERE, "read", 0);
	expect_of(ASLEEP, "libcuda.so.1:cuStreamSynchronize libnccl.so.2: libstdc++.so.6:" STARTED,
		  CPU_ELSEWHERE, "read", 0);
	expect_of(ASLEEP, "libcuda.so.1: app:ncclProxyProgress" STARTED, CPU_ELSEWHERE, "read", 0);
}

static void a_short_stack_shows_only_a_call(UNUSED void **state)
{
	expect_of(ASLEEP, "libc.so.6:poll app:run ...", CPU_PLACE_UNKNOWN, "stack-short", 0);
	expect_of(ASLEEP, "libc.so.6:poll libcuda.so.1: ...", CPU_PLACE_UNKNOWN, "stack-short", 0);
	expect_of(ASLEEP, "libcudart.so.12:cudaEventSynchronize app:run ...", CPU_IN_CUDA,
		  "cudaEventSynchronize", 0);
}

static void every_look_must_agree(UNUSED void **state)
{
	struct place_log once = { .pid = PID }, varied = once, late = once;

	LOOK(&once, WAITING);
	expect(&once, CPU_PLACE_UNKNOWN, "stack-unread", 0);
	LOOK(&varied, WAITING);
	LOOK(&varied, ASLEEP);
	LOOK(&varied, WAITING);
	expect(&varied, CPU_PLACE_UNKNOWN, "cpu-varied", 0);
	LOOK(&late, ASLEEP);
	LOOK(&late, ASLEEP, "libcudart.so.12:cudaEventSynchronize app:run" STARTED);
	expect(&late, CPU_PLACE_UNKNOWN, "cpu-varied", 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_outermost_library_is_the_place),
		cmocka_unit_test(static_libraries_go_by_exact_names),
		cmocka_unit_test(a_call_without_a_probe_is_reported),
		cmocka_unit_test(service_threads_do_not_count),
		cmocka_unit_test(a_short_stack_shows_only_a_call),
		cmocka_unit_test(every_look_must_agree),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
