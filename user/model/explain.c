/* Notes that follow from a reading's own figures. */
#include "base/text.h"
#include "model/findings.h"
#include <inttypes.h>

static const uint64_t STUCK_NS = 2 * NS_PER_SEC;

static bool has_rows(const struct reading *reading, enum row_kind kind, uint64_t comm)
{
	vec_for_each (row, &reading->rows) {
		if (row->kind == kind && (!comm || row->comm == comm) && row->seen[TOTAL_COUNT])
			return true;
	}
	return false;
}

static void explain_coverage(struct reading *reading, const struct row *libraries)
{
	const uint64_t *totals = libraries->seen;

	if (totals[TOTAL_COVERED] + totals[TOTAL_BLIND] < totals[TOTAL_LIFETIME])
		reading_add_note(
			reading, 0,
			"to hold the budget of %g %%, the probes were in for %.1f %% of the time; figures with a coverage are estimates, and --exact counts everything",
			100 * reading->budget, 100 * row_coverage(libraries));
	if (totals[TOTAL_PERTURBED])
		reading_add_note(
			reading, 0,
			"the probes took over 5 %% of a thread in %.0f %% of the time that they were in: its figures are perturbed, and the job runs faster without them",
			100.0 * totals[TOTAL_PERTURBED] / totals[TOTAL_COVERED]);
	if (totals[TOTAL_LOST])
		reading_add_note(
			reading, 0,
			"%" PRIu64
			" events were lost to a full ring buffer, which leaves the counters exact, or to the limits of %d threads and %d collective and peer rows, past which nothing is counted",
			totals[TOTAL_LOST], MAX_THREADS, MAX_CELLS);
}

static void explain_workers(struct reading *reading)
{
	size_t workers = 0;

	vec_for_each (row, &reading->rows)
		workers += row->kind == ROW_HPX_WORKER;
	if (workers)
		reading_add_note(
			reading, 0,
			"%zu HPX worker%s began or ended a phase while traced; any others are not in the figures",
			workers, plural(workers));
}

void explain_reading(struct reading *reading)
{
	struct row libraries = { 0 };

	vec_for_each (row, &reading->rows) {
		if (row->kind == ROW_LIBRARY)
			row_add(&libraries, row);
		if (row->kind == ROW_PROXY && row->stuck_ns >= STUCK_NS)
			reading_add_note(
				reading, row->pid,
				"network operations are pending and have stopped moving; `ncclbpf diagnose` says why");
		if (row->kind == ROW_RANK && row->comm_nodes == 1 &&
		    has_rows(reading, ROW_CALLS, row->comm) &&
		    !has_rows(reading, ROW_PEER, row->comm))
			reading_add_note(
				reading, row->pid,
				"communicator %016" PRIx64
				" lies within one node and uses no proxy: its calls are counted, but their completion cannot be seen",
				row->comm);
	}
	if (has_rows(reading, ROW_PROXY, 0) && !has_rows(reading, ROW_CALLS, 0) &&
	    row_coverage(&libraries) == 1 && reading->elapsed_ns >= NS_PER_SEC)
		reading_add_note(
			reading, 0,
			"the proxies worked but no call was made: the work was queued earlier, or is replayed from a CUDA graph");
	explain_workers(reading);
	explain_coverage(reading, &libraries);
}
