/* Stacks through a snapshot's records, and what is said of them in a line. */
#include "elf/symbolizer.h"
#include "model/whereabouts.h"
#include "records/records.h"
#include "unit.h"

enum { PID = 100 };

#define TORCH "/env/lib/python3.12/site-packages/torch/"
#define THREADING "/usr/lib/python3.12/threading.py"
#define IN_SYNC \
	"libc.so.6:poll libcuda.so.1:cuStreamSynchronize libcudart.so.13:cudaStreamSynchronize python:main"
#define TRAINING "train@/job/train.py <module>@/job/train.py"

/* Frames, innermost first, as MODULE:FUNCTION or FUNCTION@FILE. Lines count up from 1. */
static struct call_stack *stack_of(const char *spelling)
{
	char *text = xstrdup(spelling ?: ""), *rest = text;
	frame_list frames = { 0 };

	for (char *word; (word = strtok_r(NULL, " ", &rest));) {
		bool is_python = strchr(word, '@');
		char *first = xstrdup(strsep(&word, "@:"));
		struct stack_frame *frame = vec_push(&frames);

		if (is_python)
			*frame = (struct stack_frame){ first, .file = xstrdup(word),
						       .line = frames.len };
		else
			*frame = (struct stack_frame){ *word ? xstrdup(word) : NULL,
						       .module = first };
	}
	free(text);
	return spelling ? call_stack_new(&frames, true) : NULL;
}

static struct thread_stack *add_thread(struct process_state *process, const char *python,
				       const char *native)
{
	struct thread_stack *thread = vec_push(&process->stacks);

	process->pid = PID;
	*thread = (struct thread_stack){ PID + process->stacks.len - 1, .python = stack_of(python),
					 .native = stack_of(native) };
	return thread;
}

static void expect_text(const char *python, const char *native, const char *object,
			const char *expected)
{
	struct process_state process = { 0 };
	struct thread_stack *thread = add_thread(&process, python, native);

	thread->system_call = xstrdup("read");
	thread->object = object ? xstrdup(object) : NULL;

	char *text = thread_text(thread);
	assert_string_equal(text, expected);
	free(text);
	process_state_free(&process);
}

static void a_line_has_the_programs_own_frames(UNUSED void **state)
{
	expect_text(
		"load_batch@/job/data.py " TRAINING, NULL, "/data/x.bin",
		"load_batch (data.py:1) < train (train.py:2), blocked in read() on /data/x.bin");
	expect_text(
		"wait@" TORCH "a.py all_reduce@" TORCH "c10d.py wrapper@" TORCH
		"logger.py forward@/job/model.py "
		"_call_impl@" TORCH "nn/module.py " TRAINING,
		IN_SYNC, NULL,
		"all_reduce (c10d.py:2) < forward (model.py:4) < train (train.py:6), in cudaStreamSynchronize");
	expect_text(
		"a@/x/site-packages/l/l.py b@/x/site-packages/l/l.py c@/x/site-packages/l/l.py " TRAINING,
		NULL, NULL, "a (l.py:1) < b (l.py:2) < train (train.py:4), blocked in read()");
}

static void native_frames_stand_in_for_python(UNUSED void **state)
{
	expect_text(NULL, IN_SYNC, NULL, "cudaStreamSynchronize < main, blocked in read()");
	expect_text(NULL, "libc.so.6:read app:cudaCheck app:main libc.so.6: app:_start", NULL,
		    "cudaCheck < main, blocked in read()");
	expect_text(NULL, "libc.so.6:read app:", NULL, "?? (app), blocked in read()");
}

/* The process also has an idle monitor, as tqdm starts one. */
static pid_t telling(const char *main_python, const char *python, const char *native,
		     const char *rival)
{
	struct process_state process = { 0 };

	add_thread(&process, main_python, NULL);
	add_thread(&process, python, native);
	add_thread(&process, "wait@" THREADING " run@/x/site-packages/tqdm/_monitor.py", NULL);
	add_thread(&process, rival, NULL);

	pid_t tid = telling_thread(&process)->tid;
	process_state_free(&process);
	return tid - PID;
}

static void a_main_thread_that_only_waits_gives_way(UNUSED void **state)
{
	const char *joining = "join@" THREADING " <module>@/job/train.py";
	const char *backward = "_engine_run_backward@" TORCH "autograd/graph.py " TRAINING;

	assert_int_equal(telling(joining, TRAINING, NULL, NULL), 1);
	assert_int_equal(telling(joining, TRAINING, IN_SYNC, "beat@/job/health.py"), 1);
	assert_int_equal(telling(joining, TRAINING, NULL, "beat@/job/health.py"), 0);
	assert_int_equal(telling(backward, NULL,
				 "libtorch_cpu.so:torch::autograd::Engine::evaluate_function",
				 NULL),
			 1);
	assert_int_equal(
		telling(backward, NULL, "libtorch_cpu.so:torch::autograd::ReadyQueue::pop", NULL),
		0);
	assert_int_equal(telling(TRAINING, "beat@/job/health.py", NULL, NULL), 0);
	assert_int_equal(telling("wait@" THREADING " _get_data@" TORCH
				 "utils/data/dataloader.py " TRAINING,
				 "beat@/job/health.py", NULL, NULL),
			 0);
}

static void symbols_read_as_people_write_them(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "_ZN4c10d8TCPStore6doWaitEN3c108ArrayRefISsEENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE",
		  "c10d::TCPStore::doWait" },
		{ "_ZL11commCleanupP8ncclComm.part.0.cold", "commCleanup" },
		{ "_ZZN12_GLOBAL__N_13runEiENKUlvE_clEv",
		  "(anonymous namespace)::run()::{lambda()#1}::operator()" },
		{ "_ZN1AlsEi", "A::operator<<" },
		{ "pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait" },
		{ "_Zbroken", "_Zbroken" },
	};
	char name[SYMBOLIZED_TEXT];

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		symbol_for_people(cases[i][0], name, sizeof(name));
		assert_string_equal(name, cases[i][1]);
	}
}

/* ---- Records ---- */

static char *repeated(const char *unit, size_t count)
{
	char *text = xcalloc(count + 1, strlen(unit)), *end = text;

	while (count--)
		end = stpcpy(end, unit);
	return text;
}

static void check_line(void *frames_records, struct json *record)
{
	size_t length;
	const char *text = json_finish(record, &length);

	assert_in_range(length, 1, 1000);
	*(size_t *)frames_records +=
		!!memmem(text, length, "\"type\":\"frames\"", strlen("\"type\":\"frames\""));
	json_free(record);
}

static struct run *new_snapshot(uint64_t id)
{
	struct run *run = xcalloc(1, sizeof(*run));

	*run = (struct run){ .id = id, .host = xasprintf("n%d", (int)id) };
	return run;
}

static void any_text_fits_a_line(UNUSED void **state)
{
	static const char *const units[] = { "a", "\"", "\\", "\\x01", "\xe2\x82\xac" };
	struct run *run = new_snapshot(1);
	struct fleet fleet = { 0 };
	size_t records = 0;

	for (size_t i = 0; i < ARRAY_LEN(units); i++) {
		struct process_state *process = &run_add_process(run, INT32_MAX - i)->state;
		frame_list frames = { 0 };

		for (size_t length = 1; length < 2000; length += 7)
			*vec_push(&frames) =
				(struct stack_frame){ repeated(units[i], length),
						      repeated(units[i], length),
						      repeated(units[i], length), INT32_MAX };

		struct call_stack *stack = call_stack_new(&frames, true);
		for (pid_t tid = INT32_MAX; tid > INT32_MAX - 30; tid--)
			*vec_push(&process->stacks) = (struct thread_stack){
				.tid = tid,
				.name = repeated(units[i], 999),
				.python = call_stack_share(stack),
				.native = call_stack_share(stack),
				.waits_for = INT32_MAX,
				.running = true,
				.stillness = THREAD_SLEPT,
				.holds_gil = true,
				.torn = true,
				.system_call = repeated(units[i], 999),
				.object = repeated(units[i], 5000),
			};
		call_stack_release(stack);
	}
	snapshot_write(run, check_line, &records);
	fleet_add_local(&fleet, run);
	fleet_finish(&fleet, NULL);
	for (size_t i = 0; i < ARRAY_LEN(units); i++) {
		const struct process_state *read = &fleet.runs.items[0]->processes.items[i]->state;
		const struct call_stack *stack = read->stacks.items->python;

		assert_int_equal(read->stacks.len, 30);
		assert_int_equal(read->stacks.items->tid, read->pid);
		assert_true(stack->complete && stack->frames.len == 286 && !read->stack_notes.len);
		assert_non_null(strstr(stack->frames.items[285].file, "..."));
		/* A cut inside a character would have left a stray byte, which reads as an escape.
		 */
		assert_true(i < 4 || !strchr(stack->frames.items[285].file, '\\'));
	}
	fleet_free(&fleet);
	run_free(run);
}

static void equal_stacks_are_kept_once_and_a_forged_id_changes_none(UNUSED void **state)
{
	struct fleet fleet = { 0 };

	for (uint64_t host = 1; host <= 2; host++) {
		struct run *run = new_snapshot(host);
		struct process_state *process = &run_add_process(run, PID)->state;
		uint64_t id = add_thread(process, TRAINING, NULL)->python->id;
		size_t records = 0;

		add_thread(process, "forged@/x.py", NULL)->python->id = id;
		add_thread(process, TRAINING, NULL);
		snapshot_write(run, check_line, &records);
		assert_int_equal(records, 2);
		fleet_add_local(&fleet, run);
		run_free(run);
	}
	fleet_finish(&fleet, NULL);

	const struct thread_stack *first =
		fleet.runs.items[0]->processes.items[0]->state.stacks.items;
	const struct thread_stack *second =
		fleet.runs.items[1]->processes.items[0]->state.stacks.items;
	assert_ptr_equal(first[0].python->frames.items, second[2].python->frames.items);
	assert_string_equal(first[0].python->frames.items->function, "train");
	assert_string_equal(first[1].python->frames.items->function, "forged");
	assert_int_not_equal(first[0].python->id, first[1].python->id);
	fleet_free(&fleet);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_line_has_the_programs_own_frames),
		cmocka_unit_test(native_frames_stand_in_for_python),
		cmocka_unit_test(a_main_thread_that_only_waits_gives_way),
		cmocka_unit_test(symbols_read_as_people_write_them),
		cmocka_unit_test(any_text_fits_a_line),
		cmocka_unit_test(equal_stacks_are_kept_once_and_a_forged_id_changes_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
