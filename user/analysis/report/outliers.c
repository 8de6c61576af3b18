/* Compares ranks. One rank is one GPU in one process, with all its communicators and proxies. */
#include "analysis/report/report.h"
#include "base/quantile.h"
#include "model/nccl_rows.h"
#include <math.h>
#include <string.h>

enum { MIN_PEERS = 3 }; /* of two that differ, neither is the outlier */
/* An outlier is this many deviations from the median, as the median deviation estimates them. */
static const double MIN_DEVIATIONS = 5, DEVIATION_PER_MEDIAN = 1.4826;
/* And at least this far: in points of a percentage, or as a share of a rate. */
static const double MIN_POINTS = 10, MIN_RATE_SHARE = 0.25;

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
/* The last comes from timings, and is no counter. */
enum { IN_COLLECTIVES = SPREAD_COUNT - 1 };

struct compared_rank {
	struct rank_id who; /* in the communicator that numbers it in its job */
	const struct job *job;
	double values[SPREAD_COUNT]; /* NAN for none */
	struct outlier farthest;
};

typedef VEC(struct compared_rank) compared_ranks;

static double measure(const struct counter *counter, uint64_t per, const struct row *proxies,
		      uint64_t elapsed_ns)
{
	struct figure figure = figure_of(counter, proxies, elapsed_ns);
	double whole = per ? row_sum(proxies, per, false) / 100.0 : (double)elapsed_ns / NS_PER_SEC;

	return figure.reason || !whole ? NAN : figure.value / whole;
}

/* The rank of this GPU of this process. `index_of_gpu` has those of its run, from 1. */
static struct compared_rank *rank_of(compared_ranks *ranks, struct hashmap *index_of_gpu,
				     const struct rank_id *who)
{
	int gpu[] = { who->pid, who->gpu };
	uintptr_t *index = (uintptr_t *)hashmap_slot(index_of_gpu, KEY(gpu));

	if (!*index) {
		struct compared_rank *rank = vec_push(ranks);

		rank->who = rank_id_of(who->host, who->pid);
		rank->who.gpu = who->gpu;
		rank->who.global_rank = who->global_rank;
		rank->who.rank_source = who->rank_source;
		for (size_t i = 0; i < SPREAD_COUNT; i++)
			rank->values[i] = NAN;
		*index = ranks->len;
	}
	return &ranks->items[*index - 1];
}

static void add_ranks(compared_ranks *ranks, const struct run *run, const struct counter **measured)
{
	struct hashmap index_of_gpu = { 0 }, job_of_pid = { 0 };
	VEC(struct row) proxies = { 0 }; /* the sum for each of the run's ranks */
	size_t first = ranks->len;

	vec_for_each (library, &run->reading.rows)
		*hashmap_slot(&job_of_pid, KEY(library->who.pid)) = &library->job;
	reading_for_each_row (row, &run->reading) {
		if (row->type != &proxy_rows)
			continue;

		const struct compared_rank *rank = rank_of(ranks, &index_of_gpu, &row->who);
		size_t index = rank - ranks->items - first;
		while (proxies.len <= index)
			*vec_push(&proxies) = row_new(&proxy_rows);
		row_add(&proxies.items[index], row);
		proxies.items[index].library = row->library;
	}
	for (size_t index = 0; index < proxies.len && first + index < ranks->len; index++) {
		for (size_t i = 0; i < ARRAY_LEN(measures); i++)
			ranks->items[first + index].values[i] =
				measure(measured[i], measures[i].per, &proxies.items[index],
					run->elapsed_ns);
		row_free(&proxies.items[index]);
	}
	vec_for_each (timing, &run->reading.timings) {
		struct compared_rank *rank = rank_of(ranks, &index_of_gpu, &timing->who);
		double *inside = &rank->values[IN_COLLECTIVES];

		if (timing->numbers_rank)
			rank->who = timing->who;
		/* Not a sum: a rank can be inside several communicators' collectives at once. */
		if (timing_is_told(timing))
			*inside = fmax(*inside, 100.0 * timing->inside_ns / timing->sampled_ns);
	}
	for (size_t i = first; i < ranks->len; i++)
		ranks->items[i].job = hashmap_get(&job_of_pid, KEY(ranks->items[i].who.pid));
	vec_free(&proxies);
	hashmap_free(&index_of_gpu, NULL);
	hashmap_free(&job_of_pid, NULL);
}

/* It reorders the values. */
static double median_of(double *values, size_t count)
{
	double upper = select_value(values, count, count / 2);

	return count % 2 ? upper : (select_value(values, count / 2, count / 2 - 1) + upper) / 2;
}

static size_t collect(const struct compared_rank *ranks, size_t count, size_t which, double *values)
{
	size_t known = 0;

	for (size_t i = 0; i < count; i++) {
		if (!isnan(ranks[i].values[which]))
			values[known++] = ranks[i].values[which];
	}
	return known;
}

static void judge_peers(struct compared_rank *ranks, size_t count, const struct spread *spreads,
			size_t which, double *values)
{
	size_t known = collect(ranks, count, which, values);

	if (known < MIN_PEERS)
		return;
	double median = median_of(values, known);
	for (size_t i = 0; i < known; i++)
		values[i] = fabs(values[i] - median);
	double least = MIN_DEVIATIONS * DEVIATION_PER_MEDIAN * median_of(values, known);
	least = MAX(least,
		    *spreads[which].unit == '%' ? MIN_POINTS : MAX(1, MIN_RATE_SHARE * median));

	for (struct compared_rank *rank = ranks; rank < ranks + count; rank++) {
		double value = rank->values[which], distance = fabs(value - median) / least;

		if (distance > 1 && distance > rank->farthest.distance)
			rank->farthest = (struct outlier){ rank->who, rank->job, &spreads[which],
							   value,     median,	 distance };
	}
}

static int compare_by_comm(const void *a, const void *b)
{
	return COMPARE(((const struct compared_rank *)a)->who.comm,
		       ((const struct compared_rank *)b)->who.comm);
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
		measured[i] = counter_named(measures[i].name);
	}
	spreads[IN_COLLECTIVES] = (struct spread){ .name = "rank.inside", .unit = "%" };
}

void report_add_spread(struct report *report, const struct fleet *fleet)
{
	const struct counter *measured[ARRAY_LEN(measures)];
	compared_ranks ranks = { 0 };

	name_spreads(report->spreads, measured);
	vec_for_each (run, &fleet->runs)
		add_ranks(&ranks, *run, measured);
	vec_sort(&ranks, compare_by_comm);

	double *values = xcalloc(ranks.len, sizeof(*values));
	for (size_t which = 0; which < SPREAD_COUNT; which++) {
		struct spread *spread = &report->spreads[which];

		spread->ranks = collect(ranks.items, ranks.len, which, values);
		if (!spread->ranks)
			continue;
		spread->median = median_of(values, spread->ranks);
		spread->min = spread->max = spread->median;
		for (size_t i = 0; i < spread->ranks; i++) {
			spread->min = MIN(spread->min, values[i]);
			spread->max = MAX(spread->max, values[i]);
		}
		/* Ranks of different jobs, or stages of a pipeline, may well differ. */
		for (size_t first = 0, end = 0; first < ranks.len; first = end) {
			while (end < ranks.len &&
			       ranks.items[end].who.comm == ranks.items[first].who.comm)
				end++;
			judge_peers(ranks.items + first, end - first, report->spreads, which,
				    values);
		}
	}
	vec_for_each (rank, &ranks) {
		report->ranks += rank->who.rank >= 0;
		report->rank_source = weaker_source(report->rank_source, rank->who.rank_source);
		if (rank->farthest.spread)
			*vec_push(&report->outliers) = rank->farthest;
	}
	vec_sort(&report->outliers, compare_outliers);
	free(values);
	vec_free(&ranks);
}
