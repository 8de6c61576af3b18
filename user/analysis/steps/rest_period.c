/*
 * The period of a count whose rises all look alike, as a graph's replays do. A rest is a time in
 * which it stands still. A period is right if each rest comes again that much further on, and lasts
 * as long.
 */
#include "analysis/steps/streams.h"
#include <math.h>

enum { MAX_RESTS = 2048, MAX_CANDIDATES = 64, MAX_STARTS = 8 };

/* Of the rests' time, so much may fail to come again. */
static const double MAX_MISMATCH = 0.3;
/* A longer period is better only if it leaves this much less of it. */
static const double LEAST_GAIN = 0.02;
/* On a noisy machine all periods miss about as much, and one of many passes by luck. */
static const double LEAST_LEAD = 1.5;
/* In sample periods: the shortest rest that tells anything, and by how much two may differ. */
static const double LEAST_REST = 2.7, ROUNDING = 1.4;
/* Rests that take less of the time than this are chance. */
static const double LEAST_RESTING = 0.1;

struct rest {
	uint64_t count; /* at which it stood */
	double ns;
};

typedef VEC(struct rest) rest_list;

struct rest_search {
	rest_list rests;
	double period_ns; /* of the samples, when they come rather late */
	double usual_ns;  /* of a long rest */
};

struct candidate_period {
	uint64_t length;
	double mismatch; /* the share of the rests' time that does not come again */
	size_t misses;	 /* the rests that do not */
};

/* The latest, oldest first. */
static rest_list list_rests(const struct stream *stream, double least_ns)
{
	const struct tick *ticks = stream->ticks.items;
	rest_list rests = { 0 };

	for (size_t i = stream->ticks.len; i-- > 2 && rests.len < MAX_RESTS;) {
		double still_ns = still_before(&ticks[i]);
		/* It began and ended somewhere between two samples. */
		double unseen_ns =
			((double)ticks[i].period_us + ticks[i - 1].period_us) / 2 * NS_PER_US;

		if (still_ns > least_ns)
			*vec_push(&rests) =
				(struct rest){ ticks[i - 1].count, still_ns + unseen_ns };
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
static double usual_long_rest(const rest_list *rests)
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

	double usual = at < sorted.len ? sorted.items[at].ns : 0;
	vec_free(&sorted);
	return usual;
}

static struct candidate_period try_period(const struct rest_search *search, uint64_t length)
{
	const struct rest *later = search->rests.items, *last = later + search->rests.len - 1;
	struct candidate_period tried = { .length = length };
	double all = 0, missed = 0, most_ns = 4 * search->usual_ns; /* so that no pause decides */

	for (const struct rest *rest = search->rests.items; rest->count + length <= last->count;
	     rest++) {
		while (later->count < rest->count + length)
			later++;

		double own = MIN(rest->ns, most_ns);
		double again = later->count == rest->count + length ? MIN(later->ns, most_ns)
								    : 2 * search->period_ns;
		double difference = fabs(own - again) - ROUNDING * search->period_ns;

		all += own;
		missed += MAX(0, difference);
		tried.misses += difference > 0.03 * own;
	}
	tried.mismatch = all ? missed / all : INFINITY;
	return tried;
}

static int compare_distances(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

/*
 * The shortest distances from a usual rest to those like it that follow. Noise can hide any one of
 * those, so they are taken from several starts.
 */
static size_t list_candidates(const struct rest_search *search, uint64_t unit, uint64_t span,
			      struct candidate_period *candidates)
{
	const rest_list *rests = &search->rests;
	uint64_t starts[MAX_STARTS];
	VEC(uint64_t) distances = { 0 };
	size_t usual = 0, count = 0;

	/* A job's first steps are irregular. */
	for (size_t i = rests->len / 4;
	     i < rests->len && distances.len < (size_t)MAX_STARTS * MAX_CANDIDATES; i++) {
		const struct rest *rest = &rests->items[i];

		if (rest->ns < search->usual_ns / 2)
			continue;
		for (size_t start = 0; start < MIN(usual, MAX_STARTS); start++) {
			uint64_t length = rest->count - starts[start];

			if (length % unit == 0 && length * MIN_STEPS <= span)
				*vec_push(&distances) = length;
		}
		if (usual < MAX_STARTS)
			starts[usual++] = rest->count;
	}
	vec_sort(&distances, compare_distances);
	vec_for_each (length, &distances) {
		if (*length && count < MAX_CANDIDATES &&
		    (!count || *length > candidates[count - 1].length))
			candidates[count++] = try_period(search, *length);
	}
	vec_free(&distances);
	return count;
}

static bool has_telling_rests(struct rest_search *search, const struct stream *stream)
{
	const struct tick *first = stream->ticks.items, *last = first + stream->ticks.len - 1;
	double resting_ns = 0;

	if (search->rests.len < MIN_STEPS)
		return false;
	search->usual_ns = usual_long_rest(&search->rests);
	vec_for_each (rest, &search->rests)
		resting_ns += rest->ns >= search->usual_ns / 2 ? rest->ns : 0;
	return search->usual_ns >= LEAST_REST * search->period_ns &&
	       (search->rests.len == MAX_RESTS ||
		resting_ns >= LEAST_RESTING * (last->time_ns - first->time_ns));
}

/*
 * Equal rests are seen as longer or shorter in the rhythm in which steps and samples beat. If only
 * the longer ones are listed, that rhythm would pass for a period.
 */
static bool lists_only_longer(const struct rest_search *search, const struct stream *stream,
			      double least_ns)
{
	double rounding_ns = ROUNDING * search->period_ns;

	if (search->usual_ns - search->period_ns > least_ns + rounding_ns)
		return false;

	rest_list more = list_rests(stream, MAX(least_ns - rounding_ns, search->period_ns / 2));
	bool has_more = 4 * more.len > 5 * search->rests.len;
	vec_free(&more);
	return has_more;
}

/* A longer period must mend a miss in nearly each of its rounds. Chance mends one or two. */
static bool is_better(const struct candidate_period *longer, const struct candidate_period *shorter,
		      const rest_list *rests)
{
	uint64_t rounds =
		(rests->items[rests->len - 1].count - rests->items->count) / longer->length;

	return 2 * longer->mismatch + LEAST_GAIN < shorter->mismatch &&
	       2 * longer->misses < shorter->misses &&
	       shorter->misses - longer->misses >= MAX(2 * MIN_STEPS, rounds);
}

/* By the rests in which the count was seen to stand for over `least_ns`. */
static struct period search_rests(const struct stream *stream, uint64_t unit, double least_ns)
{
	struct candidate_period candidates[MAX_CANDIDATES], *inner = NULL, *chosen = NULL;
	struct rest_search search = { .period_ns = MAX(stream_sample_period(stream, 0.75), 1) };
	uint64_t span =
		stream->ticks.items[stream->ticks.len - 1].count - stream->ticks.items->count;

	double least = INFINITY; /* the mismatch of any shorter period */

	least_ns = MAX(least_ns, STILL_PERIODS * search.period_ns);
	search.rests = list_rests(stream, least_ns);

	size_t count =
		has_telling_rests(&search, stream) && !lists_only_longer(&search, stream, least_ns)
			? list_candidates(&search, unit, span, candidates)
			: 0;
	for (struct candidate_period *each = candidates; each < candidates + count; each++) {
		if (chosen ? is_better(each, chosen, &search.rests)
			   : each->mismatch <= MIN(MAX_MISMATCH, least / LEAST_LEAD))
			chosen = each;
		least = MIN(least, each->mismatch);
		inner = inner ?: chosen;
	}
	vec_free(&search.rests);
	if (!chosen)
		return (struct period){ 0 };

	/* The longer one may have a call or two for the log besides. */
	uint64_t repeats = chosen->length / inner->length;
	if (chosen->length % inner->length <= MAX_LOG_CALLS && !may_be_accumulation(repeats))
		return (struct period){ inner->length, repeats };
	return (struct period){ .length = chosen->length };
}

/* Half of the longest rest that comes in each of the fewest steps, and that is no pause. */
static double outer_rest(const struct stream *stream)
{
	double longest[MIN_STEPS + 1] = { 0 };

	for (size_t i = 2; i < stream->ticks.len; i++) {
		double ns = still_before(&stream->ticks.items[i]);

		for (size_t place = 0; place < ARRAY_LEN(longest); place++) {
			double shorter = MIN(ns, longest[place]);

			longest[place] = MAX(ns, longest[place]);
			ns = shorter;
		}
	}
	return longest[MIN_STEPS] / 2;
}

struct period period_of_rests(const struct stream *stream, uint64_t unit, bool has_calls)
{
	struct period inner = search_rests(stream, unit, 0);

	if (has_calls || inner.group)
		return inner;

	/* A graph may hold hundreds of even layers, which only the rest between replays divides. */
	struct period outer = search_rests(stream, unit, outer_rest(stream));
	return outer.length > MAX_CANDIDATES * inner.length &&
			       (!inner.length || outer.length / inner.length % 5)
		       ? outer
		       : inner;
}
