/* The rules of evidence, on the cases that the rig cannot stage: trees, many GPUs, lost calls. */
#include "analysis/call_log.h"
#include "analysis/performance/performance.h"
#include "unit.h"
#include <string.h>

enum { RANKS = 8, CALLS = 50, STEP_US = 100000, LATE_US = 20000 };

static finding_list stragglers(timing_list *timings)
{
	finding_list findings = { 0 };
	timing_refs refs = { 0 };

	vec_for_each (timing, timings)
		*vec_push(&refs) = timing;
	find_stragglers(&refs, &findings);
	vec_free(&refs);
	vec_free(timings);
	return findings;
}

static struct rank_id rank_on(const char *host, uint64_t comm, int rank)
{
	return (struct rank_id){ host,	       .comm = comm,	 .pid = 100 + rank,
				 .rank = rank, .job_rank = rank, .global_rank = NOT_KNOWN };
}

/* Two hosts of four ranks, as release 0.1.0 stored them. Those in `absent` (a bit each) are never
 * seen to wait. */
static finding_list judge(unsigned absent, unsigned visible, bool ring, bool sampled_outside)
{
	static struct slow_collective slow[RANKS][CALLS];
	timing_list timings = { 0 };

	for (int rank = 0; rank < RANKS; rank++) {
		uint32_t inside = absent >> rank & 1 ? 0 : LATE_US;
		uint32_t outside = inside || sampled_outside ? STEP_US - inside : 0;
		uint64_t time = (uint64_t)CALLS * STEP_US * NS_PER_US;

		for (int i = 0; i < CALLS; i++)
			slow[rank][i] = (struct slow_collective){ i, outside, inside,
								  .proven_us = inside / 2 };
		if (visible >> rank & 1)
			*vec_push(&timings) = (struct rank_timing){
				.who = rank_on(rank < 4 ? "n1" : "n2", 1, rank),
				.comm_size = RANKS,
				.comm_nodes = 2,
				.node = NOT_KNOWN,
				.observable = true,
				.samples = 1000,
				.launched = CALLS,
				.sampled_ns = time,
				.inside_ns = time * inside / STEP_US,
				.inside_not_ring_ns = ring ? 0 : time * inside / STEP_US,
				.slow = { { slow[rank] }, .len = CALLS },
				.slow_ns = time
			};
	}
	return stragglers(&timings);
}

static void expect(finding_list findings, const char *text)
{
	assert_int_equal(findings.len, text != NULL);
	vec_for_each (finding, &findings) {
		if (text && !strstr(finding->summary, text))
			fail_msg("'%s' lacks '%s'", finding->summary, text);
	}
	findings_free(&findings);
}

static void in_a_ring_whoever_has_not_sent_is_late(UNUSED void **state)
{
	expect(judge(1 << 5, 0xff, true, true),
	       "rank 5 (n2, pid 105, GPU 0) came late to 50 of the last 50 collectives, by 20.0 msec on average; the others waited for 20 %");
	expect(judge(1 << 5, 0xf0, true, true), "rank 5 ");
	expect(judge(1 << 5, 0x0f, true, true), NULL);
	expect(judge(1 << 1 | 1 << 5, 0xff, true, true), "ranks 1,5 came");
	expect(judge(0, 0xff, true, true), NULL);
}

static void in_a_tree_a_parent_that_waits_is_not_blamed(UNUSED void **state)
{
	expect(judge(1 << 5, 0xff, false, true), "rank 5 ");
	expect(judge(1 << 0 | 1 << 5, 0xff, false, true), NULL);
	expect(judge(1 << 0 | 1 << 5, 0x0f, false, true), NULL);
	expect(judge(0xf0, 0xff, false, true), "ranks 4-7 on n2");
}

static void a_gap_in_the_samples_is_no_lateness(UNUSED void **state)
{
	expect(judge(1 << 5, 0xff, true, false), NULL);
}

static finding_list judge_shares(uint64_t samples, uint64_t elsewhere_ms, uint64_t launched)
{
	timing_list timings = { 0 };

	for (int rank = 0; rank < 3; rank++)
		*vec_push(&timings) =
			(struct rank_timing){ .who = rank_on("n1", 1, rank),
					      .comm_size = 3,
					      .comm_nodes = 3,
					      .observable = true,
					      .samples = samples,
					      .launched = launched,
					      .sampled_ns = NS_PER_SEC,
					      .inside_ns = (rank ? 600 : 100) * NS_PER_MS,
					      .elsewhere_ns = rank ? 0 : elsewhere_ms * NS_PER_MS };
	return stragglers(&timings);
}

static void short_delays_show_in_their_sum(UNUSED void **state)
{
	expect(judge_shares(200, 0, 125), "came late to 125 collectives, by 4.0 msec");
	expect(judge_shares(25, 0, 125), NULL);	   /* too few samples to tell from chance */
	expect(judge_shares(200, 450, 125), NULL); /* it was itself kept waiting */
	expect(judge_shares(200, 0, 0), NULL);	   /* a hang */
}

static void call(struct call_log *log, int rank, uint64_t launched, uint64_t count)
{
	assert_true(call_log_add(log, &(struct call){ rank_on("n1", 7, rank), FUNC_ALL_REDUCE, 7,
						      count, launched, false }));
}

static void settle(struct call_log *log, int rank, uint64_t launched)
{
	struct rank_id who = rank_on("n1", 7, rank);

	call_log_settle(log, &who,
			(uint64_t[FUNC_COLLECTIVE_COUNT]){ [FUNC_ALL_REDUCE] = launched });
}

static finding_list mismatches(struct call_log *log)
{
	struct reading reading = { 0 };
	finding_list findings = { 0 };

	call_log_read(log, &reading);
	find_in_reading(&reading, &findings);
	reading_free(&reading);
	call_log_free(log);
	return findings;
}

/* Ranks group their calls differently, lead each other, and have calls that are not seen. */
static void groups_and_missed_calls_make_no_false_mismatch(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < 300; seed++) {
		struct call_log log = { 0 };
		uint64_t random = seed << 20, launched[3] = { 0 };

		while (launched[0] < 500) {
			int rank = scramble(random++) % 3;
			uint64_t group = 1 + scramble(random++) % 4;

			for (uint64_t i = 0; i < group; i++) {
				if (scramble(random++) % 10)
					call(&log, rank, launched[rank], 1000 + launched[rank] + i);
			}
			launched[rank] += group;
			if (scramble(random++) % 2)
				settle(&log, rank, launched[rank]);
		}
		expect(mismatches(&log), NULL);
	}
}

static void the_last_call_of_a_job_that_hangs_on_it_is_compared(UNUSED void **state)
{
	struct call_log log = { 0 };

	for (int rank = 0; rank < 3; rank++) {
		call(&log, rank, 8, 32);
		call(&log, rank, 9, 64);
		call(&log, rank, 9, rank == 0 ? 2048 : 1024);
		settle(&log, rank, 11);
	}
	finding_list findings = mismatches(&log);
	assert_true(findings.len == 1 && findings.items[0].culprits.count == 1);
	assert_int_equal(findings.items[0].culprits.listed.items[0].rank, 0);
	expect(findings, "AllReduce number 10: rank 0");
}

/* Both ranks make the same calls, but NCCL's count lags by one more on the second. */
static void a_count_that_lags_beside_a_graph_makes_no_mismatch(UNUSED void **state)
{
	for (int graphed = 0; graphed < 2; graphed++) {
		struct call_log log = { 0 };

		for (int rank = 0; rank < 2; rank++) {
			for (uint64_t i = 5; i < 10; i++) {
				struct call made = { rank_on("n1", 7, rank),
						     FUNC_ALL_REDUCE,
						     7,
						     1000 + i,
						     i - rank,
						     graphed && i == 5 };

				call_log_add(&log, &made);
			}
		}
		expect(mismatches(&log), graphed ? NULL : "AllReduce number 5");
	}
}

static void threads_that_yield_to_each_other_are_not_starved(UNUSED void **state)
{
	uint64_t totals[TOTALS] = { [TOTAL_ACCOUNTED] = NS_PER_SEC,
				    [TOTAL_RUNNABLE] = NS_PER_SEC / 2,
				    [TOTAL_TIMESLICES] = 100000 };

	assert_false(is_starved(totals));
	totals[TOTAL_TIMESLICES] = 150;
	assert_true(is_starved(totals));
	totals[TOTAL_RUNNABLE] /= 10;
	totals[TOTAL_TIMESLICES] /= 10;
	assert_false(is_starved(totals));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(in_a_ring_whoever_has_not_sent_is_late),
		cmocka_unit_test(in_a_tree_a_parent_that_waits_is_not_blamed),
		cmocka_unit_test(a_gap_in_the_samples_is_no_lateness),
		cmocka_unit_test(short_delays_show_in_their_sum),
		cmocka_unit_test(groups_and_missed_calls_make_no_false_mismatch),
		cmocka_unit_test(the_last_call_of_a_job_that_hangs_on_it_is_compared),
		cmocka_unit_test(a_count_that_lags_beside_a_graph_makes_no_mismatch),
		cmocka_unit_test(threads_that_yield_to_each_other_are_not_starved),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
