/* Adds the nodes up. Ratios are left to the counters, which divide these sums. */
#include "analysis/report/report.h"
#include "base/parallel.h"
#include "base/text.h"
#include "model/nccl_rows.h"
#include <errno.h>

#include <string.h>

/* So that the counters can still add a few of them. */
#define MAX_SUM (UINT64_C(1) << 62)

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(name_list *names)
{
	vec_sort(names, compare_names);
	vec_unique(names, compare_names);
}

/* One row for each library, type and set of tags. */
struct sums {
	struct reading *reading;
	struct hashmap index_of_key;   /* from 1 */
	struct hashmap bounds_of_type; /* the sum of each total, which no figure's can pass */
	bool overflowed;
};

static struct row *sum_of(struct sums *sums, const struct row *row)
{
	struct {
		const void *type, *library;
		int64_t tags[MAX_TAGS];
		char name[ROW_NAME_SIZE];
	} key = { .type = row->type, .library = row->library };

	memcpy(key.tags, row->tags, sizeof(key.tags));
	memcpy(key.name, row->name, strlen(row->name));

	uintptr_t *index = (uintptr_t *)hashmap_slot(&sums->index_of_key, KEY(key));
	if (!*index) {
		struct row *sum = vec_push(&sums->reading->rows);

		*sum = row_new_sum(row);
		sum->library = row->library;
		sum->id = *index = sums->reading->rows.len;
	}
	return &sums->reading->rows.items[*index - 1];
}

static double cost_share(const struct row *row)
{
	return (double)row->seen[TOTAL_COST] / MAX(row->seen[TOTAL_LIFETIME], 1);
}

static void add_row(struct sums *sums, const struct row *row)
{
	uint64_t **bounds = (uint64_t **)hashmap_slot(&sums->bounds_of_type, KEY(row->type));
	struct row *sum = sum_of(sums, row);

	*bounds = *bounds ?: xcalloc(TOTALS, sizeof(**bounds));
	for (enum total total = 0; total < TOTALS; total++)
		sums->overflowed |= ((*bounds)[total] += row_value(row, total)) > MAX_SUM;
	if (row->type != &library_rows) {
		row_add(sum, row);
		return;
	}

	/* The cost is that of the most affected thread anywhere, not a mean. */
	uint64_t lost = sum->seen[TOTAL_LOST] + row->seen[TOTAL_LOST];
	if (cost_share(row) >= cost_share(sum))
		memcpy(sum->seen, row->seen, sizeof(sum->seen));
	sum->seen[TOTAL_LOST] = lost;
}

static void add_job_name(name_list *names, const char *name)
{
	if (*name && (!names->len || strcmp(names->items[names->len - 1], name) != 0))
		*vec_push(names) = name;
}

static void add_totals(struct sums *sums, const struct fleet *fleet, name_list *jobs)
{
	vec_for_each (run, &fleet->runs) {
		reading_for_each_row (row, &(*run)->reading) {
			add_row(sums, row);
			if (row->type == &library_rows)
				add_job_name(jobs, job_name(&row->job));
		}
	}
	names_sort(jobs);
}

static void add_launches(struct sums *sums, const timing_refs *timings)
{
	struct row launches = row_new(&rank_rows);

	vec_for_each (timing, timings) {
		launches.seen[TOTAL_LAUNCHED] += (*timing)->launched;
		sums->overflowed |= launches.seen[TOTAL_LAUNCHED] > MAX_SUM;
	}
	if (timings->len)
		add_row(sums, &launches);
}

/* Pods of one job have different ids, so only Slurm's show that there are several. */
static bool has_several_slurm_jobs(const struct fleet *fleet)
{
	const char *first = NULL;

	vec_for_each (run, &fleet->runs) {
		vec_for_each (row, &(*run)->reading.rows) {
			const char *job = row->job.slurm_job;

			first = !first && *job ? job : first;
			if (*job && strcmp(job, first) != 0)
				return true;
		}
	}
	return false;
}

/* The one length of run over which the fleet's traffic has the sum of the nodes' rates; or 0. */
static uint64_t traffic_ns(const struct fleet *fleet)
{
	double bytes = 0, rate = 0;

	vec_for_each (run, &fleet->runs) {
		reading_for_each_row (row, &(*run)->reading) {
			if (row->type == &peer_rows && (*run)->elapsed_ns) {
				bytes += row_value(row, TOTAL_BYTES);
				rate += (double)row_value(row, TOTAL_BYTES) / (*run)->elapsed_ns;
			}
		}
	}
	return rate ? bytes / rate : 0;
}

static void add_runs(struct report *report, const struct fleet *fleet, uint64_t traffic_ns)
{
	uint64_t shortest = UINT64_MAX, longest = 0, first_end = UINT64_MAX, last_start = 0;
	struct reading *reading = &report->reading;
	const char *last_host = "", *repeated = NULL;
	size_t timed = 0, repeats = 0;
	double elapsed_ns = 0;

	vec_for_each (each, &fleet->runs) {
		const struct run *run = *each;

		repeats += run->superseded;
		repeated = !repeated && run->superseded ? run->host : repeated;
		if (!run->traced)
			continue;
		report->hosts += strcmp(run->host, last_host) != 0;
		report->processes += run->traced;
		last_host = run->host;
		if (!run->elapsed_ns)
			continue;
		timed++;
		elapsed_ns += run->elapsed_ns;
		shortest = MIN(shortest, run->elapsed_ns);
		longest = MAX(longest, run->elapsed_ns);
		first_end = MIN(first_end, run->wall_ns);
		last_start = MAX(last_start, run->wall_ns - MIN(run->wall_ns, run->elapsed_ns));
		reading->wall_ns = MAX(reading->wall_ns, run->wall_ns);
	}
	reading->elapsed_ns = traffic_ns ?: elapsed_ns / MAX(timed, 1);

	if (repeats)
		NOTE(&reading->notes, 0, "runs-repeated",
		     "left out %zu run%s of processes that another run has too, first on %s; one attach on each node is enough, and nodes that share a name need NCCLBPF_HOST",
		     repeats, plural(repeats), repeated);
	if (has_several_slurm_jobs(fleet))
		NOTE(&reading->notes, 0, "several-jobs",
		     "the totals add up several jobs; --job ID shows one");
	if (last_start > first_end)
		NOTE(&reading->notes, 0, "runs-apart",
		     "the nodes were not all traced at the same time, so ranks may differ only as the job's phases do; start them together (pdsh -f, clush -f)");
	else if (timed && longest - shortest > longest / 4)
		NOTE(&reading->notes, 0, "runs-unequal",
		     "the runs took from %s to %s; the time elapsed is a mean",
		     text_duration(shortest).text, text_duration(longest).text);
}

/* These share nothing that they change, so they are made side by side. */
enum { PART_PERFORMANCE, PART_STRAGGLERS, PART_MISMATCHES, PART_SPREAD, PART_TOTALS, PART_COUNT };

struct report_making {
	struct report *report;
	const struct fleet *fleet;
	const reading_refs *readings;
	struct sums sums;
	finding_list mismatches;
	uint64_t traffic_ns;
};

static void add_stragglers(const reading_refs *readings, finding_list *findings)
{
	timing_refs timings = { 0 };

	vec_for_each (reading, readings) {
		vec_for_each (timing, &(*reading)->timings)
			*vec_push(&timings) = timing;
	}
	find_stragglers(&timings, findings);
	vec_free(&timings);
}

static void make_part(void *context, size_t part)
{
	struct report_making *making = context;
	struct report *report = making->report;

	if (part == PART_PERFORMANCE) {
		performance_make(&report->performance, making->readings);
	} else if (part == PART_STRAGGLERS) {
		add_stragglers(making->readings, &report->findings);
	} else if (part == PART_MISMATCHES) {
		find_fleet_mismatches(making->fleet, &making->mismatches);
	} else if (part == PART_SPREAD) {
		report_add_spread(report, making->fleet);
	} else {
		making->sums.reading = &report->reading;
		add_totals(&making->sums, making->fleet, &report->jobs);
		making->traffic_ns = traffic_ns(making->fleet);
	}
}

int report_make(struct report *report, struct fleet *fleet)
{
	reading_refs readings = { 0 };

	*report = (struct report){ 0 };
	vec_for_each (run, &fleet->runs)
		*vec_push(&readings) = &(*run)->reading;

	struct report_making making = { report, fleet, .readings = &readings };
	parallel_for(PART_COUNT, fleet->runs.len > RUNS_FOR_A_THREAD ? 1 : PART_COUNT, make_part,
		     &making);
	add_launches(&making.sums, &report->performance.timings);
	add_runs(report, fleet, making.traffic_ns);
	performance_give(&report->performance, &report->reading);
	report_add_missing(report, fleet);
	report_add_findings(report, fleet, &making.mismatches);
	report_add_notes(report, fleet);
	vec_free(&readings);
	hashmap_free(&making.sums.index_of_key, NULL);
	hashmap_free(&making.sums.bounds_of_type, free);
	return making.sums.overflowed ? -EOVERFLOW : 0;
}

void report_free(struct report *report)
{
	reading_free(&report->reading);
	findings_free(&report->findings);
	performance_free(&report->performance);
	vec_for_each (gap, &report->gaps)
		vec_free(&gap->ranges);
	vec_free(&report->gaps);
	vec_free(&report->jobs);
	vec_free(&report->outliers);
	vec_free(&report->notes);
	vec_free(&report->incomplete);
}
