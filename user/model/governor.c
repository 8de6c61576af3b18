#include "model/governor.h"

/* A hit in a real job, with cold caches, costs more than one in the calibration loop. */
static const double MARGIN = 0.85;
/* The weight of the latest window in the running figures. */
static const double WEIGHT = 0.3;
static const double MIN_WINDOW_NS = 1e6, MAX_WINDOW_NS = 2e9;
/* Credit at the start, and the debt at which a window is cut short. */
static const double RESERVE_NS = 3e6;

static double shortest_window_cost(const struct governor *governor)
{
	return governor->overhead_ns + governor->load * MIN_WINDOW_NS;
}

void governor_init(struct governor *governor, double budget, uint64_t now)
{
	*governor = (struct governor){ .rate = MARGIN * budget,
				       .credit_ns = RESERVE_NS,
				       .updated_ns = now };
}

void governor_charge(struct governor *governor, uint64_t now, uint64_t cost_ns)
{
	/* Little can be saved up, so that the budget also holds over a few seconds. */
	double most =
		MAX(2 * governor->rate * GOVERNOR_PERIOD_NS, 2 * shortest_window_cost(governor));

	governor->credit_ns += governor->rate * (now - governor->updated_ns) - cost_ns;
	governor->credit_ns = MIN(governor->credit_ns, MAX(most, RESERVE_NS));
	governor->updated_ns = now;
}

void governor_opened(struct governor *governor, uint64_t now)
{
	if (!governor->windowed)
		return;
	/* Planned for more than the mean where the load comes in bursts, so that few are cut. */
	double load = MAX(MAX(governor->load, governor->peak_load / 3), 1e-9);
	double length = (governor->credit_ns - governor->overhead_ns) / load;

	governor->close_ns = now + (uint64_t)MIN(MAX(length, MIN_WINDOW_NS), MAX_WINDOW_NS);
}

bool governor_should_close(struct governor *governor, uint64_t now, double load)
{
	if (!governor->rate)
		return false;
	if (!governor->windowed)
		return governor->credit_ns < 0;
	if (now < governor->close_ns)
		return governor->credit_ns < -RESERVE_NS;
	governor->windowed =
		MAX(load, governor->load) > MARGIN * governor->rate || governor->credit_ns < 0;
	return governor->windowed;
}

void governor_closed(struct governor *governor, double load, uint64_t overhead_ns)
{
	double weight = governor->windowed ? WEIGHT : 1;

	governor->load += weight * (load - governor->load);
	governor->overhead_ns += weight * (overhead_ns - governor->overhead_ns);
	governor->peak_load = MAX(load, (1 - weight) * governor->peak_load);
	governor->windowed = true;
}

bool governor_can_open(const struct governor *governor)
{
	return governor->credit_ns >= shortest_window_cost(governor);
}

bool governor_is_hopeless(const struct governor *governor)
{
	return shortest_window_cost(governor) > governor->rate * GOVERNOR_MAX_GAP_NS;
}

uint64_t next_instant(uint64_t wall, uint64_t period_ns)
{
	for (uint64_t period = wall / period_ns;; period++) {
		uint64_t instant = period * period_ns + scramble(period) % period_ns;

		if (instant > wall)
			return instant;
	}
}
