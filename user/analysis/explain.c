/* Notes that follow from a reading's own figures. */
#include "analysis/findings.h"
#include "base/hashmap.h"
#include "base/text.h"
#include "model/nccl_rows.h"
#include <inttypes.h>

/* Below these, what is missing is no more than the edges of a run give. */
static const double MIN_MISSING_SHARE = 0.05;
enum { MIN_UNTIMED = 1000, MIN_UNJUDGED_CALLS = 4 };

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

	if (divided && divided < (1 - MIN_MISSING_SHARE) * idle)
		NOTE(&reading->notes, 0, "idle-undivided",
		     "%.0f %% of proxy.idle is in neither wait.gpu nor wait.network: no sample showed what those proxies waited for",
		     100.0 * (idle - divided) / idle);
	if (row_coverage(operations) == 1 && untimed >= MAX(MIN_UNTIMED, MIN_MISSING_SHARE * ops))
		NOTE(&reading->notes, 0, "operations-untimed",
		     "%" PRIu64 " of %" PRIu64
		     " network operations have no duration, and an estimated size: they were posted before the probes went in, or more were pending at once than are kept",
		     untimed, ops);
}

/* The communicators of one process to which a note applies. */
struct comm_count {
	pid_t pid;
	uint64_t first;
	size_t count;
};

typedef VEC(struct comm_count) comm_counts;

static void count_comm(comm_counts *counts, const struct rank_id *who)
{
	vec_for_each (each, counts) {
		if (each->pid == who->pid) {
			each->count++;
			return;
		}
	}
	*vec_push(counts) = (struct comm_count){ .pid = who->pid, .first = who->comm, .count = 1 };
}

static struct phrase comms_phrase(const struct comm_count *comms)
{
	return phrase("communicator %016" PRIx64 "%s", comms->first,
		      comms->count > 1 ? text_label(" (like %zu more)", comms->count - 1).text
				       : "");
}

static void explain_ranks(struct reading *reading)
{
	struct hashmap called = { 0 }, networked = { 0 };
	comm_counts within_node = { 0 }, unjudged = { 0 };

	vec_for_each (row, &reading->rows) {
		if (row->seen[TOTAL_COUNT] && (row->type == &call_rows || row->type == &peer_rows))
			hashmap_add(row->type == &call_rows ? &called : &networked,
				    KEY(row->who.comm));
	}
	vec_for_each (timing, &reading->timings) {
		const struct rank_id *who = &timing->who;

		if (timing->comm_nodes == 1 && hashmap_get(&called, KEY(who->comm)) &&
		    !hashmap_get(&networked, KEY(who->comm)))
			count_comm(&within_node, who);
		if (timing->sends && timing->launched >= MIN_UNJUDGED_CALLS &&
		    !timing_is_observable(timing))
			count_comm(&unjudged, who);
	}
	vec_for_each (comms, &within_node)
		NOTE(&reading->notes, comms->pid, "completion-unseen",
		     "%s lies within one node and uses no proxy: its calls are counted, but their completion cannot be seen",
		     comms_phrase(comms).text);
	vec_for_each (comms, &unjudged)
		NOTE(&reading->notes, comms->pid, "rank-unjudged",
		     "its rank of %s has under %d samples, too few to tell whether it is a straggler; trace for longer",
		     comms_phrase(comms).text, MIN_SAMPLES);
	vec_free(&within_node);
	vec_free(&unjudged);
	hashmap_free(&called, NULL);
	hashmap_free(&networked, NULL);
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
	explain_ranks(reading);
	explain_proxies(reading, &proxies, &operations);
	for (const struct library_type *const *library = library_types; *library; library++) {
		if ((*library)->explain)
			(*library)->explain(reading);
	}
	explain_coverage(reading, &libraries);
}
