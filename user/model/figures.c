#include "model/figures.h"
#include "inspect/inspect.h"
#include "model/rocm_names.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef VEC(const struct row *) row_list;

static bool is_supported(const struct counter *counter, const struct row *row)
{
	return !counter->needs || !row->image || image_has_role(row->image, counter->needs);
}

static bool has_sizes(const struct counter *counter)
{
	return counter->formula == FORMULA_SIZES || counter->of & BIT(BYTES);
}

static const char *why_no_rocm_figure(const struct counter *counter, const struct row *row)
{
	const uint64_t *totals = row->seen;

	if (counter->of == BIT(EMPTY) && !totals[TOTAL_SIZED])
		return "no call was a sample that gives its caller records";
	if (counter->of == BIT(ACTIVE) && totals[TOTAL_COUNT] && !totals[TOTAL_TIMED] &&
	    !row_value(row, TOTAL_ACTIVE))
		return "no call was seen from its entry to its return";
	if (counter->formula == FORMULA_DERIVED && !totals[TOTAL_COUNT])
		return row->measure.reason;
	if (counter->formula == FORMULA_VALUE_SUM && !totals[TOTAL_COUNT] &&
	    row->filled[TOTAL_COUNT])
		return "no value was seen in this time";
	return isfinite(row->measure.sum) ? NULL : "it is too large for a number";
}

/* A thread without an edge in a window may have been busy or idle throughout. */
static bool lacks_states(const struct row *row)
{
	return row->kind != ROW_PROXY &&
	       row_value(row, TOTAL_UNKNOWN) > row_sum(row, THREAD_TIME, false) / 4;
}

static const char *why_missing(const struct counter *counter, const struct row *row)
{
	const uint64_t *totals = row->seen;

	if (counter->source == SOURCE_SCHEDULER && !totals[TOTAL_ACCOUNTED])
		return "the kernel gave no scheduler accounts for the thread";
	if (counter->source == SOURCE_SAMPLES && counter->kind == ROW_PROXY &&
	    !totals[TOTAL_SAMPLED] && !totals[TOTAL_WAIT_GPU] && !totals[TOTAL_WAIT_NETWORK])
		return "NCCL's memory was not sampled in this time";
	if (counter->source == SOURCE_SAMPLES && row_value(row, TOTAL_IDLE) &&
	    !totals[TOTAL_WAIT_GPU] && !totals[TOTAL_WAIT_NETWORK])
		return "no sample fell in its idle time";
	if (counter->needs && totals[TOTAL_BLIND] &&
	    totals[TOTAL_BLIND] >= totals[TOTAL_LIFETIME] / 2)
		return "the probes were not in; see the notes";
	if (has_sizes(counter) && totals[TOTAL_COUNT] && !totals[TOTAL_SIZED] &&
	    !row_value(row, TOTAL_BYTES))
		return row->kind == ROW_PEER
			       ? "NCCL keeps no size for these operations, or they were posted before the probes went in"
			       : "the payload of this call cannot be told from its arguments";
	if (counter->formula == FORMULA_QUANTILE && !totals[TOTAL_TIMED])
		return "no operation was seen from start to end";
	if (counter->formula == FORMULA_RATIO && !row_sum(row, counter->per, false))
		return counter->if_none;
	if (counter->formula == FORMULA_RATIO && lacks_states(row))
		return row_coverage(row) < 1
			       ? "the state was unknown for over a quarter of the time; use --exact"
			       : "the state was unknown for over a quarter of the time";
	return row->kind >= ROW_ROCM_CALLS ? why_no_rocm_figure(counter, row) : NULL;
}

static double measured(enum formula formula, const struct row *row)
{
	double mean = row->measure.sum / MAX(row->seen[TOTAL_COUNT], 1);

	if (formula == FORMULA_VALUE_SUM) /* the values between windows are given the mean */
		return row->measure.sum + mean * row->filled[TOTAL_COUNT];
	if (formula == FORMULA_DERIVED) /* a total has one for each process */
		return mean;
	return formula == FORMULA_VALUE_MIN ? row->measure.min : row->measure.max;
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
		if (row->kind >= ROW_ROCM_VALUES && row->seen[TOTAL_LOST])
			figure.coverage *= (double)row->seen[TOTAL_SIZED] /
					   (row->seen[TOTAL_SIZED] + row->seen[TOTAL_LOST]);
		figure.perturbed = row->seen[TOTAL_PERTURBED];
		figure.estimated =
			figure.coverage < 1 || (has_sizes(counter) && row->filled[TOTAL_BYTES]);
	}
	figure.estimated |= counter->source == SOURCE_SAMPLES && counter->kind == ROW_PROXY;
	figure.unsupported = !is_supported(counter, row);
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
	for (int bucket = 0; row->buckets && bucket < SIZE_BUCKETS; bucket++) {
		figure.up_to = UINT64_C(1) << bucket;
		figure.seen = row->buckets[bucket];
		figure.value = llround(figure.seen * scale);
		if (figure.seen)
			*vec_push(&figures->list) = figure;
	}
}

static struct row *new_sum(struct figures *figures, enum row_kind kind)
{
	struct row *sum = *vec_push(&figures->sums) = xcalloc(1, sizeof(*sum));

	*sum = (struct row){ .kind = kind, .rank = -1, .gpu = -1 };
	return sum;
}

/* What a total is kept apart by: everything but the thread, rank and peer. */
static struct cell_key total_key(const struct row *row, bool brief)
{
	struct cell_key key = row->key;

	key.tid = key.tracee = key.source = 0;
	key.rank = key.peer = -1;
	key.comm = row->kind == ROW_CALLS && !brief ? row->comm : 0;
	return key;
}

static int compare_for_totals(const void *a, const void *b, void *brief)
{
	struct cell_key left = total_key(*(const struct row **)a, brief),
			right = total_key(*(const struct row **)b, brief);
	int order = memcmp(&left, &right, sizeof(left));

	return order ? order
		     : measure_compare(&(*(const struct row **)a)->measure,
				       &(*(const struct row **)b)->measure);
}

/* Adds up the rows that have the counter. If none has, the sum says so as they do. */
static const struct row *add_up(struct figures *figures, const struct row **rows, size_t count,
				const struct counter *counter, bool brief)
{
	struct row *sum = new_sum(figures, counter->kind);

	sum->key = total_key(rows[0], brief);
	sum->comm = sum->key.comm;
	sum->job = rows[0]->job;
	sum->image = rows[0]->image;
	for (size_t i = 0; i < count; i++) {
		if (strcmp(job_name(&rows[i]->job), job_name(&sum->job)) != 0)
			sum->job = (struct job){ 0 };
		if (strcmp(rows[i]->job.slurm_step, sum->job.slurm_step) != 0)
			sum->job.slurm_step[0] = '\0';
		if (strcmp(rows[i]->job.container, sum->job.container) != 0)
			sum->job.container[0] = '\0';
		if (is_supported(counter, rows[i])) {
			row_add(sum, rows[i]);
			sum->image = NULL;
		}
	}
	return sum;
}

struct row reading_overhead(const struct reading *reading)
{
	struct row overhead = { .kind = ROW_LIBRARY, .rank = -1, .gpu = -1 };
	double worst = -1;

	vec_for_each (row, &reading->rows) {
		if (row->kind != ROW_LIBRARY)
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

static bool is_wanted(const struct counter *counter, enum row_kind kind,
		      const struct figure_options *options)
{
	return counter->kind == kind && selection_has(&options->selection, counter) &&
	       (options->selection.named || !options->brief || !counter->detail);
}

static void add_totals(struct figures *figures, const struct reading *reading, row_list *rows,
		       const struct figure_options *options)
{
	void *brief = (void *)(uintptr_t)options->brief;

	qsort_r(rows->items, rows->len, sizeof(*rows->items), compare_for_totals, brief);
	for (size_t first = 0, end = 0; first < rows->len; first = end) {
		const struct row *sums[SITE_ROLE_COUNT] = { 0 };

		while (end < rows->len &&
		       !compare_for_totals(&rows->items[first], &rows->items[end], brief))
			end++;
		for (const struct counter *counter = counters; counter < counters + counter_count;
		     counter++) {
			if (!is_wanted(counter, rows->items[0]->kind, options))
				continue;
			if (!sums[counter->needs])
				sums[counter->needs] = add_up(figures, rows->items + first,
							      end - first, counter, options->brief);
			add_figure(figures, counter, sums[counter->needs], reading->elapsed_ns);
		}
	}
}

/* What each kind of row belongs to, and why there may be none. */
static const struct {
	enum library library;
	const char *if_absent;
} kinds[ROW_KIND_COUNT] = {
	[ROW_PROXY] = { LIBRARY_NCCL,
			"no proxy thread was seen: no communicator has used the network" },
	[ROW_CALLS] = { LIBRARY_NCCL, "no call was seen" },
	[ROW_PEER] = { LIBRARY_NCCL, "no network operation was seen to finish" },
	[ROW_RANK] = { LIBRARY_NCCL, "no communicator was found" },
	[ROW_HPX_WORKER] = { LIBRARY_HPX, "no worker was seen to start or finish a task" },
	[ROW_ROCM_THREAD] = { LIBRARY_ROCPROFILER, "no thread was seen to call the counter API" },
	[ROW_ROCM_CALLS] = { LIBRARY_ROCPROFILER, "no call was seen" },
	[ROW_ROCM_FAILURES] = { LIBRARY_ROCPROFILER, "no call was seen to fail" },
	[ROW_ROCM_VALUES] = { LIBRARY_ROCPROFILER,
			      "no value was seen; callbacks are found only as they are configured" },
	[ROW_ROCM_DERIVED] = { LIBRARY_ROCPROFILER,
			       "it takes collected values, and expressions from -E FILE" },
};

/* A counter without rows is never a zero. The text says so once for the kind. */
static void add_absent(struct figures *figures, const struct reading *reading, enum row_kind kind,
		       const struct figure_options *options)
{
	const struct row *sum = new_sum(figures, kind);

	for (const struct counter *counter = counters; counter < counters + counter_count;
	     counter++) {
		struct figure figure = { .counter = counter, .row = sum, .unsupported = true };
		bool loaded = false;

		if (!is_wanted(counter, kind, options) || (counter->rare && !figures->named))
			continue;
		vec_for_each (row, &reading->rows) {
			enum library library =
				image_is_nccl(row->image) ? LIBRARY_NCCL : row->image->library;

			if (row->kind != ROW_LIBRARY || library != kinds[kind].library)
				continue;
			loaded = true;
			figure.unsupported &= !is_supported(counter, row);
			figure.coverage = row_coverage(row);
		}
		loaded &= kind != ROW_ROCM_DERIVED || reading->inputs.definitions || figures->named;
		if (!loaded && !options->selection.named)
			return;
		figure.reason = !loaded ? "no traced process has this library"
				: figure.unsupported
					? "this library has no site to probe for it; see the notes"
					: kinds[kind].if_absent;
		*vec_push(&figures->list) = figure;
		if (options->brief && !options->selection.named)
			return;
	}
}

static int compare_for_listing(const void *a, const void *b)
{
	const struct row *left = *(const struct row **)a, *right = *(const struct row **)b;
	int order = COMPARE(left->rank, right->rank);

	order = order ? order : COMPARE(left->pid, right->pid);
	order = order ? order : COMPARE(left->key.peer, right->key.peer);
	order = order ? order : compare_for_totals(a, b, NULL);
	return order ? order : COMPARE(left->id, right->id);
}

static void add_each(struct figures *figures, const struct reading *reading, row_list *rows,
		     const struct figure_options *options)
{
	vec_sort(rows, compare_for_listing);
	for (const struct counter *counter = counters; counter < counters + counter_count;
	     counter++) {
		vec_for_each (row, rows) {
			if ((*row)->tid && is_wanted(counter, (*row)->kind, options))
				add_figure(figures, counter, *row, reading->elapsed_ns);
		}
	}
}

void figures_make(struct figures *figures, const struct reading *reading,
		  const struct figure_options *options)
{
	row_list rows[ROW_KIND_COUNT] = { 0 };

	*figures = (struct figures){ .named = options->selection.named };
	vec_for_each (row, &reading->rows)
		*vec_push(&rows[row->kind]) = row;
	for (enum row_kind kind = ROW_LIBRARY + 1; kind < ROW_KIND_COUNT; kind++) {
		if (rows[kind].len)
			add_totals(figures, reading, &rows[kind], options);
		else
			add_absent(figures, reading, kind, options);
	}

	struct row *overhead = new_sum(figures, ROW_LIBRARY);
	*overhead = reading_overhead(reading);
	for (const struct counter *counter = counters; counter < counters + counter_count;
	     counter++) {
		if (rows[ROW_LIBRARY].len && is_wanted(counter, ROW_LIBRARY, options))
			add_figure(figures, counter, overhead, reading->elapsed_ns);
	}

	for (enum row_kind kind = 0; kind < ROW_KIND_COUNT; kind++) {
		if (options->per_thread)
			add_each(figures, reading, &rows[kind], options);
		vec_free(&rows[kind]);
	}
}

void figures_free(struct figures *figures)
{
	vec_for_each (sum, &figures->sums) {
		free((*sum)->buckets);
		free(*sum);
	}
	vec_free(&figures->sums);
	vec_free(&figures->list);
}

static struct tag text_tag(const char *name, const char *value)
{
	struct tag tag = { .name = name };

	snprintf(tag.value, sizeof(tag.value), "%s", value);
	return tag;
}

static size_t measure_tags(const struct row *row, struct tag *tags)
{
	static const char *const sources[] = { [ROCM_EVENT_SAMPLE] = "sample",
					       [ROCM_EVENT_DISPATCH] = "callback",
					       [ROCM_EVENT_BUFFER] = "buffer" };
	const struct measure *measure = &row->measure;
	size_t count = 0;

	tags[count++] = text_tag("counter", measure->counter);
	if (measure->agent) {
		tags[count] = (struct tag){ .name = "agent", .is_number = true };
		snprintf(tags[count++].value, sizeof(tags->value), "%" PRIu64, measure->agent);
	}
	if (measure->architecture[0])
		tags[count++] = text_tag("architecture", measure->architecture);
	if (row->key.source)
		tags[count++] = text_tag("source", sources[row->key.source]);
	return count;
}

size_t row_tags(const struct row *row, struct tag tags[MAX_TAGS])
{
	const struct cell_key *key = &row->key;
	size_t count = 0;

	if (key->kind == CELL_CALLS) {
		tags[count++] = text_tag("op", collective_name(key->collective));
		tags[count++] = text_tag("datatype", nccl_type_name(key->type));
	} else if (key->kind == CELL_PEER) {
		tags[count++] = text_tag("direction", key->send ? "send" : "recv");
		if (key->peer >= 0) {
			tags[count] = (struct tag){ .name = "peer", .is_number = true };
			snprintf(tags[count++].value, sizeof(tags->value), "%d", key->peer);
		}
		tags[count++] = text_tag("algorithm", algorithm_name(key->algorithm));
		tags[count++] = text_tag("protocol", nccl_protocol_name(key->protocol));
	} else if (key->kind == CELL_API || key->kind == CELL_FAILURES) {
		tags[count++] = text_tag("function", rocm_function_name(key->function));
		if (key->kind == CELL_FAILURES)
			tags[count++] = text_tag("status", rocm_status_name(key->status).text);
	} else if (row->measure.counter[0]) {
		count = measure_tags(row, tags);
	}
	return count;
}
