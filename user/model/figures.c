#include "model/figures.h"
#include "model/nccl_rows.h"

#include <math.h>
#include <string.h>

typedef VEC(const struct row *) row_list;

static bool has_sizes(const struct counter *counter)
{
	return counter->formula == FORMULA_SIZES || counter->of & BIT(BYTES);
}

/* A thread without an edge in a window may have been busy or idle. Only a proxy is also sampled. */
static bool lacks_states(const struct counter *counter, const struct row *row)
{
	return counter->type != &proxy_rows &&
	       row_value(row, TOTAL_UNKNOWN) > row_sum(row, THREAD_TIME, false) / 4;
}

static const char *why_missing(const struct counter *counter, const struct row *row)
{
	const uint64_t *totals = row->seen;

	if (counter->source == SOURCE_SCHEDULER && !totals[TOTAL_ACCOUNTED])
		return "the kernel gave no scheduler accounts for the thread";

	if (counter->needs && totals[TOTAL_BLIND] &&
	    totals[TOTAL_BLIND] >= totals[TOTAL_LIFETIME] / 2)
		return "the probes were not in; see the notes";
	if (has_sizes(counter) && totals[TOTAL_COUNT] && !totals[TOTAL_SIZED] &&
	    !row_value(row, TOTAL_BYTES))
		return counter->type == &peer_rows
			       ? "NCCL keeps no size for these operations, or they were posted before the probes went in"
			       : "the payload of this call cannot be told from its arguments";
	if (counter->formula == FORMULA_QUANTILE && !totals[TOTAL_TIMED])
		return "no operation was seen from start to end";
	if (counter->formula == FORMULA_RATIO && !row_sum(row, counter->per, false))
		return counter->if_none;
	if (counter->formula == FORMULA_RATIO && lacks_states(counter, row))
		return row_coverage(row) < 1
			       ? "the state was unknown for over a quarter of the time; use --exact"
			       : "the state was unknown for over a quarter of the time";
	return counter->type->why_missing ? counter->type->why_missing(counter, row) : NULL;
}

static double measured(enum formula formula, const struct row *row)
{
	double mean = row->values.sum / MAX(row->seen[TOTAL_COUNT], 1);

	if (formula == FORMULA_VALUE_SUM) /* the values between windows are given the mean */
		return row->values.sum + mean * row->filled[TOTAL_COUNT];
	if (formula == FORMULA_DERIVED) /* a total has one for each process */
		return mean;
	return formula == FORMULA_VALUE_MIN ? row->values.min : row->values.max;
}

static void compute(struct figure *figure, uint64_t elapsed_ns)
{
	const struct counter *counter = figure->counter;
	const struct row *row = figure->row;
	uint64_t sum = row_sum(row, counter->of, false), per = row_sum(row, counter->per, false);

	switch (counter->formula) {
	case FORMULA_SUM:
		figure->value = sum;
		figure->seen = row_sum(row, counter->of, true);
		break;
	case FORMULA_RATIO:
	case FORMULA_WORST:
		figure->value = per ? sum / per : 0;
		figure->real = per ? MIN(100, 100.0 * sum / per) : 0;
		break;
	case FORMULA_RATE:
		figure->value = (double)sum * NS_PER_SEC / MAX(elapsed_ns, 1);
		break;
	case FORMULA_QUANTILE:
		figure->value = counter->quantile < 1
					? row_duration_quantile(row, counter->quantile)
					: row->max_ns;
		break;
	case FORMULA_CPUS:
		figure->value = row->allowed_cpus;
		break;
	case FORMULA_SIZES:
	case FORMULA_GIVEN:
		break;
	default:
		figure->real = measured(counter->formula, row);
	}
}

struct figure figure_of(const struct counter *counter, const struct row *row, uint64_t elapsed_ns)
{
	struct figure figure = { .counter = counter,
				 .row = row,
				 .coverage = 1,
				 .is_real = counter->unit == UNIT_PERCENT ||
					    counter->formula >= FORMULA_VALUE_SUM };

	if (counter->source == SOURCE_PROBES) {
		figure.coverage = row_coverage(row);
		if (counter->type->has_values && row->seen[TOTAL_LOST])
			figure.coverage *= (double)row->seen[TOTAL_SIZED] /
					   (row->seen[TOTAL_SIZED] + row->seen[TOTAL_LOST]);
		figure.perturbed = row->seen[TOTAL_PERTURBED];
		figure.estimated =
			figure.coverage < 1 || (has_sizes(counter) && row->filled[TOTAL_BYTES]);
	}
	figure.estimated |= counter->source == SOURCE_SAMPLES && counter->unit == UNIT_NS;
	figure.unsupported = !row_has(row, counter->needs);
	figure.reason = figure.unsupported
				? "this library has no site to probe for it; see the notes"
				: why_missing(counter, row);
	if (!figure.reason)
		compute(&figure, elapsed_ns);
	return figure;
}

static void add_figure(struct figures *figures, const struct counter *counter,
		       const struct row *row, uint64_t elapsed_ns)
{
	struct figure figure = figure_of(counter, row, elapsed_ns);

	if (counter->rare && !figure.value && !figures->named)
		return;
	if (counter->formula != FORMULA_SIZES || figure.reason) {
		*vec_push(&figures->list) = figure;
		return;
	}
	double scale = (double)row_value(row, TOTAL_COUNT) / MAX(row->seen[TOTAL_COUNT], 1);
	for (int bucket = 0; bucket < SIZE_BUCKETS; bucket++) {
		figure.up_to = UINT64_C(1) << bucket;
		figure.seen = histogram_count(&row->histogram, bucket);
		figure.value = llround(figure.seen * scale);
		if (figure.seen)
			*vec_push(&figures->list) = figure;
	}
}

static struct row *keep_sum(struct figures *figures, struct row sum)
{
	struct row *kept = *vec_push(&figures->sums) = xcalloc(1, sizeof(*kept));

	*kept = sum;
	return kept;
}

/* The communicator that a row's total is kept apart by, or 0. */
static uint64_t comm_of_total(const struct row *row, bool brief)
{
	return row->type->by_comm && !brief ? row->who.comm : 0;
}

static int compare_for_totals(const void *left, const void *right, void *brief)
{
	const struct row *a = *(const struct row **)left, *b = *(const struct row **)right;

	return COMPARE(comm_of_total(a, brief), comm_of_total(b, brief)) ?: row_compare_tags(a, b);
}

/* Adds up the rows that have the counter. If none has, the sum says so as they do. */
static const struct row *add_up(struct figures *figures, const struct row **rows, size_t count,
				const struct counter *counter, bool brief)
{
	struct row *sum = keep_sum(figures, row_new_sum(rows[0]));

	sum->who.comm = comm_of_total(rows[0], brief);
	sum->who.group = sum->who.comm ? rows[0]->who.group : NULL;
	sum->job = rows[0]->job;
	sum->library = rows[0]->library;
	for (size_t i = 0; i < count; i++) {
		if (strcmp(job_name(&rows[i]->job), job_name(&sum->job)) != 0)
			sum->job = (struct job){ 0 };
		if (strcmp(rows[i]->job.slurm_step, sum->job.slurm_step) != 0)
			sum->job.slurm_step[0] = '\0';
		if (strcmp(rows[i]->job.container, sum->job.container) != 0)
			sum->job.container[0] = '\0';
		if (strcmp(rows[i]->job.run_id, sum->job.run_id) != 0)
			sum->job.run_id[0] = '\0';
		if (row_has(rows[i], counter->needs)) {
			row_add(sum, rows[i]);
			sum->library = NULL;
		}
	}
	return sum;
}

struct row reading_overhead(const struct reading *reading)
{
	struct row overhead = row_new(&library_rows);
	double worst = -1;

	vec_for_each (row, &reading->rows) {
		if (row->type != &library_rows)
			continue;

		double cost = (double)row->seen[TOTAL_COST] / MAX(row->seen[TOTAL_LIFETIME], 1);
		overhead.seen[TOTAL_LOST] += row->seen[TOTAL_LOST];
		if (cost > worst) {
			worst = cost;
			overhead.seen[TOTAL_COST] = row->seen[TOTAL_COST];
			overhead.seen[TOTAL_LIFETIME] = row->seen[TOTAL_LIFETIME];
		}
	}
	return overhead;
}

static bool is_wanted(const struct counter *counter, const struct figure_options *options)
{
	return selection_has(&options->selection, counter) &&
	       (options->selection.named.len || !options->brief || !counter->detail);
}

static void add_totals(struct figures *figures, const struct reading *reading, row_list *rows,
		       const struct figure_options *options)
{
	void *brief = (void *)(uintptr_t)options->brief;

	qsort_r(rows->items, rows->len, sizeof(*rows->items), compare_for_totals, brief);
	for (size_t first = 0, end = 0; first < rows->len; first = end) {
		const struct row *sum = NULL;
		unsigned needs = 0; /* of the counter that the sum was made for */

		while (end < rows->len &&
		       !compare_for_totals(&rows->items[first], &rows->items[end], brief))
			end++;
		for_each_counter (counter, rows->items[0]->type) {
			if (!is_wanted(counter, options))
				continue;
			if (!sum || counter->needs != needs)
				sum = add_up(figures, rows->items + first, end - first, counter,
					     options->brief);
			needs = counter->needs;
			add_figure(figures, counter, sum, reading->elapsed_ns);
		}
	}
}

static bool gives_rows(const struct library *library, const struct row_type *type)
{
	const struct row_type *const *given = library->type->rows;

	while (*given && *given != type)
		given++;
	return *given;
}

/* A counter without rows is never a zero. The text says so once for the type. */
static void add_absent(struct figures *figures, const struct reading *reading,
		       const struct row_type *type, const struct figure_options *options)
{
	const struct row *sum = keep_sum(figures, row_new(type));

	for_each_counter (counter, type) {
		struct figure figure = { .counter = counter, .row = sum, .unsupported = true };
		bool loaded = false;

		if (!is_wanted(counter, options) || (counter->rare && !figures->named))
			continue;
		vec_for_each (row, &reading->rows) {
			if (row->type != &library_rows || !gives_rows(row->library, type))
				continue;
			loaded = true;
			figure.unsupported &= !row_has(row, counter->needs);
			figure.coverage = row_coverage(row);
		}
		loaded &= !type->derived || reading->derivation.derive || figures->named;
		if (!loaded && !figures->named)
			return;
		if (!row_has_process(sum) || (loaded && !figure.unsupported))
			figure.reason = type->if_absent;
		else
			figure.reason =
				loaded ? "this library has no site to probe for it; see the notes"
				       : "no traced process has this library";
		*vec_push(&figures->list) = figure;
		if (options->brief && !figures->named)
			return;
	}
}

static int compare_for_listing(const void *left, const void *right)
{
	const struct row *a = *(const struct row **)left, *b = *(const struct row **)right;
	int order = COMPARE(leading_rank(&a->who), leading_rank(&b->who))
			    ?: COMPARE(a->who.pid, b->who.pid);

	if (a->type == &peer_rows)
		order = order ?: COMPARE(a->tags[PEER_RANK], b->tags[PEER_RANK]);
	return order ?: compare_for_totals(left, right, NULL) ?: COMPARE(a->id, b->id);
}

static void add_each(struct figures *figures, const struct reading *reading, row_list *rows,
		     const struct figure_options *options)
{
	vec_sort(rows, compare_for_listing);
	for_each_counter (counter, rows->items[0]->type) {
		vec_for_each (row, rows) {
			if ((*row)->tid && is_wanted(counter, options))
				add_figure(figures, counter, *row, reading->elapsed_ns);
		}
	}
}

static row_list rows_of_type(const struct reading *reading, const struct row_type *type)
{
	row_list rows = { 0 };

	vec_for_each (row, &reading->rows) {
		if (row->type == type)
			*vec_push(&rows) = row;
	}
	return rows;
}

static void add_overhead(struct figures *figures, const struct reading *reading,
			 const struct figure_options *options)
{
	const struct row *overhead = keep_sum(figures, reading_overhead(reading));

	for_each_counter (counter, &library_rows) {
		if (is_wanted(counter, options))
			add_figure(figures, counter, overhead, reading->elapsed_ns);
	}
}

/* The totals of a type without rows, or with `of_ranks` the figures of its single ranks. */
static size_t add_given(struct figures *figures, const struct reading *reading,
			const struct row_type *type, const struct figure_options *options,
			bool of_ranks)
{
	size_t count = 0;

	vec_for_each (given, &reading->given) {
		if (given->counter->type != type || !given->who.pid == of_ranks)
			continue;
		count++;
		if (!is_wanted(given->counter, options))
			continue;

		struct row *row = keep_sum(figures, row_new(type));
		row->who = given->who;
		row->job = given->job;
		row->tags[0] = given->peer;
		*vec_push(&figures->list) =
			(struct figure){ given->counter,	 row,		given->reason,
					 .value = given->value,	 .coverage = 1, .estimated = true,
					 .remark = given->remark };
	}
	return count;
}

void figures_make(struct figures *figures, const struct reading *reading,
		  const struct figure_options *options)
{
	*figures = (struct figures){ .named = options->selection.named.len };
	for_each_row_type (type) {
		row_list rows = rows_of_type(reading, type);

		if (type->is_given && add_given(figures, reading, type, options, false))
			continue;
		if (type == &library_rows && rows.len)
			add_overhead(figures, reading, options);
		else if (rows.len)
			add_totals(figures, reading, &rows, options);
		else if (type != &library_rows)
			add_absent(figures, reading, type, options);
		vec_free(&rows);
	}
	for_each_row_type (type) {
		row_list rows = options->per_thread ? rows_of_type(reading, type) : (row_list){ 0 };

		if (rows.len)
			add_each(figures, reading, &rows, options);
		else if (type->is_given && options->per_thread)
			add_given(figures, reading, type, options, true);
		vec_free(&rows);
	}
}

void figures_free(struct figures *figures)
{
	vec_for_each (sum, &figures->sums) {
		row_free(*sum);
		free(*sum);
	}
	vec_free(&figures->sums);
	vec_free(&figures->list);
}
