/* The governor against simulated loads, on a simulated clock. */
#include "trace/governor.h"
#include "unit.h"
#include <math.h>

static const uint64_t STEP_NS = 100 * NS_PER_US, RUN_NS = 3000 * NS_PER_SEC;
static const uint64_t SWITCH_COST_NS = 300 * NS_PER_US;

/* The probes' share of the thread during bursts, which fill `duty` of each period. */
struct load {
	double peak, duty;
	uint64_t period_ns;
};

struct outcome {
	double cost, coverage; /* shares of the time */
	double estimate;       /* of the hits, over the true number */
};

static struct outcome simulate(double budget, struct load load)
{
	double cost = 0, covered = 0, estimate = 0, truth = 0, in_window = 0, rate = 0;
	uint64_t opened = 0, next_start = 0;
	struct governor governor;
	bool open = true;

	governor_init(&governor, budget, 0);
	for (uint64_t now = STEP_NS; now <= RUN_NS; now += STEP_NS) {
		double hits =
			now % load.period_ns < load.duty * load.period_ns ? load.peak * STEP_NS : 0;

		truth += hits;
		estimate += open ? hits : rate * STEP_NS;
		governor_charge(&governor, now, open ? hits : 0);
		if (open) {
			cost += hits;
			covered += STEP_NS;
			in_window += hits;
			rate = in_window / (now - opened);
			open = !governor_should_close(&governor, now, rate);
			if (!open) {
				cost += SWITCH_COST_NS;
				governor_charge(&governor, now, SWITCH_COST_NS);
				governor_closed(&governor, rate, SWITCH_COST_NS);
				next_start = next_instant(now, governor.period_ns);
			}
		} else if (now >= next_start) {
			next_start = next_instant(now, governor.period_ns);
			open = governor_can_open(&governor);
			opened = now;
			in_window = 0;
			governor_opened(&governor, now);
		}
	}
	return (struct outcome){ cost / RUN_NS, covered / RUN_NS, estimate / truth };
}

static void a_steady_load_is_held_to_the_budget_and_estimated(UNUSED void **state)
{
	const double budgets[] = { 0.0025, 0.01, 0.05 }, peaks[] = { 0.06, 0.95 };

	for (size_t i = 0; i < ARRAY_LEN(budgets); i++) {
		for (size_t j = 0; j < ARRAY_LEN(peaks); j++) {
			struct outcome outcome =
				simulate(budgets[i], (struct load){ peaks[j], 1, 1 });

			assert_true(outcome.cost < 0.51 * budgets[i] &&
				    outcome.cost > 0.4 * budgets[i]);
			assert_true(fabs(outcome.estimate - 1) < 0.001);
		}
	}
}

static void a_small_budget_goes_on_windows_and_not_on_arming(UNUSED void **state)
{
	struct outcome outcome = simulate(0.0025, (struct load){ 0.05, 1, 1 });

	assert_true(0.05 * outcome.coverage > 0.85 * outcome.cost);
}

static void a_light_load_is_never_cut(UNUSED void **state)
{
	assert_true(simulate(0.01, (struct load){ 0.0045, 1, 1 }).coverage == 1);
	assert_true(simulate(0.01, (struct load){ 0.04, 0.1, 200 * NS_PER_MS }).coverage == 1);
	assert_true(simulate(0, (struct load){ 0.9, 1, 1 }).coverage == 1);
}

/* Among them the governor's own period, on which a fixed schedule would lock. */
static void training_steps_do_not_bias_the_estimate(UNUSED void **state)
{
	const uint64_t periods_ms[] = { 7, 100, 250, 500, 1000, 3100, 20000 };

	for (size_t i = 0; i < ARRAY_LEN(periods_ms); i++) {
		struct outcome outcome =
			simulate(0.01, (struct load){ 0.2, 0.3, periods_ms[i] * NS_PER_MS });

		assert_true(outcome.cost <= 0.01);
		assert_true(fabs(outcome.estimate - 1) < 0.12);
	}
}

static void hosts_that_start_apart_share_their_instants(UNUSED void **state)
{
	uint64_t wall = UINT64_C(1800000000) * NS_PER_SEC;
	int tenths[10] = { 0 };

	for (int i = 0; i < 5000; i++) {
		uint64_t next = next_instant(wall, GOVERNOR_PERIOD_NS);

		assert_true(next > wall && next - wall < 3 * GOVERNOR_PERIOD_NS);
		assert_int_equal(next_instant(wall + (next - wall) / 2, GOVERNOR_PERIOD_NS), next);
		tenths[next % GOVERNOR_PERIOD_NS * 10 / GOVERNOR_PERIOD_NS]++;
		wall = next;
	}
	for (int i = 0; i < 10; i++)
		assert_in_range(tenths[i], 400, 600);
}

static void a_slow_detach_is_hopeless_only_under_load(UNUSED void **state)
{
	struct governor governor;

	governor_init(&governor, 0.01, 0);
	governor_closed(&governor, 0.02, 20 * NS_PER_MS);
	assert_false(governor_is_hopeless(&governor));
	governor_init(&governor, 0.01, 0);
	governor_closed(&governor, 0.5, 500 * NS_PER_MS);
	assert_true(governor_is_hopeless(&governor));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_steady_load_is_held_to_the_budget_and_estimated),
		cmocka_unit_test(a_small_budget_goes_on_windows_and_not_on_arming),
		cmocka_unit_test(a_light_load_is_never_cut),
		cmocka_unit_test(training_steps_do_not_bias_the_estimate),
		cmocka_unit_test(hosts_that_start_apart_share_their_instants),
		cmocka_unit_test(a_slow_detach_is_hopeless_only_under_load),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
