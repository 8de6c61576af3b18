/* The last look at a process, with observers of this file in place of the product's. */
#include "backends/observations.h"
#include "unit.h"
#include <semaphore.h>

static sem_t entered, unblocked, freed;
static bool last_finished;

static void *start(UNUSED const struct process *process)
{
	return xcalloc(1, sizeof(bool));
}

static void finish(void *log, UNUSED bool moved)
{
	*(bool *)log = true;
}

static void finish_late(UNUSED void *log, UNUSED bool moved)
{
	sem_post(&entered);
	sem_wait(&unblocked);
}

static void describe(void *log, struct process_state *state)
{
	NOTE(&state->cpu_notes, state->pid, *(bool *)log ? "finished" : "unfinished", "described");
}

static void free_log(void *log)
{
	last_finished = *(bool *)log;
	free(log);
	sem_post(&freed);
}

static const struct observer quick = { start, .finish = finish, .describe = describe,
				       .free = free_log };
static const struct observer blocking = { start, .finish = finish_late, .describe = describe,
					  .free = free_log };
const struct observer *const observers[] = { &quick, &blocking, &quick, NULL };

static void a_look_that_blocks_costs_only_its_own_part(UNUSED void **state)
{
	struct observations *observations =
		observations_start(&(struct process){ .pid = 1 }, false);
	struct process_state process = { .pid = 1 };

	observations_finish(observations, LOOK_FULLY);
	sem_wait(&entered);
	observations_end(observations, 0, &process);
	assert_int_equal(process.cpu_notes.len, 2);
	assert_string_equal(process.cpu_notes.items[0].code, "finished");
	assert_string_equal(process.cpu_notes.items[1].code, "unfinished");
	assert_string_equal(process.stack_notes.items->code, "look-unfinished");
	assert_null(process.problem.text);

	/* Once it returns, the logs are freed, and one that was described is not touched again. */
	sem_post(&unblocked);
	for (int i = 0; i < 3; i++)
		sem_wait(&freed);
	assert_false(last_finished);
	process_state_free(&process);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_look_that_blocks_costs_only_its_own_part) };

	sem_init(&entered, 0, 0);
	sem_init(&unblocked, 0, 0);
	sem_init(&freed, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
