#include "model/reading.h"
#include "base/text.h"
#include <stdarg.h>
#include <string.h>

double row_coverage(const struct row *row)
{
	uint64_t lifetime = row->seen[TOTAL_LIFETIME];

	return lifetime ? MIN(1, (double)row->seen[TOTAL_COVERED] / lifetime) : 1;
}

void row_add(struct row *sum, const struct row *row)
{
	if (row->measure.counter[0])
		measure_add(&sum->measure, &row->measure);
	for (int total = 0; total < TOTALS; total++)
		sum->seen[total] += row->seen[total];
	for (int total = 0; total < PROBED_TOTALS; total++)
		sum->filled[total] += row->filled[total];
	if (row->buckets && !sum->buckets)
		sum->buckets = xcalloc(BUCKETS, sizeof(*sum->buckets));
	for (int bucket = 0; row->buckets && bucket < BUCKETS; bucket++)
		sum->buckets[bucket] += row->buckets[bucket];
	sum->max_ns = MAX(sum->max_ns, row->max_ns);
	sum->stuck_ns = MAX(sum->stuck_ns, row->stuck_ns);
	if (row->allowed_cpus && (!sum->allowed_cpus || row->allowed_cpus < sum->allowed_cpus))
		sum->allowed_cpus = row->allowed_cpus;
}

static int compare_rows(const void *a, const void *b)
{
	return COMPARE(((const struct row *)a)->id, ((const struct row *)b)->id);
}

const struct row *reading_find(const struct reading *reading, uint64_t id)
{
	const struct row wanted = { .id = id };

	if (!reading->rows.len)
		return NULL;
	return bsearch(&wanted, reading->rows.items, reading->rows.len, sizeof(wanted),
		       compare_rows);
}

void reading_add_row(struct reading *reading, const struct row *row)
{
	struct row *copy = vec_push(&reading->rows);

	*copy = *row;
	if (row->buckets) {
		copy->buckets = xcalloc(BUCKETS, sizeof(*copy->buckets));
		memcpy(copy->buckets, row->buckets, BUCKETS * sizeof(*copy->buckets));
	}
}

void reading_add_note(struct reading *reading, pid_t pid, const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	*vec_push(&reading->notes) = (struct note){ pid, text_clean(text) };
}

void reading_finish(struct reading *reading)
{
	vec_sort(&reading->rows, compare_rows);
	vec_for_each (row, &reading->rows) {
		/* A cell appears with its first count, but stood at zero all the time before. */
		const struct row *library = reading_find(reading, row->parent);
		int first = row->key.kind ? TOTAL_LIFETIME : TOTAL_PERTURBED;

		for (int total = first; library && !row->has_own_time && total <= TOTAL_PERTURBED;
		     total++)
			row->seen[total] = library->seen[total];
	}
	if (reading->inputs.instances.len) {
		measures_derive(reading);
		vec_sort(&reading->rows, compare_rows);
	}
}

uint64_t duration_bucket_start(unsigned bucket)
{
	uint64_t octave = UINT64_C(1) << (DURATION_SHIFT + bucket / DURATION_STEPS);

	return octave + octave / DURATION_STEPS * (bucket % DURATION_STEPS);
}

uint64_t row_duration_quantile(const struct row *row, double share)
{
	uint64_t count = 0, below = 0;

	for (int bucket = 0; row->buckets && bucket < BUCKETS; bucket++)
		count += row->buckets[bucket];
	for (int bucket = 0; count && bucket < BUCKETS; bucket++) {
		below += row->buckets[bucket];
		if (below >= share * count) {
			uint64_t middle = (duration_bucket_start(bucket) +
					   duration_bucket_start(bucket + 1)) /
					  2;

			return MIN(middle, row->max_ns);
		}
	}
	return 0;
}

static void subtract_row(struct row *row, const struct row *earlier)
{
	uint64_t bound = 0;

	row->measure.sum -= earlier->measure.sum;
	for (int total = 0; total < TOTALS; total++)
		row->seen[total] -= earlier->seen[total];
	for (int total = 0; total < PROBED_TOTALS; total++)
		row->filled[total] -= earlier->filled[total];
	for (int bucket = 0; row->buckets && earlier->buckets && bucket < BUCKETS; bucket++) {
		row->buckets[bucket] -= earlier->buckets[bucket];
		if (row->buckets[bucket])
			bound = duration_bucket_start(bucket + 1);
	}
	/* Unless the record fell in this stretch, its longest is known only by its bucket. */
	if (row->max_ns == earlier->max_ns)
		row->max_ns = MIN(row->max_ns, bound);
}

void reading_subtract(struct reading *difference, const struct reading *later,
		      const struct reading *earlier)
{
	*difference = (struct reading){ .elapsed_ns = later->elapsed_ns - earlier->elapsed_ns,
					.wall_ns = later->wall_ns,
					.uprobes = later->uprobes,
					.budget = later->budget,
					.edge_cost_ns = later->edge_cost_ns };
	vec_for_each (row, &later->rows) {
		const struct row *before = reading_find(earlier, row->id);

		if ((before && before->ended) || row->kind == ROW_ROCM_DERIVED)
			continue;
		reading_add_row(difference, row);
		if (before)
			subtract_row(&difference->rows.items[difference->rows.len - 1], before);
	}
	vec_for_each (note, &later->notes)
		reading_add_note(difference, note->pid, "%s", note->text);
	vec_for_each (history, &later->histories)
		*vec_push(&difference->histories) = *history;
	vec_for_each (mismatch, &later->mismatches)
		*vec_push(&difference->mismatches) = *mismatch;
	measure_inputs_subtract(&difference->inputs, &later->inputs, &earlier->inputs);
	reading_finish(difference);
}

void reading_free(struct reading *reading)
{
	vec_for_each (row, &reading->rows)
		free(row->buckets);
	vec_for_each (note, &reading->notes)
		free(note->text);
	vec_free(&reading->rows);
	vec_free(&reading->notes);
	vec_free(&reading->histories);
	vec_free(&reading->mismatches);
	vec_free(&reading->witnesses);
	measure_inputs_free(&reading->inputs);
	*reading = (struct reading){ 0 };
}
