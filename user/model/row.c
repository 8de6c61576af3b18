#include "model/row.h"
#include <string.h>

_Static_assert(TOTALS <= 64, "a set of totals is 64 bits");

struct row row_new(const struct row_type *type)
{
	struct row row = { .type = type, .who = rank_id_of(NULL, 0) };

	for (int i = 0; i < MAX_TAGS; i++)
		row.tags[i] = NO_TAG;
	return row;
}

static void histogram_merge(struct histogram *to, const struct histogram *from)
{
	/* The ends go first, so that it grows at most twice. */
	for (unsigned i = from->len; i--;) {
		unsigned at = (i + 1) % from->len;

		histogram_add(to, from->first + at, from->counts[at]);
	}
}

struct row row_copy(const struct row *row)
{
	struct row copy = *row;

	copy.histogram = (struct histogram){ 0 };
	histogram_merge(&copy.histogram, &row->histogram);
	return copy;
}

void row_free(struct row *row)
{
	free(row->histogram.counts);
	row->histogram = (struct histogram){ 0 };
}

uint64_t row_sum(const struct row *row, uint64_t set, bool seen_only)
{
	uint64_t sum = 0;

	for (; set; set &= set - 1) {
		enum total total = __builtin_ctzll(set);

		sum += seen_only ? row->seen[total] : row_value(row, total);
	}
	return sum;
}

double row_coverage(const struct row *row)
{
	uint64_t lifetime = row->seen[TOTAL_LIFETIME];

	return lifetime ? MIN(1, (double)row->seen[TOTAL_COVERED] / lifetime) : 1;
}

void row_add(struct row *sum, const struct row *row)
{
	struct value_range *values = &sum->values;

	if (row->values.any) {
		values->sum += row->values.sum;
		values->min = values->any ? MIN(values->min, row->values.min) : row->values.min;
		values->max = values->any ? MAX(values->max, row->values.max) : row->values.max;
		values->any = true;
	}
	if (row->hardware[0])
		memcpy(sum->hardware, row->hardware, sizeof(sum->hardware));
	sum->reason = row->reason ?: sum->reason;
	for (int total = 0; total < TOTALS; total++)
		sum->seen[total] += row->seen[total];
	for (int total = 0; total < PROBED_TOTALS; total++)
		sum->filled[total] += row->filled[total];
	histogram_merge(&sum->histogram, &row->histogram);
	sum->max_ns = MAX(sum->max_ns, row->max_ns);
	sum->stuck_ns = MAX(sum->stuck_ns, row->stuck_ns);
	sum->blocked_ns = MAX(sum->blocked_ns, row->blocked_ns);
	if (row->allowed_cpus && (!sum->allowed_cpus || row->allowed_cpus < sum->allowed_cpus))
		sum->allowed_cpus = row->allowed_cpus;
}

/* The least duration that belongs in a bucket. */
static uint64_t duration_bucket_start(unsigned bucket)
{
	uint64_t octave = UINT64_C(1) << (DURATION_SHIFT + bucket / DURATION_STEPS);

	return octave + octave / DURATION_STEPS * (bucket % DURATION_STEPS);
}

void row_subtract(struct row *row, const struct row *earlier)
{
	struct histogram *histogram = &row->histogram;
	uint64_t bound = 0;

	row->values.sum -= earlier->values.sum;
	for (int total = 0; total < TOTALS; total++)
		row->seen[total] -= earlier->seen[total];
	for (int total = 0; total < PROBED_TOTALS; total++)
		row->filled[total] -= earlier->filled[total];
	for (unsigned i = 0; i < histogram->len; i++) {
		histogram->counts[i] -= histogram_count(&earlier->histogram, histogram->first + i);
		if (histogram->counts[i])
			bound = duration_bucket_start(histogram->first + i + 1);
	}
	/* Unless the record fell in this stretch, its longest is known only by its bucket. */
	if (row->max_ns == earlier->max_ns)
		row->max_ns = MIN(row->max_ns, bound);
}

void histogram_add(struct histogram *histogram, unsigned bucket, uint64_t count)
{
	if (!count)
		return;
	if (bucket - histogram->first >= histogram->len) {
		struct histogram old = *histogram;
		unsigned first = old.len ? MIN(old.first, bucket) : bucket;
		unsigned end = MAX((unsigned)old.first + old.len, bucket + 1);

		*histogram = (struct histogram){ xcalloc(end - first, sizeof(count)), first,
						 end - first };
		if (old.len)
			memcpy(histogram->counts + (old.first - first), old.counts,
			       old.len * sizeof(count));
		free(old.counts);
	}
	histogram->counts[bucket - histogram->first] += count;
}

uint64_t row_duration_quantile(const struct row *row, double share)
{
	const struct histogram *histogram = &row->histogram;
	uint64_t count = 0, below = 0;

	for (unsigned i = 0; i < histogram->len; i++)
		count += histogram->counts[i];
	for (unsigned i = 0; count && i < histogram->len; i++) {
		unsigned bucket = histogram->first + i;
		uint64_t middle =
			(duration_bucket_start(bucket) + duration_bucket_start(bucket + 1)) / 2;

		below += histogram->counts[i];
		if (below >= share * count)
			return MIN(middle, row->max_ns);
	}
	return 0;
}
