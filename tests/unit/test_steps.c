/* The step of made-up jobs, whose true period is known. Times are in milliseconds. */
#include "analysis/steps/step_log.h"
#include "unit.h"
#include <math.h>

enum { COMM = 7, SEEDS = 40, SCALAR = 1, SECONDS = 10 };

/* A call, which ends so long after the one before. */
struct made_call {
	double after;
	uint64_t count;
};

struct made_job {
	VEC(struct made_call) step;
	double jitter;	    /* each gap is off by up to this share */
	unsigned log_every; /* steps between calls that reduce a scalar */
	unsigned pause_every;
	double pause;
	double hiccups;	  /* the share of the calls that come up to twice as late */
	bool is_punctual; /* the samples come exactly every 5 ms */
	bool is_graph;	  /* so there are no calls to see */
	double coverage;  /* of windows of a quarter of a second; 0 for all the time */
};

static uint64_t state;

static double chance(void)
{
	return (double)(scramble(state++) >> 11) / (UINT64_C(1) << 53);
}

static void add_calls(struct made_job *job, size_t calls, double after, uint64_t count)
{
	while (calls--)
		*vec_push(&job->step) = (struct made_call){ after, count };
}

struct player {
	const struct made_job *job;
	struct step_log log;
	double now, next_sample;
	uint64_t calls;
};

static void play_call(struct player *player, struct made_call call)
{
	const struct made_job *job = player->job;

	player->now += call.after * (1 + job->jitter * (2 * chance() - 1));
	if (job->hiccups && chance() < job->hiccups)
		player->now += call.after * chance();
	for (; player->next_sample < player->now;
	     player->next_sample += job->is_punctual ? 5 : 4 + 2 * chance()) {
		uint64_t time_ns = NS_PER_SEC + player->next_sample * NS_PER_MS;

		step_log_count(&player->log, COMM, STREAM_COMPLETED, 100 + player->calls, time_ns);
		if (!job->is_graph)
			step_log_count(&player->log, COMM, FUNC_ALL_REDUCE, 100 + player->calls,
				       time_ns);
	}
	if (!job->is_graph &&
	    (!job->coverage || fmod(player->now * job->coverage / 250, 1) < job->coverage))
		step_log_call(&player->log, COMM, FUNC_ALL_REDUCE, 100 + player->calls, call.count,
			      7);
	player->calls++;
}

/* The median step that is found, or 0. */
static double find_step(const struct made_job *job, double seconds, uint64_t seed)
{
	struct player player = { .job = job };

	state = seed << 32;
	for (unsigned step = 1; player.now < 1000 * seconds; step++) {
		vec_for_each (call, &job->step)
			play_call(&player, *call);
		if (job->log_every && step % job->log_every == 0)
			play_call(&player, (struct made_call){ 1, SCALAR });
		if (job->pause_every && step % job->pause_every == 0)
			player.now += job->pause;
	}
	step_log_search(&player.log, 0);

	struct step_series series = step_log_series(&player.log, 0);
	double median = (double)step_statistics_of(&series).median_ns / NS_PER_MS;
	vec_free(&series.spans);
	step_log_free(&player.log);
	return median;
}

static void expect_step(struct made_job *job, double seconds)
{
	double truth = 0;

	vec_for_each (call, &job->step)
		truth += call->after;
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		double found = find_step(job, seconds, seed);

		if (fabs(found / truth - 1) > 0.02)
			fail_msg("seed %d: %.2f ms, not %.2f", (int)seed, found, truth);
	}
	vec_free(&job->step);
}

/* A forward pass, and then buckets of gradients. */
static struct made_job data_parallel(struct made_job job)
{
	add_calls(&job, 1, 71, 1 << 18);
	add_calls(&job, 6, 4, 1 << 22);
	add_calls(&job, 1, 7, 1 << 20);
	return job;
}

static void steps_are_timed_finer_than_the_samples(UNUSED void **unused)
{
	for (int power = 0; power < 9; power++) {
		struct made_job job = { .jitter = 0.015 };

		add_calls(&job, 1, 0.7 * pow(2.3, power), 1 << 20);
		expect_step(&job, SECONDS);
	}
}

static void buckets_make_one_step_however_they_are_seen(UNUSED void **unused)
{
	const struct made_job kinds[] = {
		{ .jitter = 0.05 },
		{ .jitter = 0.05, .is_graph = true },
		{ .jitter = 0.05, .coverage = 0.1 },
		{ .jitter = 0.05, .log_every = 10 },
		{ .jitter = 0.05, .log_every = 50 },
		{ .jitter = 0.05, .log_every = 10, .is_graph = true },
		{ .jitter = 0.05, .log_every = 10, .coverage = 0.2 },
		{ .jitter = 0.05, .pause_every = 20, .pause = 280 },
		{ .jitter = 0.05, .pause_every = 47, .pause = 1300, .is_graph = true },
	};

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		struct made_job job = data_parallel(kinds[i]);

		expect_step(&job, SECONDS);
	}
}

static void equal_calls_are_told_apart_by_their_rests(UNUSED void **unused)
{
	struct made_job job = { .jitter = 0.05 };

	add_calls(&job, 1, 150, 1 << 20);
	add_calls(&job, 39, 1.5, 1 << 20);
	expect_step(&job, SECONDS);
}

static void accumulated_batches_make_one_step(UNUSED void **unused)
{
	for (int is_graph = 0; is_graph <= 1; is_graph++) {
		for (int batches = 2; batches <= 8; batches *= 2) {
			struct made_job job = { .jitter = 0.03, .is_graph = is_graph };

			for (int batch = 0; batch < batches; batch++) {
				add_calls(&job, 1, batch ? 50 : 90,
					  1 << 16); /* the first follows the optimizer */
				add_calls(&job, 3, 2, 1 << 16);
			}
			add_calls(&job, 1, 2, SCALAR);
			expect_step(&job, SECONDS);
		}
	}
}

static void long_steps_outlast_the_thinning_of_the_log(UNUSED void **unused)
{
	struct made_job job = { .jitter = 0.01, .is_graph = true };

	add_calls(&job, 1, 4000, 1 << 20);
	add_calls(&job, 3000, 5, 1 << 20);
	expect_step(&job, 120);
}

static void a_graph_of_many_even_layers_is_one_step(UNUSED void **unused)
{
	struct made_job job = { .jitter = 0.02, .is_graph = true };

	add_calls(&job, 1, 400, 1 << 20);
	add_calls(&job, 96, 22, 1 << 20);
	expect_step(&job, 20);
}

static void calls_at_random_have_no_period(UNUSED void **unused)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		struct made_job job = { .is_graph = seed % 2 };

		state = seed << 40;
		for (int i = 0; i < 400; i++)
			add_calls(&job, 1, -40 * log(1 - chance()),
				  seed % 4 ? 100 + chance() * 1e6 : 4096);
		assert_true(find_step(&job, SECONDS, seed) == 0);
		vec_free(&job.step);
	}
}

static void noise_hardly_ever_makes_a_longer_step(UNUSED void **unused)
{
	static const double jitters[] = { 0, 0.05, 0.2, 0.5, 0.7, 0.9 },
			    hiccups[] = { 0.02, 0.05, 0.2 };
	size_t tries = 0, wrong = 0;

	for (size_t i = 0; i < 2 * ARRAY_LEN(jitters) * ARRAY_LEN(hiccups); i++) {
		struct made_job job = { .jitter = jitters[i / 2 % ARRAY_LEN(jitters)],
					.hiccups = hiccups[i / 2 / ARRAY_LEN(jitters)] };
		double step = i % 2 ? 150 : 33;

		add_calls(&job, 1, step - 3, 1 << 18);
		add_calls(&job, 3, 1, 1 << 18);
		for (uint64_t seed = 1; seed <= SEEDS; seed++, tries++)
			wrong += find_step(&job, SECONDS, seed) > 1.5 * step;
		vec_free(&job.step);
	}
	assert_in_range(wrong, 0, tries / 500);
}

static void the_beat_of_steps_and_samples_is_no_step(UNUSED void **unused)
{
	for (int i = 0; i < 600; i++) {
		struct made_job job = { .jitter = 0.01 * (i % 7),
					.hiccups = i % 3 ? 0 : 0.02,
					.is_punctual = true,
					.is_graph = i % 2 };
		double gap = 6 + 0.07 * i;

		add_calls(&job, 1, gap, 1 << 18);
		assert_true(find_step(&job, SECONDS, i) < 1.05 * gap);
		vec_free(&job.step);
	}
}

static void two_steps_are_too_few(UNUSED void **unused)
{
	struct made_job job = data_parallel((struct made_job){ 0 });

	assert_true(find_step(&job, 0.2, 1) == 0);
	vec_free(&job.step);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(steps_are_timed_finer_than_the_samples),
		cmocka_unit_test(buckets_make_one_step_however_they_are_seen),
		cmocka_unit_test(equal_calls_are_told_apart_by_their_rests),
		cmocka_unit_test(accumulated_batches_make_one_step),
		cmocka_unit_test(long_steps_outlast_the_thinning_of_the_log),
		cmocka_unit_test(a_graph_of_many_even_layers_is_one_step),
		cmocka_unit_test(calls_at_random_have_no_period),
		cmocka_unit_test(noise_hardly_ever_makes_a_longer_step),
		cmocka_unit_test(the_beat_of_steps_and_samples_is_no_step),
		cmocka_unit_test(two_steps_are_too_few),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
