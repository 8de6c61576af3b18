/*
 * The period of a count whose rises all look alike, as a graph's replays do. A rest is a time in
 * which it stands still. A period is right if each rest comes again that much further on, and lasts
 * as long.
 */
#include "analysis/steps/streams.h"
#include <math.h>

enum { MAX_RESTS = 2048, MAX_CANDIDATES = 64 };

/* Of the rests' time, so much may fail to come again. */
static const double MAX_MISMATCH = 0.3;
/* A longer period is better only if it explains this much more. */
static const double BETTER_BY = 2, LEAST_GAIN = 0.02;
/* In sample periods: the shortest rest that tells anything, and by how much two may differ. */
static const double LEAST_REST = 2.7, ROUNDING = 1.2;

struct rest {
	uint64_t count; /* at which it stood */
	double ns, period_ns;
};

typedef VEC(struct rest) rest_list;

/* The latest, oldest first. */
static rest_list list_rests(const struct stream *stream)
{
	const struct tick *ticks = stream->ticks.items;
	rest_list rests = { 0 };

	for (size_t i = stream->ticks.len; i-- > 2 && rests.len < MAX_RESTS;) {
		double period_ns = (double)ticks[i].period_us * NS_PER_US;
		double ns = ticks[i].time_ns - ticks[i - 1].time_ns -
			    (double)ticks[i].rising_us * NS_PER_US + period_ns;

		if (ns > 1.5 * period_ns)
			*vec_push(&rests) = (struct rest){ ticks[i - 1].count, ns, period_ns };
	}
	for (size_t i = 0; i < rests.len / 2; i++) {
		struct rest swapped = rests.items[i];

		rests.items[i] = rests.items[rests.len - 1 - i];
		rests.items[rests.len - 1 - i] = swapped;
	}
	return rests;
}

static int compare_lengths(const void *a, const void *b)
{
	return COMPARE(((const struct rest *)a)->ns, ((const struct rest *)b)->ns);
}

/* The length of a long rest that is no exception: the two longest may each be a pause. */
static struct rest usual_long_rest(const rest_list *rests)
{
	rest_list sorted = { 0 };
	double all = 0, below = 0;
	size_t at = 0;

	vec_for_each (rest, rests)
		*vec_push(&sorted) = *rest;
	vec_sort(&sorted, compare_lengths);
	for (size_t i = 0; i + 2 < sorted.len; i++)
		all += sorted.items[i].ns;
	while (at + 3 < sorted.len && (below += sorted.items[at].ns) < all / 2)
		at++;

	struct rest usual = sorted.items[at];
	vec_free(&sorted);
	return usual;
}

/* The share of the rests' time that does not come again. No rest counts for more than `most_ns`. */
static double mismatch(const rest_list *rests, uint64_t period, double most_ns)
{
	const struct rest *last = rests->items + rests->len - 1, *later = rests->items;
	double all = 0, missed = 0;

	for (const struct rest *rest = rests->items; rest->count + period <= last->count; rest++) {
		while (later->count < rest->count + period)
			later++;

		double own = MIN(rest->ns, most_ns);
		double again = later->count == rest->count + period ? MIN(later->ns, most_ns)
								    : rest->period_ns;
		all += own;
		missed += MAX(0, fabs(own - again) - ROUNDING * rest->period_ns);
	}
	return all ? missed / all : INFINITY;
}

struct candidate_period {
	uint64_t length;
	double mismatch;
};

/* The distances from one usual rest to those like it that follow. */
static size_t list_candidates(const rest_list *rests, uint64_t unit, uint64_t span,
			      struct candidate_period *candidates)
{
	struct rest usual = usual_long_rest(rests);
	const struct rest *first = NULL;
	size_t count = 0;

	if (usual.ns < LEAST_REST * usual.period_ns)
		return 0;
	/* A job's first steps are irregular. */
	for (size_t i = rests->len / 4; i < rests->len && count < MAX_CANDIDATES; i++) {
		const struct rest *rest = &rests->items[i];

		if (rest->ns < usual.ns / 2)
			continue;
		first = first ?: rest;

		uint64_t length = rest->count - first->count;
		if (length && length % unit == 0 && length * MIN_STEPS <= span)
			candidates[count++] =
				(struct candidate_period){ length,
							   mismatch(rests, length, 4 * usual.ns) };
	}
	return count;
}

struct period period_of_rests(const struct stream *stream, uint64_t unit)
{
	struct candidate_period candidates[MAX_CANDIDATES], *chosen = candidates,
							    *inner = candidates;
	rest_list rests = list_rests(stream);
	size_t count = rests.len < MIN_STEPS
			       ? 0
			       : list_candidates(&rests, unit,
						 stream->ticks.items[stream->ticks.len - 1].count -
							 stream->ticks.items->count,
						 candidates);
	double best = INFINITY;

	vec_free(&rests);
	for (size_t i = 0; i < count; i++)
		best = MIN(best, candidates[i].mismatch);
	if (best > MAX_MISMATCH)
		return (struct period){ 0 };
	while (chosen->mismatch > MIN(BETTER_BY * best + LEAST_GAIN, MAX_MISMATCH))
		chosen++;
	while (inner->mismatch > MAX_MISMATCH)
		inner++;

	uint64_t repeats = chosen->length / inner->length;
	if (chosen->length % inner->length == 0 && !may_be_accumulation(repeats))
		return (struct period){ inner->length, repeats };
	return (struct period){ .length = chosen->length };
}
