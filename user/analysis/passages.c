#include "analysis/passages.h"
#include <string.h>

enum { PLACE_BITS = 7, LEAST_DIGIT_BITS = 8, READ_AHEAD = 16 };
_Static_assert(MAX_SLOW_COLLECTIVES <= 1 << PLACE_BITS, "a place must fit");

static ALWAYS_INLINE struct slow_collective slow_of(const struct passage_order *order, uint32_t ref)
{
	return slow_at(&order->of_rank[ref >> PLACE_BITS], ref % (1 << PLACE_BITS));
}

/* Each rank's list lies somewhere else, so the CPU cannot foresee these reads. */
static ALWAYS_INLINE void prefetch(const struct passage_order *order, uint32_t ref)
{
	const struct slow_collectives *all = &order->of_rank[ref >> PLACE_BITS];

	__builtin_prefetch(all->narrow + ref % (1 << PLACE_BITS) * all->columns);
}

/* The indexes that one digit is taken from. */
struct index_range {
	uint64_t least, most;
	int shift, bits;
};

static size_t digit_of(const struct index_range *range, uint64_t index)
{
	return ((index - range->least) >> range->shift) & ((UINT64_C(1) << range->bits) - 1);
}

/*
 * One pass of a radix sort over the passages in the order of their ranks: with `sorted` it places
 * them, and without it counts them.
 */
static void deal_by_rank(const struct passage_order *order, size_t ranks,
			 const struct index_range *range, size_t *starts, uint32_t *sorted)
{
	for (size_t rank = 0; rank < ranks; rank++) {
		const struct slow_collectives all = order->of_rank[rank];
		uint64_t before = 0;

		for (uint32_t place = 0; place < MIN(all.len, MAX_SLOW_COLLECTIVES); place++) {
			uint64_t index = slow_at(&all, place).index;

			if (place && index <= before)
				continue;
			before = index;

			size_t at = starts[digit_of(range, index)]++;
			if (sorted)
				sorted[at] = rank << PLACE_BITS | place;
		}
	}
}

/* Turns counts into starts, and gives their sum. */
static size_t add_up_counts(size_t *starts, size_t count)
{
	size_t sum = 0;

	for (size_t *start = starts; start < starts + count; start++) {
		sum += *start;
		*start = sum - *start;
	}
	return sum;
}

/* A digit is as wide as the range, so that one pass does it, unless few passages lie far apart. */
static int digit_bits(const struct index_range *range, size_t passages)
{
	int bits = LEAST_DIGIT_BITS;

	while ((range->most - range->least) >> bits && (UINT64_C(1) << bits) < 4 * passages)
		bits++;
	return bits;
}

struct passage_order passages_order(const struct rank_timing *const *ranks, size_t count)
{
	struct passage_order order = {
		.of_rank = xreallocarray(NULL, count, sizeof(*order.of_rank)),
		.gathered = xreallocarray(NULL, count, sizeof(*order.gathered)),
	};
	struct index_range range = { .least = UINT64_MAX };
	size_t passages = 0;

	for (size_t rank = 0; rank < count; rank++) {
		const struct slow_collectives all = order.of_rank[rank] = ranks[rank]->slow;

		passages += all.len;
		range.least = all.len ? MIN(range.least, slow_at(&all, 0).index) : range.least;
		range.most =
			all.len ? MAX(range.most, slow_at(&all, all.len - 1).index) : range.most;
	}
	order.least_index = range.least;
	range.bits = digit_bits(&range, passages);

	size_t digits = (size_t)1 << range.bits, *starts = xcalloc(digits, sizeof(*starts));
	deal_by_rank(&order, count, &range, starts, NULL);
	order.len = add_up_counts(starts, digits);
	order.refs = xreallocarray(NULL, order.len, sizeof(*order.refs));
	deal_by_rank(&order, count, &range, starts, order.refs);
	while (order.len && (range.shift += range.bits) < 64 &&
	       (range.most - range.least) >> range.shift) {
		uint32_t *sorted = xreallocarray(NULL, order.len, sizeof(*sorted));

		memset(starts, 0, digits * sizeof(*starts));
		for (size_t i = 0; i < order.len; i++)
			starts[digit_of(&range, slow_of(&order, order.refs[i]).index)]++;
		add_up_counts(starts, digits);
		for (size_t i = 0; i < order.len; i++)
			sorted[starts[digit_of(&range, slow_of(&order, order.refs[i]).index)]++] =
				order.refs[i];
		free(order.refs);
		order.refs = sorted;
	}
	free(starts);
	return order;
}

struct passed_collective passages_gather(const struct passage_order *order, size_t first,
					 size_t most)
{
	struct passed_collective one = { slow_of(order, order->refs[first]).index, .first = first };

	for (; one.count < most && first + one.count < order->len; one.count++) {
		uint32_t ref = order->refs[first + one.count];
		struct slow_collective slow = slow_of(order, ref);

		if (slow.index != one.index)
			break;
		if (first + one.count + READ_AHEAD < order->len)
			prefetch(order, order->refs[first + one.count + READ_AHEAD]);
		one.longest_us = MAX(one.longest_us, slow.inside_us);
		order->gathered[one.count] = (struct passage){ ref >> PLACE_BITS,
							       slow.outside_us,
							       slow.inside_us,
							       slow.untold_us,
							       slow.suspect_us,
							       slow.elsewhere_us,
							       slow.proven_us >= MIN_PROVEN_US };
	}
	return one;
}

void passages_free(struct passage_order *order)
{
	free(order->of_rank);
	free(order->refs);
	free(order->gathered);
}
