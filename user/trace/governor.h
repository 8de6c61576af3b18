/*
 * Keeps one process's probes within a budget. A hit costs the same whatever the program does, so
 * the only saving is to take the probes out: past the budget they go in for windows.
 *
 * The governor holds a credit of thread time, which grows at the budget's rate and pays for hits.
 * A window's length is fixed before it opens. Closing it when some count is reached would favour
 * quiet stretches, and so bias the estimates.
 */
#pragma once
#include "base/base.h"

/* The shortest period, which budgets from 1 % have. */
#define GOVERNOR_PERIOD_NS (500 * NS_PER_MS)

struct governor {
	double rate; /* at which the credit grows; 0 for no budget */
	/* One window may open in each period, at an instant that the wall clock alone decides. */
	uint64_t period_ns;
	double credit_ns;
	uint64_t updated_ns;
	double load, peak_load; /* the probes' share of a thread while they are in, lately */
	double overhead_ns;	/* what putting them in and taking them out costs, lately */
	bool continuous;	/* see governor_keep_in() */
	bool windowed;
	/* When windowed: the instant, and the credit, at which the open window closes. */
	uint64_t close_ns;
	double cut_credit_ns;
};

/* `budget` is a share of a thread's time, or 0 for none. */
void governor_init(struct governor *governor, double budget, uint64_t now);
/*
 * For probes on functions that are called once or rarely, where a gap would miss something for
 * good. They get a large reserve and a fifth of the budget, and go out only when both are spent.
 */
void governor_keep_in(struct governor *governor);
void governor_charge(struct governor *governor, uint64_t now, uint64_t cost_ns);

void governor_opened(struct governor *governor, uint64_t now);
/* `load` is that of the open window's latest stretch. A window that proves cheap is kept open. */
bool governor_should_close(struct governor *governor, uint64_t now, double load);
/* `overhead_ns` is what was charged outside the window, for arming and disarming. */
void governor_closed(struct governor *governor, double load, uint64_t overhead_ns);

/* Whether the credit pays for a window now. */
bool governor_can_open(const struct governor *governor);
/* Whether even the shortest window costs more than the budget allows in GOVERNOR_MAX_GAP_NS. */
bool governor_is_hopeless(const struct governor *governor);

/* An estimate is carried no further than this past the window that it comes from. */
#define GOVERNOR_MAX_GAP_NS (10 * NS_PER_SEC)

/*
 * The first instant after `wall` of a schedule with one in each period. It is the same on every
 * host, and pseudo-random within the period, so that it never locks onto a training step.
 */
uint64_t next_instant(uint64_t wall, uint64_t period_ns);
