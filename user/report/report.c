/* Adds the nodes up. Ratios are left to the counters, which divide these sums. */
#include "report/report.h"
#include "base/text.h"
#include "output/records.h"
#include <errno.h>
#include <search.h>
#include <string.h>

/* So that the counters can still add a few of them. */
#define MAX_SUM (UINT64_C(1) << 62)

static int compare_names(const void *a, const void *b)
{
	return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

void names_sort(name_list *names)
{
	size_t kept = 0;

	vec_sort(names, compare_names);
	vec_for_each (name, names) {
		if (!kept || compare_names(name, &names->items[kept - 1]))
			names->items[kept++] = *name;
	}
	names->len = kept;
}

bool names_have(const name_list *sorted, const char *name)
{
	return sorted->len &&
	       bsearch(&name, sorted->items, sorted->len, sizeof(name), compare_names);
}

/* One row for each library, kind and set of tags. */
struct sums {
	void *tree;
	VEC(struct row *) rows;
	uint64_t all[ROW_KIND_COUNT][TOTALS]; /* which bounds every sum that figures can make */
	bool overflowed;
};

static int compare_sums(const void *a, const void *b)
{
	const struct row *left = a, *right = b;

	return COMPARE(left->kind, right->kind) ?: COMPARE(left->image, right->image) ?:
						   row_compare_tags(left, right);
}

static struct row *sum_of(struct sums *sums, const struct row *row)
{
	struct row *const *found = tfind(row, &sums->tree, compare_sums);

	if (found)
		return *found;
	struct row *sum = *vec_push(&sums->rows) = xcalloc(1, sizeof(*sum));
	*sum = (struct row){ .id = sums->rows.len,
			     .kind = row->kind,
			     .rank = -1,
			     .gpu = -1,
			     .image = row->image,
			     .key = row->key,
			     .measure = row->measure };
	sum->measure.sum = 0;
	tsearch(sum, &sums->tree, compare_sums);
	return sum;
}

static void add_buckets(struct row *sum, const char *packed)
{
	uint64_t numbers[BUCKETS + 1]; /* the first is the bucket of the second */
	ssize_t count = unpack_numbers(packed, numbers, ARRAY_LEN(numbers));

	if (count > 0 && !sum->buckets)
		sum->buckets = xcalloc(BUCKETS, sizeof(*sum->buckets));
	for (ssize_t i = 1; i < count; i++)
		sum->buckets[numbers[0] + i - 1] += numbers[i];
}

static double cost_share(const struct row *row)
{
	return (double)row->seen[TOTAL_COST] / MAX(row->seen[TOTAL_LIFETIME], 1);
}

static void add_row(struct sums *sums, const struct row *row, const char *buckets)
{
	struct row *sum = sum_of(sums, row);

	for (enum total total = 0; total < TOTALS; total++)
		sums->overflowed |=
			(sums->all[row->kind][total] += row_value(row, total)) > MAX_SUM;
	if (row->kind != ROW_LIBRARY) {
		row_add(sum, row);
		add_buckets(sum, buckets);
		return;
	}
	/* The cost is that of the most affected thread anywhere, not a mean. */
	uint64_t lost = sum->seen[TOTAL_LOST] + row->seen[TOTAL_LOST];
	if (cost_share(row) >= cost_share(sum))
		memcpy(sum->seen, row->seen, sizeof(sum->seen));
	sum->seen[TOTAL_LOST] = lost;
}

static int add_totals(struct report *report, const struct fleet *fleet, const pace_list *paces)
{
	struct sums sums = { 0 };
	struct row launches = { .kind = ROW_RANK };

	vec_for_each (totals, &fleet->totals) {
		const struct row *row = &(*totals)->row;

		add_row(&sums, row, (*totals)->buckets);
		if (*job_name(&row->job))
			*vec_push(&report->jobs) = job_name(&row->job);
	}
	launches.image = sums.rows.len ? sums.rows.items[0]->image : NULL;
	vec_for_each (pace, paces) {
		launches.seen[TOTAL_LAUNCHED] = pace->launched;
		add_row(&sums, &launches, "");
	}
	vec_for_each (sum, &sums.rows)
		*vec_push(&report->reading.rows) = **sum;
	tdestroy(sums.tree, free);
	vec_free(&sums.rows);
	names_sort(&report->jobs);
	return sums.overflowed ? -EOVERFLOW : 0;
}

/* Pods of one job have different ids, so only Slurm's show that there are several. */
static bool has_several_slurm_jobs(const struct fleet *fleet)
{
	const char *first = NULL;

	vec_for_each (totals, &fleet->totals) {
		const char *job = (*totals)->row.job.slurm_job;

		first = !first && *job ? job : first;
		if (*job && strcmp(job, first) != 0)
			return true;
	}
	return false;
}

/* The one length of run over which the fleet's traffic has the sum of the nodes' rates; or 0. */
static uint64_t traffic_ns(const struct fleet *fleet)
{
	double bytes = 0, rate = 0;

	vec_for_each (each, &fleet->totals) {
		const struct totals_part *totals = *each;

		if (totals->row.kind == ROW_PEER && totals->part.node->elapsed_ns) {
			bytes += row_value(&totals->row, TOTAL_BYTES);
			rate += (double)row_value(&totals->row, TOTAL_BYTES) /
				totals->part.node->elapsed_ns;
		}
	}
	return rate ? bytes / rate : 0;
}

static void add_runs(struct report *report, const struct fleet *fleet)
{
	uint64_t shortest = UINT64_MAX, longest = 0, first_end = UINT64_MAX, last_start = 0;
	struct reading *reading = &report->reading;
	const char *last_host = "", *repeated = NULL;
	size_t timed = 0, repeats = 0;
	double elapsed_ns = 0;

	vec_for_each (each, &fleet->nodes) {
		const struct node *node = *each;

		repeats += node->superseded;
		repeated = !repeated && node->superseded ? node->host : repeated;
		if (!node->used)
			continue;
		report->hosts += strcmp(node->host, last_host) != 0;
		report->processes += node->process_count;
		last_host = node->host;
		if (!node->elapsed_ns)
			continue;
		timed++;
		elapsed_ns += node->elapsed_ns;
		shortest = MIN(shortest, node->elapsed_ns);
		longest = MAX(longest, node->elapsed_ns);
		first_end = MIN(first_end, node->end_ns);
		last_start = MAX(last_start, node->end_ns - MIN(node->end_ns, node->elapsed_ns));
		reading->wall_ns = MAX(reading->wall_ns, node->end_ns);
	}
	reading->elapsed_ns = traffic_ns(fleet) ?: elapsed_ns / MAX(timed, 1);

	if (repeats)
		reading_add_note(
			reading, 0,
			"left out %zu run%s of processes that another run has too, first on %s; one attach on each node is enough, and nodes that share a name need NCCLBPF_HOST",
			repeats, plural(repeats), repeated);
	if (has_several_slurm_jobs(fleet))
		reading_add_note(reading, 0, "the totals add up several jobs; --job ID shows one");
	if (last_start > first_end)
		reading_add_note(
			reading, 0,
			"the nodes were not all traced at the same time, so ranks may differ only as the job's phases do; start them together (pdsh -f, clush -f)");
	else if (timed && longest - shortest > longest / 4)
		reading_add_note(reading, 0,
				 "the runs took from %s to %s; the time elapsed is a mean",
				 text_duration(shortest).text, text_duration(longest).text);
}

int report_make(struct report *report, const struct fleet *fleet, struct input *input)
{
	pace_list paces = { 0 };

	*report = (struct report){ 0 };
	vec_for_each (part, &fleet->paces)
		*vec_push(&paces) = (*part)->pace;
	int error = add_totals(report, fleet, &paces);

	add_runs(report, fleet);
	report_add_spread(report, fleet);
	report_add_missing(report, fleet, &paces, input);
	report_add_findings(report, fleet, &paces);
	report_add_notes(report, fleet);
	vec_free(&paces);
	return error;
}

void report_free(struct report *report)
{
	reading_free(&report->reading);
	findings_free(&report->findings);
	vec_for_each (gap, &report->gaps)
		vec_free(&gap->ranges);
	vec_free(&report->gaps);
	vec_free(&report->jobs);
	vec_free(&report->outliers);
	vec_free(&report->notes);
	vec_free(&report->incomplete);
}
