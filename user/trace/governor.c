#include "trace/governor.h"

/* With cold caches or a busy sibling hyperthread, a hit costs up to twice what it was calibrated
 * at. */
static const double MARGIN = 0.5;
/* A window that is due to close stays open if its load is below this share of the rate. */
static const double CALM = 0.85;
/* The weight of the latest window in the running figures. */
static const double WEIGHT = 0.3, PEAK_DECAY = 0.9;
static const double MIN_WINDOW_NS = 1e6, MAX_WINDOW_NS = 2e9;
/* Credit at the start, and by how much a window may overspend before it is cut short. */
static const double RESERVE_NS = 3e6;
/* For continuous probes. The reserve pays for a profiler that asks the name of every counter. */
static const double CONTINUOUS_SHARE = 0.2, CONTINUOUS_RESERVE_NS = 100e6;

enum { PERIODS_A_SHIFT = 8 };

static double shortest_window_cost(const struct governor *governor)
{
	return governor->overhead_ns + governor->load * MIN_WINDOW_NS;
}

/* A small budget has fewer windows, or arming and disarming would use most of it. */
static uint64_t period_for(double budget)
{
	return GOVERNOR_PERIOD_NS * (!budget || budget >= 0.01 ? 1 : budget >= 0.005 ? 2 : 4);
}

void governor_init(struct governor *governor, double budget, uint64_t now)
{
	*governor = (struct governor){ .rate = MARGIN * budget,
				       .period_ns = period_for(budget),
				       .credit_ns = RESERVE_NS,
				       .updated_ns = now };
}

void governor_keep_in(struct governor *governor)
{
	governor->continuous = true;
	governor->rate *= CONTINUOUS_SHARE / MARGIN;
	governor->credit_ns = CONTINUOUS_RESERVE_NS;
}

void governor_charge(struct governor *governor, uint64_t now, uint64_t cost_ns)
{
	/* Little can be saved up, so that the budget also holds over a few seconds. */
	double most =
		MAX(2 * governor->rate * governor->period_ns, 2 * shortest_window_cost(governor));

	governor->credit_ns += governor->rate * (now - governor->updated_ns) - cost_ns;
	governor->credit_ns =
		MIN(governor->credit_ns,
		    governor->continuous ? CONTINUOUS_RESERVE_NS : MAX(most, RESERVE_NS));
	governor->updated_ns = now;
}

void governor_opened(struct governor *governor, uint64_t now)
{
	if (!governor->windowed)
		return;
	/* Planned for more than the mean where the load comes in bursts, so that few are cut. */
	double load = MAX(MAX(governor->load, governor->peak_load / 2), 1e-9);
	double length = (governor->credit_ns - governor->overhead_ns) / load;

	governor->cut_credit_ns = MIN(governor->credit_ns, 0) - RESERVE_NS;
	governor->close_ns = now + (uint64_t)MIN(MAX(length, MIN_WINDOW_NS), MAX_WINDOW_NS);
}

bool governor_should_close(struct governor *governor, uint64_t now, double load)
{
	if (!governor->rate)
		return false;
	if (!governor->windowed)
		return governor->credit_ns < 0;
	if (now < governor->close_ns)
		return governor->credit_ns < governor->cut_credit_ns;
	governor->windowed =
		MAX(load, governor->load) > CALM * governor->rate || governor->credit_ns < 0;
	return governor->windowed;
}

void governor_closed(struct governor *governor, double load, uint64_t overhead_ns)
{
	double weight = governor->windowed ? WEIGHT : 1;

	if (governor->continuous)
		return;
	governor->load += weight * (load - governor->load);
	governor->overhead_ns += weight * (overhead_ns - governor->overhead_ns);
	governor->peak_load = MAX(load, PEAK_DECAY * governor->peak_load);
	governor->windowed = true;
}

bool governor_can_open(const struct governor *governor)
{
	if (governor->continuous)
		return governor->credit_ns >= RESERVE_NS;
	/* Debt shortens windows first. Skipping one would carry a busy one's rate too far. */
	return governor->credit_ns >= shortest_window_cost(governor) - 2 * RESERVE_NS;
}

bool governor_is_hopeless(const struct governor *governor)
{
	return shortest_window_cost(governor) > governor->rate * GOVERNOR_MAX_GAP_NS;
}

/*
 * An early instant is followed by a longer gap than a late one. On a fixed grid, that would give
 * one phase of a step of the same period more weight, so the grid itself shifts now and then.
 */
static uint64_t instant_of(uint64_t period, uint64_t period_ns)
{
	uint64_t shift = scramble(~(period / PERIODS_A_SHIFT)) % period_ns;

	return period * period_ns + shift + scramble(period) % period_ns;
}

uint64_t next_instant(uint64_t wall, uint64_t period_ns)
{
	uint64_t current = wall / period_ns, next = UINT64_MAX;

	for (uint64_t period = current - MIN(current, 1); period <= current + 2; period++) {
		uint64_t instant = instant_of(period, period_ns);

		if (instant > wall)
			next = MIN(next, instant);
	}
	return next;
}
