/* HPX has only the states of its workers, which the tracer keeps for any library. */
#include "trace/backend.h"
#include "base/text.h"
#include "model/row_type.h"

static const struct row_type worker_rows;

#define STATE(unit_) &worker_rows, UNIT_##unit_, .needs = FEATURE_STATES

static const struct counter worker_counters[] = {
	{ "hpx.active", STATE(NS), .of = BIT(ACTIVE),
	  .meaning = "time a worker spent in tasks, E: HPX's time/cumulative" },
	{ "hpx.overhead", STATE(NS), .of = BIT(IDLE),
	  .meaning = "time outside tasks, idling included, T - E: time/cumulative-overhead" },
	{ "hpx.unknown", STATE(NS), .of = BIT(UNKNOWN),
	  .meaning = "time in no known state; the three add up to the traced time" },
	{ "hpx.idle-rate", STATE(PERCENT), IDLE_RATE, .usual = true, .meaning = "100 (T - E) / T" },
	{ "hpx.phases", STATE(COUNT), .of = BIT(PHASES), .usual = true,
	  .meaning = "uninterrupted runs of a task, P: count/cumulative-phases" },
	{ "hpx.average-phase", STATE(NS), PER_PHASE(BIT(ACTIVE)), .meaning = "E / P" },
	{ "hpx.average-phase-overhead", STATE(NS), PER_PHASE(NOT_ACTIVE),
	  .meaning = "(T - E) / P" },
	{ 0 },
};

static const struct metric worker_metrics[] = {
	{ STATE_METRIC("hpx_seconds_total", ACTIVE, "active"), PROBED(STATES),
	  .help = "Time of a process's HPX workers in tasks and outside them, while covered." },
	{ STATE_METRIC("hpx_seconds_total", IDLE, "idle"), PROBED(STATES) },
	{ STATE_METRIC("hpx_seconds_total", UNKNOWN, "unknown"), PROBED(STATES) },
	{ "hpx_phases_total", TOTAL_PHASES, PROBED(STATES),
	  .help = "Uninterrupted runs of a task, while covered." },
	{ 0 },
};

static const struct row_type worker_rows = {
	.stored_name = "hpx",
	.subject = SUBJECT_THREAD,
	.counters = worker_counters,
	.metrics = (const struct metric_group[]){ { "hpx", .metrics = worker_metrics }, { 0 } },
	.if_absent = "no worker was seen to start or finish a task",
	.has_states = true,
};

static void explain(struct reading *reading)
{
	size_t workers = 0;

	vec_for_each (row, &reading->rows)
		workers += row->type == &worker_rows;
	if (workers)
		NOTE(&reading->notes, 0, "workers-seen",
		     "%zu HPX worker%s began or ended a phase while traced; any others are not in the figures",
		     workers, plural(workers));
}

const struct library_type hpx_library = {
	"HPX", .rows = (const struct row_type *const[]){ &worker_rows, NULL }, .explain = explain
};

const struct backend hpx_backend = { .thread_rows = &worker_rows };
