/* Compares ranks. One rank is one GPU in one process, with all its communicators and proxies. */
#include "report/report.h"
#include <math.h>
#include <string.h>

enum { MIN_PEERS = 3 }; /* of two that differ, neither is the outlier */
/* An outlier is this many deviations from the median, as the median deviation estimates them. */
static const double MIN_DEVIATIONS = 5, DEVIATION_PER_MEDIAN = 1.4826;
/* And at least this far: in points of a percentage, or as a share of a rate. */
static const double MIN_POINTS = 10, MIN_RATE_SHARE = 0.25;
/* A rank with fewer samples has no sampled figure worth comparing. */
enum { MIN_SAMPLES = 20 };

/* The counter of each, and the totals that it is a percentage of; none for a rate. */
static const struct {
	const char *name;
	uint64_t per;
} measures[SPREAD_COUNT - 1] = {
	{ "proxy.active", THREAD_TIME },
	{ "wait.gpu", THREAD_TIME },
	{ "wait.network", THREAD_TIME },
	{ "sched.runnable", BIT(ACCOUNTED) },
	{ "proxy.ops", 0 },
};
/* The last comes from paces, and is no counter. */
enum { IN_COLLECTIVES = SPREAD_COUNT - 1 };

struct rank {
	struct culprit who;
	const struct job *job;
	uint64_t comm; /* its largest */
	int comm_size;
	double values[SPREAD_COUNT]; /* NAN for none */
	struct outlier farthest;
};

typedef VEC(struct rank) rank_list;

static int gpu_of(const struct part *part)
{
	return part->type == PART_PACE ? ((const struct pace_part *)part)->pace.gpu
				       : ((const struct totals_part *)part)->row.gpu;
}

static int compare_by_gpu(const void *a, const void *b)
{
	const struct part *left = *(struct part *const *)a, *right = *(struct part *const *)b;

	return COMPARE(left->pid, right->pid) ?: COMPARE(gpu_of(left), gpu_of(right));
}

static double measure(const struct counter *counter, uint64_t per, const struct row *proxies,
		      uint64_t elapsed_ns)
{
	struct figure figure = figure_of(counter, proxies, elapsed_ns);
	double whole = per ? row_sum(proxies, per, false) / 100.0 : (double)elapsed_ns / NS_PER_SEC;

	return figure.reason || !whole ? NAN : figure.value / whole;
}

static struct rank make_rank(const struct node *node, struct part **parts, size_t count,
			     const struct counter **measured)
{
	struct rank rank = { .who = { node->host, parts[0]->pid, -1, gpu_of(parts[0]) },
			     .job = parts[0]->job };
	struct row proxies = { .kind = ROW_PROXY };
	double inside = NAN;

	for (size_t i = 0; i < count; i++) {
		if (parts[i]->type == PART_TOTALS) {
			const struct row *row = &((struct totals_part *)parts[i])->row;

			row_add(&proxies, row);
			proxies.image = row->image;
			continue;
		}
		const struct pace *pace = &((struct pace_part *)parts[i])->pace;
		/* Of equal ones, every rank must choose the same. */
		if ((COMPARE(pace->comm_size, rank.comm_size) ?: COMPARE(pace->comm, rank.comm)) >
		    0) {
			rank.comm = pace->comm;
			rank.comm_size = pace->comm_size;
			rank.who.rank = pace->rank;
		}
		/* Not a sum: a rank can be inside several communicators' collectives at once. */
		if (pace->sends && pace->samples >= MIN_SAMPLES && pace->sampled_ns)
			inside = fmax(inside, 100.0 * pace->inside_ns / pace->sampled_ns);
	}
	for (size_t i = 0; i < ARRAY_LEN(measures); i++)
		rank.values[i] = proxies.image ? measure(measured[i], measures[i].per, &proxies,
							 node->elapsed_ns)
					       : NAN;
	rank.values[IN_COLLECTIVES] = inside;
	return rank;
}

static void add_ranks(rank_list *ranks, const struct node *node, const struct counter **measured)
{
	VEC(struct part *) parts = { 0 };

	vec_for_each (each, &node->parts) {
		struct part *part = *each;
		bool is_proxy = part->type == PART_TOTALS &&
				((struct totals_part *)part)->row.kind == ROW_PROXY;

		if (part->chosen && (is_proxy || part->type == PART_PACE))
			*vec_push(&parts) = part;
	}
	vec_sort(&parts, compare_by_gpu);
	for (size_t first = 0, end = 0; first < parts.len; first = end) {
		while (end < parts.len && !compare_by_gpu(&parts.items[first], &parts.items[end]))
			end++;
		*vec_push(ranks) = make_rank(node, parts.items + first, end - first, measured);
	}
	vec_free(&parts);
}

static int compare_values(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

static double sort_for_median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_values);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static size_t collect(const struct rank *ranks, size_t count, size_t which, double *values)
{
	size_t known = 0;

	for (size_t i = 0; i < count; i++) {
		if (!isnan(ranks[i].values[which]))
			values[known++] = ranks[i].values[which];
	}
	return known;
}

static void judge_peers(struct rank *ranks, size_t count, const struct spread *spreads,
			size_t which, double *values)
{
	size_t known = collect(ranks, count, which, values);

	if (known < MIN_PEERS)
		return;
	double median = sort_for_median(values, known);
	for (size_t i = 0; i < known; i++)
		values[i] = fabs(values[i] - median);
	double least = MIN_DEVIATIONS * DEVIATION_PER_MEDIAN * sort_for_median(values, known);
	least = MAX(least,
		    *spreads[which].unit == '%' ? MIN_POINTS : MAX(1, MIN_RATE_SHARE * median));

	for (struct rank *rank = ranks; rank < ranks + count; rank++) {
		double value = rank->values[which], distance = fabs(value - median) / least;

		if (distance > 1 && distance > rank->farthest.distance)
			rank->farthest =
				(struct outlier){ rank->who, rank->job, rank->comm, &spreads[which],
						  value,     median,	distance };
	}
}

static int compare_by_comm(const void *a, const void *b)
{
	return COMPARE(((const struct rank *)a)->comm, ((const struct rank *)b)->comm);
}

static int compare_outliers(const void *a, const void *b)
{
	const struct outlier *left = a, *right = b;

	return COMPARE(right->distance, left->distance) ?: COMPARE(left->who.rank, right->who.rank);
}

static void name_spreads(struct spread *spreads, const struct counter **measured)
{
	for (size_t i = 0; i < ARRAY_LEN(measures); i++) {
		spreads[i] = (struct spread){ .name = measures[i].name,
					      .unit = measures[i].per ? "%" : "/sec" };
		for (measured[i] = counters; strcmp(measured[i]->name, measures[i].name) != 0;)
			measured[i]++;
	}
	spreads[IN_COLLECTIVES] = (struct spread){ .name = "rank.inside", .unit = "%" };
}

void report_add_spread(struct report *report, const struct fleet *fleet)
{
	const struct counter *measured[ARRAY_LEN(measures)];
	rank_list ranks = { 0 };

	name_spreads(report->spreads, measured);
	vec_for_each (node, &fleet->nodes)
		add_ranks(&ranks, *node, measured);
	vec_sort(&ranks, compare_by_comm);

	double *values = xcalloc(ranks.len, sizeof(*values));
	for (size_t which = 0; which < SPREAD_COUNT; which++) {
		struct spread *spread = &report->spreads[which];

		spread->ranks = collect(ranks.items, ranks.len, which, values);
		if (!spread->ranks)
			continue;
		spread->median = sort_for_median(values, spread->ranks);
		spread->min = values[0];
		spread->max = values[spread->ranks - 1];
		/* Ranks of different jobs, or stages of a pipeline, may well differ. */
		for (size_t first = 0, end = 0; first < ranks.len; first = end) {
			while (end < ranks.len && ranks.items[end].comm == ranks.items[first].comm)
				end++;
			judge_peers(ranks.items + first, end - first, report->spreads, which,
				    values);
		}
	}
	vec_for_each (rank, &ranks) {
		report->ranks += rank->who.rank >= 0;
		if (rank->farthest.spread)
			*vec_push(&report->outliers) = rank->farthest;
	}
	vec_sort(&report->outliers, compare_outliers);
	free(values);
	vec_free(&ranks);
}
