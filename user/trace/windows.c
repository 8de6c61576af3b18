/* The prober: a tracee's thread for putting its probes in and out as the governor decides. */
#include "base/log.h"
#include "base/text.h"
#include "trace/engine.h"
#include <errno.h>
#include <string.h>
#include <unistd.h>

/*
 * Writing or removing a trap replaces a page of code under the running threads, which each pay
 * for an interrupt and a page fault. In the cost of edges, a site.
 */
enum { PATCH_COST_EDGES = 12 };
enum { OPEN_TRIES = 10 };

/* After a failure to arm that may pass. */
static const uint64_t RETRY_NS = 500 * NS_PER_MS;
/* A library that is not found has mostly been unloaded, which the follower tells within this many.
 */
enum { QUIET_RETRIES = 6 };

static bool is_live(const struct tracee *tracee)
{
	return tracee->phase != TRACEE_ENDED;
}

static uint64_t cost_so_far(const struct tracee *tracee)
{
	return tracee->library->row.seen[TOTAL_COST];
}

/* A mapping is named by its bounds, which move while ld.so is still at work on it. */
static int open_library(const struct tracee *tracee)
{
	const struct module *known = &tracee->module;
	pid_t pid = tracee->uprobes.pid;
	int file = module_open(pid, known);
	struct process now;

	for (int tries = 0; file == -ENOENT && tries < OPEN_TRIES; tries++) {
		sleep_ns(tries * NS_PER_MS);
		int error = process_examine(
			pid,
			&(struct process_query){
				.debug_file = tracee->tracer->options.target->debug_file },
			&now);
		if (error)
			return error;
		vec_for_each (module, &now.modules) {
			if (file < 0 && module->inode == known->inode &&
			    module->bias == known->bias)
				file = module_open(pid, module);
		}
		process_free(&now);
	}
	return file;
}

static int arm(struct tracee *tracee)
{
	struct uprobes *uprobes = &tracee->uprobes;

	tracer_unlock(tracee->tracer);
	if (uprobes->file <= 0)
		uprobes->file = open_library(tracee);
	int error = uprobes->file < 0 ? uprobes->file : uprobes_arm(uprobes);
	tracer_lock(tracee->tracer);
	return error;
}

static void disarm(struct tracee *tracee)
{
	tracer_unlock(tracee->tracer);
	uprobes_disarm(&tracee->uprobes);
	tracer_lock(tracee->tracer);
}

static void sleep_until(struct tracee *tracee, uint64_t deadline_ns)
{
	while (is_live(tracee) && now_ns() < deadline_ns)
		tracer_wait(tracee->tracer, &tracee->wake_prober, deadline_ns);
}

/* Time counts from here, whether or not the probes went in. */
static void begin(struct tracee *tracee)
{
	struct tracer *tracer = tracee->tracer;
	uint64_t now = now_ns();

	if (!tracer->began_ns)
		tracer->began_ns = now;
	tracee->phase = TRACEE_TRACED;
	tracee->advanced_ns = now;
	vec_for_each (thread, &tracee->process->threads) {
		if ((*thread)->tracee == tracee)
			(*thread)->stopwatch.accounted_ns = now;
	}
}

static void report_failure(struct tracee *tracee, int error)
{
	const char *path = tracee->module.path;

	if (error == -ESTALE)
		TRACEE_NOTE(
			tracee, "probes-stale",
			"probes on %s attach but can never fire: the file was changed or copied up in an overlay after it was loaded; only a restart of the process mends that",
			path);
	else if (error == -E2BIG)
		TRACEE_NOTE(
			tracee, "probes-failed",
			"cannot attach probes to %s: the limit of %d sites at once is reached; narrow the target",
			path, MAX_SITE_ENTRIES);
	else if (error != -ESRCH) /* the process has just gone */
		notes_set(&tracee->notes,
			  note_new(tracee_pid(tracee), "probes-failed",
				   "cannot attach probes to %s: %s; %s", path, strerror(-error),
				   is_shortage(error)
					   ? "this is tried again, but raise the tracer's limits"
					   : "run `ncclbpf doctor`"));
}

/* Arms, and tries again for as long as a failure may pass. False if there is to be no window. */
static bool arm_patiently(struct tracee *tracee)
{
	for (int tries = 0;; tries++) {
		int error = arm(tracee);

		if (!is_live(tracee))
			return false;
		if (tracee->phase == TRACEE_ARMING)
			begin(tracee);
		if (!error) {
			notes_drop(&tracee->notes, tracee_pid(tracee), "probes-failed");
			tracee->was_delayed |= tries;
			if (tries)
				TRACEE_NOTE(
					tracee, "probes-delayed",
					"its probes could not be attached for a while; its coverage shows for how long");
			return true;
		}
		tracee->estimate_until_ns = 0;
		if (error != -ENOENT || tries >= QUIET_RETRIES)
			report_failure(tracee, error);
		if (!is_shortage(error) && error != -EINTR &&
		    (error != -ENOENT || tries >= QUIET_RETRIES))
			return false;
		sleep_until(tracee, now_ns() + RETRY_NS);
		if (!is_live(tracee))
			return false;
	}
}

/* Keeps the open window until it must close, and gives the probes' load at its end. */
static double hold_window(struct tracee *tracee)
{
	struct governor *governor = &tracee->governor;
	uint64_t since = tracee->opened_ns, cost_then = cost_so_far(tracee), now = since;
	double load = 0;

	governor_opened(governor, now);
	while (!governor_should_close(governor, now, load)) {
		/* In a window that stays open, the coming gap is best told by the recent past. */
		if (!governor->windowed && now >= since + GOVERNOR_PERIOD_NS) {
			accounts_restart_stretch(tracee);
			since = now;
			cost_then = cost_so_far(tracee);
		}
		tracer_wait(tracee->tracer, &tracee->wake_prober,
			    governor->windowed ? governor->close_ns : since + GOVERNOR_PERIOD_NS);
		if (!is_live(tracee))
			break;
		accounts_charge(tracee, 0);
		now = now_ns();
		load = (double)(cost_so_far(tracee) - cost_then) / (now - since);
	}
	return load;
}

/* False if the tracee has ended meanwhile. */
static bool wait_for_window(struct tracee *tracee)
{
	do {
		uint64_t wall = wall_ns(),
			 start = now_ns() + next_instant(wall, tracee->governor.period_ns) - wall;

		sleep_until(tracee, start);
		if (!is_live(tracee))
			return false;
		accounts_charge(tracee, 0);
	} while (!governor_can_open(&tracee->governor));
	return true;
}

/* Arms, holds and disarms. False if there is to be no other window. */
static bool run_window(struct tracee *tracee)
{
	const struct kernel *kernel = &tracee->tracer->kernel;
	uint64_t cost_before = cost_so_far(tracee);
	bool first = !tracee->opened_ns;

	if (!arm_patiently(tracee))
		return false;
	accounts_open_window(tracee);
	tracee_notify(tracee, TRACEE_WINDOW_OPENED);
	if (first)
		log_debug("armed %zu %sprobes in pid %d", tracee->uprobes.sites.len,
			  tracee->keeps_probes_in ? "set-up " : "", tracee->uprobes.pid);

	uint64_t overhead = cost_so_far(tracee) - cost_before;
	double load = hold_window(tracee);
	if (!is_live(tracee))
		return false;
	accounts_close_window(tracee);
	tracee_notify(tracee, TRACEE_WINDOW_CLOSED);

	uint64_t closed_ns = tracee->advanced_ns;
	cost_before = cost_so_far(tracee);
	disarm(tracee);
	if (!is_live(tracee))
		return false;
	accounts_charge(tracee,
			2 * PATCH_COST_EDGES * kernel->emulated_ns * tracee->uprobes.sites.len);
	/* A perf-event uprobe loses its program first, and then traps for a while uncounted. */
	uint64_t counted = cost_so_far(tracee) - cost_before,
		 trapping = load * (now_ns() - closed_ns);
	if (!kernel->multi && trapping > counted)
		accounts_charge(tracee, trapping - counted);
	governor_closed(&tracee->governor, load, overhead + cost_so_far(tracee) - cost_before);

	if (kernel->multi || !governor_is_hopeless(&tracee->governor))
		return true;
	accounts_advance(tracee);
	tracee->estimate_until_ns = 0;
	TRACEE_NOTE(
		tracee, "probes-out",
		"the probes are out for good, and only snapshots are used: this kernel takes too long to detach for any window to fit the budget; raise --budget, or use Linux 6.10 or later");
	return false;
}

void prober_run(void *data)
{
	struct tracee *tracee = data;
	struct tracer *tracer = tracee->tracer;

	tracer_lock(tracer);
	governor_init(&tracee->governor, tracer->options.budget, now_ns());
	if (tracee->keeps_probes_in)
		governor_keep_in(&tracee->governor);
	if (is_live(tracee)) {
		int error = kernel_add_sites(&tracer->kernel, &tracee->uprobes, tracee->index);

		if (error || !tracee->uprobes.sites.len)
			begin(tracee);
		else
			while (run_window(tracee) && wait_for_window(tracee))
				;
		if (error)
			report_failure(tracee, error);
	}
	tracer_unlock(tracer);

	uprobes_disarm(&tracee->uprobes);
	kernel_release_pending_ops(&tracer->kernel, tracee->index);
	if (tracee->uprobes.file > 0)
		close(tracee->uprobes.file);
}
