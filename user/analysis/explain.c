/* Notes that follow from a reading's own figures. */
#include "analysis/findings.h"
#include "base/text.h"
#include "model/nccl_rows.h"
#include <inttypes.h>

/* Below these, what is missing is no more than the edges of a run give. */
static const double MIN_MISSING_SHARE = 0.05;
/* A proxy without network work still idles for a moment as it starts. */
static const double MIN_IDLE_SHARE = 0.001;
enum { MIN_UNTIMED = 1000 };

static void explain_coverage(struct reading *reading, const struct row *libraries)
{
	const uint64_t *totals = libraries->seen;

	if (totals[TOTAL_COVERED] + totals[TOTAL_BLIND] < totals[TOTAL_LIFETIME])
		NOTE(&reading->notes, 0, "estimated",
		     "to hold the budget of %g %%, the probes were in for %.1f %% of the time; figures with a coverage are estimates, and --exact counts everything",
		     100 * reading->budget, 100 * row_coverage(libraries));
	if (totals[TOTAL_PERTURBED])
		NOTE(&reading->notes, 0, "perturbed",
		     "the probes took over 5 %% of a thread in %.0f %% of the time that they were in: its figures are perturbed, and the job runs faster without them",
		     100.0 * totals[TOTAL_PERTURBED] / totals[TOTAL_COVERED]);
}

static void explain_proxies(struct reading *reading, const struct row *proxies,
			    const struct row *operations)
{
	uint64_t idle = row_value(proxies, TOTAL_IDLE), ops = operations->seen[TOTAL_COUNT];
	uint64_t divided = proxies->seen[TOTAL_WAIT_GPU] + proxies->seen[TOTAL_WAIT_NETWORK];
	uint64_t untimed = ops - MIN(ops, operations->seen[TOTAL_TIMED]);

	if (proxies->seen[TOTAL_SAMPLED] && divided < (1 - MIN_MISSING_SHARE) * idle &&
	    (proxies->seen[TOTAL_COUNT] ||
	     idle >= MIN_IDLE_SHARE * row_sum(proxies, THREAD_TIME, false)))
		NOTE(&reading->notes, 0, "idle-undivided",
		     "%.0f %% of proxy.idle is in neither wait.gpu nor wait.network: no sample showed what those proxies waited for",
		     100.0 * (idle - divided) / idle);
	if (row_coverage(operations) == 1 && untimed >= MAX(MIN_UNTIMED, MIN_MISSING_SHARE * ops))
		NOTE(&reading->notes, 0, "operations-untimed",
		     "%" PRIu64 " of %" PRIu64
		     " network operations have no duration, and an estimated size: they were posted before the probes went in, or more were pending at once than are kept",
		     untimed, ops);
}

static struct row sum_of_type(const struct reading *reading, const struct row_type *type)
{
	struct row sum = row_new(type);

	vec_for_each (row, &reading->rows) {
		if (row->type == type)
			row_add(&sum, row);
	}
	row_free(&sum); /* no note needs the histogram */
	return sum;
}

static void explain_stalls(struct reading *reading)
{
	struct hashmap told = { 0 };

	vec_for_each (timing, &reading->timings) {
		if (timing_has_stall(timing) && timing->stall_ns >= NS_PER_SEC &&
		    timing_collectives(timing) && hashmap_add(&told, KEY(timing->who.pid)))
			NOTE(&reading->notes, timing->who.pid, "stood-still",
			     "it stood still once, for %s, which counts against no rank as lateness; with --record, `ncclbpf diagnose` says why",
			     text_clock(timing->stall_ns).text);
	}
	hashmap_free(&told, NULL);
}

void explain_reading(struct reading *reading)
{
	struct row libraries = sum_of_type(reading, &library_rows),
		   proxies = sum_of_type(reading, &proxy_rows);
	struct row calls = sum_of_type(reading, &call_rows),
		   operations = sum_of_type(reading, &peer_rows);

	vec_for_each (row, &reading->rows) {
		if (row->type == &proxy_rows && row->stuck_ns >= STUCK_NS)
			notes_add(
				&reading->notes,
				note_new(
					row->who.pid, "stuck",
					"network operations are pending and have stopped moving; `ncclbpf diagnose` says why"));
	}
	if (proxies.seen[TOTAL_COUNT] && !calls.seen[TOTAL_COUNT] &&
	    row_coverage(&libraries) == 1 && reading->elapsed_ns >= NS_PER_SEC)
		NOTE(&reading->notes, 0, "no-calls",
		     "the proxies worked but no call was made: the work was queued earlier, or is replayed from a CUDA graph");
	explain_stalls(reading);
	explain_unjudged(reading);
	explain_proxies(reading, &proxies, &operations);
	for (const struct library_type *const *library = library_types; *library; library++) {
		if ((*library)->explain)
			(*library)->explain(reading);
	}
	explain_coverage(reading, &libraries);
}
