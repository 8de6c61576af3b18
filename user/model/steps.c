#include "model/steps.h"

/*
 * Samples round each step to a multiple of their period, and so would they the median: steps of
 * 102 ms read as 100 or 105. The mean of the values beside the middle one undoes that.
 */
static uint64_t smooth_median(const uint64_t *sorted, size_t count, uint64_t resolution_ns)
{
	uint64_t middle = sorted[count / 2], reach = resolution_ns + resolution_ns / 4;
	double sum = 0;
	size_t near = 0;

	for (const uint64_t *value = sorted; value < sorted + count; value++) {
		if (MAX(*value, middle) - MIN(*value, middle) <= reach) {
			sum += *value;
			near++;
		}
	}

	uint64_t lower = sorted[(count - 1) / 2];

	return near > 1 ? sum / near : ((double)lower + middle) / 2;
}

struct step_statistics step_statistics_of(const struct step_series *series)
{
	size_t count = series->spans.len;
	double sum = 0;

	if (!count)
		return (struct step_statistics){ 0 };

	uint64_t *sorted = xcalloc(count, sizeof(*sorted));
	for (size_t i = 0; i < count; i++)
		sum += sorted[i] = series->spans.items[i].step_ns;
	qsort(sorted, count, sizeof(*sorted), compare_u64);

	struct step_statistics statistics = {
		.count = count * series->stride,
		.median_ns = smooth_median(sorted, count, series->resolution_ns),
		.mean_ns = sum / count,
		.longest_ns = sorted[count - 1],
		.low_ns = sorted[count / 4],
		.high_ns = sorted[count - 1 - count / 4],
	};
	statistics.low_ns = MIN(statistics.low_ns, statistics.median_ns);
	statistics.high_ns = MAX(statistics.high_ns, statistics.median_ns);
	free(sorted);
	return statistics;
}

struct step_series step_series_since(const struct step_series *series, uint64_t since_ns)
{
	struct step_series copy = *series;

	copy.spans = (typeof(copy.spans)){ 0 };
	vec_for_each (span, &series->spans) {
		if (span->end_ns > since_ns)
			*vec_push(&copy.spans) = *span;
	}
	return copy;
}
