/*
 * The period of a sequence of calls. The probes may have seen only parts of it, but each call has
 * NCCL's own number. So a period is right if all calls whose numbers agree modulo it are equal.
 */
#include "analysis/steps/streams.h"

enum {
	MAX_PERIOD = 4096,
	MIN_AGREEING = 2, /* calls that repeat an earlier one, in a sequence without gaps */
	MIN_AGREEING_WITH_GAPS = 16,
	MAX_WORK = 1 << 20, /* comparisons, since the tracer's lock is held */
	MAX_LOG_INTERVAL = 1000,
};

struct call_sequence {
	const struct call_symbol *calls;
	size_t count;
	int64_t work; /* that is left */
};

static uint64_t span_of(const struct call_sequence *sequence)
{
	return sequence->calls[sequence->count - 1].number - sequence->calls->number + 1;
}

/* `seen` has a place for each residue. It holds no period as large as this one. */
static bool folds(struct call_sequence *sequence, uint32_t period, uint64_t *seen)
{
	size_t agreeing = 0;

	for (size_t i = 0; i < sequence->count && sequence->work-- > 0; i++) {
		uint64_t *slot = &seen[sequence->calls[i].number % period];
		uint64_t own = (uint64_t)period << 32 | sequence->calls[i].hash;

		if (*slot >> 32 == period && *slot != own)
			return false;
		agreeing += *slot == own;
		*slot = own;
	}
	return sequence->work > 0 &&
	       agreeing >= (span_of(sequence) == sequence->count
				    ? MIN_AGREEING
				    : MAX(MIN_AGREEING_WITH_GAPS, sequence->count / 4));
}

static uint32_t exact_period(struct call_sequence *sequence)
{
	uint64_t most = MIN(span_of(sequence) / MIN_STEPS, MAX_PERIOD);
	uint64_t *seen = xcalloc(most + 1, sizeof(*seen));
	uint32_t period = 1;

	while (period <= most && !folds(sequence, period, seen))
		period++;
	free(seen);
	return period <= most ? period : 0;
}

/*
 * Whether it repeats with this period but for a scalar now and then, which shifts what follows.
 * Those come once in `group` periods at most.
 */
static bool repeats_but_for_scalars(struct call_sequence *sequence, uint64_t period, unsigned group)
{
	const struct call_symbol *calls = sequence->calls;
	size_t pairs = 0, differing = 0, scalars = 0; /* the last: from `earlier` to the call */

	for (size_t earlier = 0, i = 0; i < sequence->count && sequence->work-- > 0; i++) {
		scalars += calls[i].is_scalar;
		for (; calls[earlier].number + period < calls[i].number; earlier++)
			scalars -= calls[earlier].is_scalar;
		if (calls[earlier].number + period != calls[i].number || i - earlier != period)
			continue;
		pairs++;
		if (calls[earlier].hash != calls[i].hash &&
		    (!scalars || ++differing * group > 3 * sequence->count))
			return false;
	}
	return sequence->work > 0 && pairs >= MAX(MIN_AGREEING, 2 * period) && differing &&
	       differing * group <= 3 * pairs;
}

/* The step within a period of this length that ends in a call for the log; or that period. */
static struct period look_inside(struct call_sequence *sequence, uint64_t length)
{
	for (unsigned group = MIN(length - 1, MAX_LOG_INTERVAL); group > 1; group--) {
		if (!may_be_accumulation(group) && length % group &&
		    length % group <= MAX_LOG_CALLS &&
		    repeats_but_for_scalars(sequence, length / group, group))
			return (struct period){ length / group, group };
	}
	return (struct period){ .length = length };
}

struct period period_of_calls(const struct stream *stream)
{
	enum { RARE = 10 }; /* one step in so many has a call more, in no order that was seen */
	struct call_sequence all = { stream->symbols.items, stream->symbols.len, MAX_WORK };

	if (!all.count)
		return (struct period){ 0 };

	/* A job's first steps make calls of their own. */
	struct call_sequence later = { all.calls + all.count / 2, all.count - all.count / 2,
				       MAX_WORK };
	uint64_t length = exact_period(&all);
	if (length) {
		all.work = MAX_WORK;
		return look_inside(&all, length);
	}
	length = exact_period(&later);
	all.work = MAX_WORK;
	for (uint64_t period = 1;
	     !length && all.work > 0 && period <= MIN(all.count / MIN_STEPS, MAX_PERIOD); period++)
		length = repeats_but_for_scalars(&all, period, RARE) ? period : 0;
	return (struct period){ .length = length };
}
