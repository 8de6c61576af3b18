/* Turns copies of a thread's state clock into totals that only grow. */
#pragma once
#include "bpf/shared.h"
#include "model/row.h"

struct stopwatch {
	uint64_t accounted_ns;	  /* the instant up to which time has been added */
	struct state_clock added; /* what has been added of the clock, its open state included */
	uint64_t resumptions;	  /* unresolved ones that have been added */
};

/*
 * Adds the time from stopwatch->accounted_ns to `now`, which all lies in `window`, and the edges
 * since the last call. The five times grow by exactly that much.
 *
 * Edges tell the state after them, and the first also the state before it. Where they say nothing,
 * `seed` does: the state that the process's memory showed last, or STATE_UNKNOWN. Time that has
 * been added as unknown stays so, whatever is learned later.
 */
void stopwatch_advance(struct stopwatch *stopwatch, const struct state_clock *clock,
		       uint32_t window, enum thread_state seed, uint64_t now, uint64_t *totals);
