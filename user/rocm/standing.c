/*
 * The prober of functions that are called once or rarely. Between the governor's windows, a failed
 * configuration or a counter's name would be missed for good, so these probes stay in. Their cost
 * still comes out of the process's budget, and they go out for a while if they alone overspend.
 */
#include "base/log.h"
#include "rocm/profiler.h"
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Enough for a profiler's start, which asks for the name of every counter of every GPU. */
static const double RESERVE_NS = 100e6;
static const double REOPEN_NS = 3e6;
/* Of the budget. The groups together must leave some for the samples. */
static const double SHARE = 0.2;

struct allowance {
	double rate, credit_ns;
	uint64_t updated_ns, spent_ns;
};

static bool is_live(const struct tracee *tracee)
{
	return tracee->phase != TRACEE_ENDED;
}

/* Waits for a period or an alarm, and gives the credit then. */
static double await_credit(struct tracee *tracee, struct allowance *allowance)
{
	engine_wait(tracee->tracer, &tracee->wake_prober, now_ns() + GOVERNOR_PERIOD_NS);
	uint64_t now = now_ns(), spent = tracee->control->rocm.spent_ns;

	if (allowance->rate) {
		allowance->credit_ns += allowance->rate * (now - allowance->updated_ns);
		allowance->credit_ns = MIN(allowance->credit_ns, RESERVE_NS);
		allowance->credit_ns -= spent - allowance->spent_ns;
	}
	allowance->updated_ns = now;
	allowance->spent_ns = spent;
	return allowance->credit_ns;
}

static void hold(struct tracee *tracee, struct allowance *allowance)
{
	uint64_t marked_ns = now_ns();

	while (await_credit(tracee, allowance) >= 0 && is_live(tracee)) {
		/* The gap to come is best told by the recent past. */
		if (allowance->updated_ns >= marked_ns + GOVERNOR_PERIOD_NS) {
			accounts_advance(tracee);
			accounts_mark(tracee);
			marked_ns = allowance->updated_ns;
		}
	}
}

static void rest(struct tracee *tracee, struct allowance *allowance)
{
	accounts_close_window(tracee);
	profiler_note(
		tracee->rocm->profiler,
		"the probes of its set-up calls were out at times, as some of those are made too often for the budget: a failure, name or callback may have been missed; --exact keeps them in");
	pthread_mutex_unlock(&tracee->tracer->lock);
	uprobes_disarm(&tracee->uprobes);
	pthread_mutex_lock(&tracee->tracer->lock);
	while (is_live(tracee) && await_credit(tracee, allowance) < REOPEN_NS)
		;
}

void standing_run(void *data)
{
	struct tracee *tracee = data;
	struct tracer *tracer = tracee->tracer;
	struct allowance allowance = { SHARE * tracer->options.budget, RESERVE_NS, now_ns(), 0 };

	pthread_mutex_lock(&tracer->lock);
	int error = is_live(tracee)
			    ? kernel_add_sites(&tracer->kernel, &tracee->uprobes, tracee->index)
			    : 0;
	while (is_live(tracee) && !error && !(error = prober_arm(tracee)) && is_live(tracee)) {
		bool first = tracee->phase == TRACEE_ARMING;

		if (first) {
			tracee->phase = TRACEE_TRACED;
			tracee->advanced_ns = now_ns();
		}
		accounts_open_window(tracee);
		if (first)
			log_debug("armed %zu standing probes in pid %d", tracee->uprobes.sites.len,
				  tracee->uprobes.pid);
		hold(tracee, &allowance);
		if (is_live(tracee))
			rest(tracee, &allowance);
	}
	if (tracee->phase == TRACEE_ARMING) {
		tracee->phase = TRACEE_TRACED;
		tracee->advanced_ns = now_ns();
	}
	if (is_live(tracee) && error != -ESRCH)
		profiler_note(tracee->rocm->profiler,
			      "its set-up calls cannot be probed: %s; run `ncclbpf doctor`",
			      strerror(-error));
	pthread_mutex_unlock(&tracer->lock);

	uprobes_disarm(&tracee->uprobes);
	if (tracee->uprobes.file > 0)
		close(tracee->uprobes.file);
}
