/* One finding for each cause, across communicators, NVLink groups and hosts. */
#include "analysis/performance/performance.h"
#include "unit.h"
#include <string.h>

enum { GPUS = 4, RANKS = 2 * GPUS, CALLS = 50, STEP_US = 100000, LATE_US = 40000 };
enum { WORLD = 1, SECOND, TENSOR = 10, DATA = 20 };

static struct reading reading;
static finding_list findings;
static int gpus_a_host;

static int begin(UNUSED void **state)
{
	gpus_a_host = GPUS;
	return 0;
}

static int end(UNUSED void **state)
{
	reading_free(&reading);
	findings_free(&findings);
	return 0;
}

/* `gpu` is its number in the job. Each of its collectives goes as `slow` does. */
static void add_rank(int gpu, uint64_t comm, int rank, int size, int nodes,
		     struct slow_collective slow)
{
	static const char *const hosts[] = { "h0", "h1", "h2", "h3" };
	uint64_t times = CALLS * NS_PER_US;
	struct rank_timing *timing = vec_push(&reading.timings);

	*timing = (struct rank_timing){
		.who = { hosts[gpu / gpus_a_host], .comm = comm, .pid = 100 + gpu,
			 .gpu = gpu % gpus_a_host, .rank = rank, .job_rank = gpu,
			 .global_rank = NOT_KNOWN },
		.comm_size = size,
		.comm_nodes = nodes,
		.node = nodes > 1 ? gpu / GPUS : 0,
		.observable = nodes > 1,
		.samples = 1000,
		.launched = CALLS,
		.sampled_ns = times * STEP_US,
		.slow_ns = times * STEP_US,
		.inside_ns = times * slow.inside_us,
		.elsewhere_ns = times * (slow.elsewhere_us + slow.untold_us + slow.suspect_us),
		.untold_ns = times * (slow.untold_us + slow.suspect_us),
		.suspect_ns = times * slow.suspect_us,
	};
	slow.proven_us = slow.inside_us;
	slow.outside_us =
		STEP_US - slow.inside_us - slow.elsewhere_us - slow.untold_us - slow.suspect_us;
	timing->slow.wide = xcalloc(CALLS, sizeof(slow));
	for (; nodes > 1 && slow.index < CALLS; slow.index++)
		timing->slow.wide[timing->slow.len++] = slow;
}

/* A letter for each rank: it waits, is late, is a suspect, is untold, or waits elsewhere. */
static void add_world(uint64_t comm, const char *ranks)
{
	for (int gpu = 0; gpu < RANKS; gpu++)
		add_rank(gpu, comm, gpu, RANKS, 2,
			 (struct slow_collective){ .inside_us = ranks[gpu] == 'w' ? LATE_US : 0,
						   .suspect_us = ranks[gpu] == 's' ? LATE_US : 0,
						   .untold_us = ranks[gpu] == '?' ? STEP_US : 0,
						   .elsewhere_us =
							   ranks[gpu] == 'e' ? LATE_US : 0 });
}

static void add_tensor_groups(void)
{
	for (int gpu = 0; gpu < RANKS; gpu++)
		add_rank(gpu, TENSOR + gpu / GPUS, gpu % GPUS, GPUS, 1,
			 (struct slow_collective){ 0 });
}

/* Each GPU of the second node keeps its peer on the first waiting for so long. */
static void add_data_groups(const uint32_t late_us[GPUS])
{
	for (int gpu = 0; gpu < RANKS; gpu++)
		add_rank(gpu, DATA + gpu % GPUS, gpu / GPUS, 2, 2,
			 (struct slow_collective){ .inside_us = gpu < GPUS ? late_us[gpu] : 0 });
}

/* There is one finding. Returns it if its first culprit has this pid, with 0 for a host. */
static const struct finding *expect(size_t culprits, pid_t pid, size_t candidates)
{
	find_in_reading(&reading, &findings);
	assert_int_equal(findings.len, 1);
	assert_int_equal(findings.items->culprits.count, culprits);
	assert_int_equal(findings.items->candidates.count, candidates);
	if (culprits)
		assert_int_equal(findings.items->culprits.listed.items->pid, pid);
	return findings.items;
}

static void a_process_that_is_late_twice_gets_one_finding(UNUSED void **state)
{
	add_world(WORLD, "wwwwwlww");
	add_world(SECOND, "wwwwwlww");
	add_tensor_groups();
	expect(1, 105, 0);
}

static void a_rank_that_has_waited_elsewhere_is_a_victim(UNUSED void **state)
{
	add_world(WORLD, "wwewwlww");
	expect(1, 105, 0);
}

static void ranks_of_which_nothing_shows_neither_hide_nor_take_the_blame(UNUSED void **state)
{
	add_world(WORLD, "w???w?l?");
	expect(1, 106, 0);
	explain_unjudged(&reading);
	assert_int_equal(reading.notes.len, 5);
	vec_for_each (note, &reading.notes)
		assert_string_equal(note->code, "arrival-untold");
}

static void a_slow_gpu_in_a_tensor_group_gives_one_finding_for_its_host(UNUSED void **state)
{
	add_tensor_groups();
	add_data_groups((uint32_t[]){ LATE_US, LATE_US + 3000, LATE_US, LATE_US - 2000 });

	const struct finding *finding = expect(1, 0, GPUS);
	assert_string_equal(finding->culprits.listed.items->host, "h1");
	assert_non_null(strstr(finding->summary, "ranks 4-7 on h1"));
}

static void a_gpu_that_is_far_later_than_its_group_is_named(UNUSED void **state)
{
	add_tensor_groups();
	add_data_groups((uint32_t[]){ LATE_US, LATE_US, 2 * LATE_US, LATE_US });
	expect(1, 106, 0);
}

static void the_only_sender_of_a_tensor_group_is_not_blamed_for_it(UNUSED void **state)
{
	add_tensor_groups();
	add_world(WORLD, "wwww???l");
	expect(1, 0, GPUS);
}

static void a_late_cpu_singles_out_one_of_the_group(UNUSED void **state)
{
	add_tensor_groups();
	reading.timings.items[5].late_calls = CALLS;
	reading.timings.items[5].called_late_ns = CALLS * NS_PER_US * LATE_US;
	add_data_groups((uint32_t[]){ LATE_US, LATE_US, LATE_US, LATE_US });
	expect(1, 105, 0);
}

static void suspects_are_candidates(UNUSED void **state)
{
	add_world(WORLD, "w???wsss");
	expect(1, 0, 3);
}

/* The first node's hidden GPUs may have been just as late. */
static void suspects_that_cost_little_are_not_named(UNUSED void **state)
{
	add_world(WORLD, "w???wsss");
	vec_for_each (timing, &reading.timings) {
		timing->sampled_ns *= 4;
		timing->slow_ns *= 4;
	}
	find_in_reading(&reading, &findings);
	assert_int_equal(findings.len, 0);
}

static void a_domain_that_spans_hosts_names_none_of_them(UNUSED void **state)
{
	gpus_a_host = GPUS / 2;
	add_tensor_groups();
	add_data_groups((uint32_t[]){ LATE_US, LATE_US, LATE_US, LATE_US });
	expect(0, 0, GPUS);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_process_that_is_late_twice_gets_one_finding),
		TEST(a_rank_that_has_waited_elsewhere_is_a_victim),
		TEST(ranks_of_which_nothing_shows_neither_hide_nor_take_the_blame),
		TEST(a_slow_gpu_in_a_tensor_group_gives_one_finding_for_its_host),
		TEST(a_gpu_that_is_far_later_than_its_group_is_named),
		TEST(the_only_sender_of_a_tensor_group_is_not_blamed_for_it),
		TEST(a_late_cpu_singles_out_one_of_the_group),
		TEST(suspects_are_candidates),
		TEST(suspects_that_cost_little_are_not_named),
		TEST(a_domain_that_spans_hosts_names_none_of_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
