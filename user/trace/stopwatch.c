#include "trace/stopwatch.h"

_Static_assert((int)TOTAL_ACTIVE == STATE_ACTIVE && (int)TOTAL_UNKNOWN == STATE_UNKNOWN,
	       "states index totals");

static enum thread_state resolve(enum thread_state state, const struct state_clock *clock,
				 enum thread_state seed)
{
	if (state != STATE_UNRESOLVED)
		return state;
	if (clock->resolved != STATE_UNRESOLVED)
		return clock->resolved;
	return seed == STATE_IDLE || seed == STATE_ACTIVE ? seed : STATE_UNKNOWN;
}

static void add_edges(struct stopwatch *stopwatch, const struct state_clock *clock,
		      uint64_t *totals)
{
	const struct state_clock *added = &stopwatch->added;

	totals[TOTAL_ACTIVATIONS] += clock->activations - added->activations;
	totals[TOTAL_SLEEPS] += clock->sleeps - added->sleeps;
	totals[TOTAL_PHASES] += clock->activations - added->activations;
	totals[TOTAL_PHASES] += clock->resumptions[0] - added->resumptions[0];
	if (clock->resolved == STATE_ACTIVE) {
		totals[TOTAL_PHASES] += clock->resumptions[1] - stopwatch->resumptions;
		stopwatch->resumptions = clock->resumptions[1];
	}
}

void stopwatch_advance(struct stopwatch *stopwatch, const struct state_clock *clock,
		       uint32_t window, enum thread_state seed, uint64_t now, uint64_t *totals)
{
	uint64_t left = now > stopwatch->accounted_ns ? now - stopwatch->accounted_ns : 0;

	if (clock->window == window) {
		struct state_clock current = *clock;

		if (stopwatch->added.window != window) {
			stopwatch->added = (struct state_clock){ 0 };
			stopwatch->resumptions = 0;
		}
		current.time[current.state] += now > current.since_ns ? now - current.since_ns : 0;
		for (int state = 0; state < STATE_COUNT; state++) {
			uint64_t before = stopwatch->added.time[state];
			uint64_t grown =
				current.time[state] > before ? current.time[state] - before : 0;

			grown = MIN(grown, left);
			totals[resolve(state, clock, seed)] += grown;
			left -= grown;
		}
		add_edges(stopwatch, clock, totals);
		stopwatch->added = current;
		seed = resolve(clock->before, clock, seed);
	}
	totals[seed] += left; /* before the first edge */
	stopwatch->accounted_ns = MAX(stopwatch->accounted_ns, now);
}
