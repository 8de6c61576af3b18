/* The state machine and its stopwatch, on random runs of a model of NCCL's loop. */
#include "trace/stopwatch.h"
#include "unit.h"
#include <string.h>

enum { RUNS = 3000, STEPS = 60 };

/* A proxy thread that knows its own state at every instant. */
struct model {
	uint64_t random, now;
	enum thread_state state, base;
	uint64_t totals[TOTALS];
};

static uint64_t pick(struct model *model, uint64_t choices)
{
	return scramble(model->random++) % choices;
}

static void pass_time(struct model *model)
{
	uint64_t time = pick(model, 1000);

	model->now += time;
	model->totals[model->state] += time;
}

static enum edge take_edge(struct model *model)
{
	enum thread_state from = model->state;

	if (from == STATE_SLEEP || from == STATE_APPEND) {
		model->state = model->base;
		model->totals[TOTAL_PHASES] += from == STATE_SLEEP && model->base == STATE_ACTIVE;
		return from == STATE_SLEEP ? EDGE_WAKEUP : EDGE_APPEND_END;
	}
	switch (pick(model, 3)) {
	case 0:
		model->state = STATE_SLEEP;
		model->totals[TOTAL_SLEEPS]++;
		return EDGE_SLEEP;
	case 1:
		model->state = STATE_APPEND;
		return EDGE_APPEND;
	default:
		model->state = model->base = from == STATE_IDLE ? STATE_ACTIVE : STATE_IDLE;
		model->totals[TOTAL_ACTIVATIONS] += from == STATE_IDLE;
		model->totals[TOTAL_PHASES] += from == STATE_IDLE;
		return from == STATE_IDLE ? EDGE_ACTIVE : EDGE_IDLE;
	}
}

static struct model start_anywhere(uint64_t seed)
{
	struct model model = { .random = seed << 20, .now = 1000 };

	model.base = pick(&model, 2) ? STATE_IDLE : STATE_ACTIVE;
	model.state =
		(enum thread_state[]){ model.base, STATE_SLEEP, STATE_APPEND }[pick(&model, 3)];
	return model;
}

static uint64_t five_times(const uint64_t *totals)
{
	uint64_t sum = 0;

	for (int state = 0; state <= STATE_UNKNOWN; state++)
		sum += totals[state];
	return sum;
}

/* Traces one window, with readings at random instants if asked. True if Idle or Active fired. */
static bool trace_window(struct model *model, struct state_clock *clock, uint32_t window,
			 bool with_readings, uint64_t *totals)
{
	static struct stopwatch stopwatch;
	bool resolved = false;

	if (window == 1)
		stopwatch = (struct stopwatch){ 0 };
	stopwatch.accounted_ns = model->now;
	for (uint64_t steps = pick(model, STEPS); steps; steps--) {
		pass_time(model);
		if (with_readings && !pick(model, 4)) {
			stopwatch_advance(&stopwatch, clock, window, STATE_UNKNOWN, model->now,
					  totals);
			assert_int_equal(five_times(totals), five_times(model->totals));
			continue;
		}
		enum edge edge = take_edge(model);
		state_step(clock, window, edge, model->now);
		resolved |= edge == EDGE_IDLE || edge == EDGE_ACTIVE;
	}
	pass_time(model);
	stopwatch_advance(&stopwatch, clock, window, STATE_UNKNOWN, model->now, totals);
	return resolved;
}

static void one_reading_recovers_every_state_from_any_start(UNUSED void **state)
{
	int compared = 0;

	for (uint64_t seed = 0; seed < RUNS; seed++) {
		struct model model = start_anywhere(seed);
		struct state_clock clock = { 0 };
		uint64_t totals[TOTALS] = { 0 };

		if (!trace_window(&model, &clock, 1, false, totals))
			continue;
		assert_memory_equal(totals, model.totals, sizeof(totals));
		compared++;
	}
	assert_true(compared > RUNS / 2);
}

static void readings_and_gaps_never_put_time_in_a_wrong_state(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < RUNS; seed++) {
		struct model model = start_anywhere(seed);
		struct state_clock clock = { 0 };
		uint64_t totals[TOTALS] = { 0 };

		for (uint32_t window = 1; window <= 3; window++) {
			trace_window(&model, &clock, window, true, totals);

			struct model unseen = model;
			for (uint64_t steps = pick(&unseen, 9); steps; steps--) {
				pass_time(&unseen);
				take_edge(&unseen);
			}
			memcpy(unseen.totals, model.totals, sizeof(model.totals));
			model = unseen;
		}
		assert_int_equal(five_times(totals), five_times(model.totals));
		for (int known = 0; known < STATE_UNKNOWN; known++)
			assert_true(totals[known] <= model.totals[known]);
		assert_int_equal(totals[TOTAL_ACTIVATIONS], model.totals[TOTAL_ACTIVATIONS]);
		assert_int_equal(totals[TOTAL_SLEEPS], model.totals[TOTAL_SLEEPS]);
		assert_true(totals[TOTAL_PHASES] <= model.totals[TOTAL_PHASES]);
	}
}

/* Even edges in an order that NCCL never makes, as another build might. */
static void any_edges_and_seeds_keep_totals_growing_and_adding_up(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < RUNS; seed++) {
		struct model model = start_anywhere(seed);
		struct stopwatch stopwatch = { .accounted_ns = model.now };
		struct state_clock clock = { 0 };
		uint64_t totals[TOTALS] = { 0 }, before[TOTALS];

		for (int step = 0; step < STEPS; step++) {
			pass_time(&model);
			if (pick(&model, 3)) {
				state_step(&clock, 1, pick(&model, EDGE_START + 1), model.now);
				continue;
			}
			memcpy(before, totals, sizeof(totals));
			stopwatch_advance(&stopwatch, &clock, 1, pick(&model, STATE_UNKNOWN + 1),
					  model.now, totals);
			assert_int_equal(five_times(totals), five_times(model.totals));
			for (int total = 0; total < TOTALS; total++)
				assert_true(totals[total] >= before[total]);
		}
	}
}

static void a_thread_without_edges_has_the_state_that_memory_showed(UNUSED void **state)
{
	struct stopwatch stopwatch = { .accounted_ns = 100 };
	struct state_clock clock = { 0 };
	uint64_t totals[TOTALS] = { 0 };

	stopwatch_advance(&stopwatch, &clock, 1, STATE_UNKNOWN, 110, totals);
	stopwatch_advance(&stopwatch, &clock, 1, STATE_IDLE, 300, totals);
	/* A hung job's CPU goes on launching, which does not tell idle from active. */
	state_step(&clock, 1, EDGE_APPEND, 400);
	state_step(&clock, 1, EDGE_APPEND_END, 405);
	stopwatch_advance(&stopwatch, &clock, 1, STATE_IDLE, 1000, totals);
	assert_int_equal(totals[TOTAL_UNKNOWN], 10);
	assert_int_equal(totals[TOTAL_APPEND], 5);
	assert_int_equal(totals[TOTAL_IDLE], 885);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_reading_recovers_every_state_from_any_start),
		cmocka_unit_test(readings_and_gaps_never_put_time_in_a_wrong_state),
		cmocka_unit_test(any_edges_and_seeds_keep_totals_growing_and_adding_up),
		cmocka_unit_test(a_thread_without_edges_has_the_state_that_memory_showed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
