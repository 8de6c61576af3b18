#include "analysis/steps/step_log.h"
#include "base/quantile.h"
#include <math.h>
#include <string.h>

enum {
	MAX_STREAMS = 32,
	MAX_TICKS = 8192,
	MAX_SYMBOLS = 16384,
	MAX_SCALAR_COUNT = 64, /* elements */
	MAX_SPANS = 4096,
	SAMPLES_IN_SPAN = 4, /* at least; shorter steps are timed several at a time */
};

/* Counts whose steps are this close have found the same period. */
static const double SAME_STEP = 0.05;

/* ---- Keeping the counts ---- */

static uint64_t last_rise(const struct stream *stream)
{
	return stream->ticks.len ? stream->ticks.items[stream->ticks.len - 1].time_ns : 0;
}

static struct stream *find_stream(const struct step_log *log, uint64_t comm, unsigned source)
{
	vec_for_each (stream, &log->streams) {
		if (stream->comm == comm && stream->source == source)
			return stream;
	}
	return NULL;
}

static void empty_stream(struct stream *stream)
{
	vec_free(&stream->ticks);
	vec_free(&stream->symbols);
}

/* With no room, one that has never risen or has long stood still gives way. NULL if none does. */
static struct stream *add_stream(struct step_log *log, uint64_t comm, unsigned source, uint64_t now)
{
	struct stream *stream = log->streams.len < MAX_STREAMS ? vec_push(&log->streams) : NULL;

	for (size_t i = 0; !stream && i < log->streams.len; i++) {
		struct stream *each = &log->streams.items[i];

		if (now > last_rise(each) + (each->ticks.len > 2 ? 60 : 1) * NS_PER_SEC &&
		    (!log->period.length || i != log->chosen))
			stream = each;
	}
	if (stream) {
		struct stream former = *stream;

		*stream = (struct stream){ .comm = comm, .source = source };
		empty_stream(&former);
	}
	return stream;
}

/* Merges ticks in pairs where the count kept rising, which keeps every rest. */
static void thin(struct stream *stream)
{
	struct tick *ticks = stream->ticks.items;
	double most_still_ns = STILL_PERIODS * stream_sample_period(stream, 0.75);
	size_t kept = 1;

	for (size_t i = 1; i < stream->ticks.len; i++) {
		struct tick tick = ticks[i];
		uint64_t rising_us =
			i + 1 < stream->ticks.len
				? tick.rising_us + (ticks[i + 1].time_ns - tick.time_ns) / NS_PER_US
				: UINT64_MAX;

		if (rising_us <= MIN(64 * (uint64_t)tick.period_us, INT32_MAX) &&
		    still_before(&ticks[i + 1]) <= most_still_ns) {
			tick = ticks[++i];
			tick.rising_us = rising_us;
		}
		ticks[kept++] = tick;
	}
	stream->ticks.len = kept;
	if (kept > MAX_TICKS / 4 * 3)
		memmove(ticks, ticks + kept / 2, (stream->ticks.len -= kept / 2) * sizeof(*ticks));
}

void step_log_count(struct step_log *log, uint64_t comm, unsigned source, uint64_t count,
		    uint64_t time_ns)
{
	struct stream *stream = find_stream(log, comm, source);

	stream = stream ?: count ? add_stream(log, comm, source, time_ns) : NULL;
	if (!stream)
		return;

	uint64_t last = stream->ticks.len ? stream->ticks.items[stream->ticks.len - 1].count : 0;
	if (count < last)
		empty_stream(stream);
	if (!stream->ticks.len || count > last) {
		uint32_t us = stream->ticks.len
				      ? MIN((time_ns - stream->sampled_ns) / NS_PER_US, INT32_MAX)
				      : 0;

		if (stream->ticks.len == MAX_TICKS)
			thin(stream);
		*vec_push(&stream->ticks) = (struct tick){ time_ns, count, us, us };
	}
	stream->sampled_ns = time_ns;
}

void step_log_call(struct step_log *log, uint64_t comm, unsigned function, uint64_t number,
		   uint64_t count, unsigned type)
{
	struct stream *stream = find_stream(log, comm, function);

	if (!stream)
		return;

	typeof(stream->symbols) *symbols = &stream->symbols;
	struct call_symbol call = { number, scramble(count << 8 | type),
				    count <= MAX_SCALAR_COUNT };
	struct call_symbol *last = symbols->len ? &symbols->items[symbols->len - 1] : NULL;

	/* The calls of one group come before any of them is counted. */
	if (last && last->number == number) {
		last->hash += call.hash;
		last->is_scalar &= call.is_scalar;
	} else if (!last || last->number < number) {
		if (last && symbols->len == MAX_SYMBOLS)
			memmove(symbols->items, symbols->items + MAX_SYMBOLS / 2,
				(symbols->len /= 2) * sizeof(call));
		*vec_push(symbols) = call;
	}
}

void step_log_free(struct step_log *log)
{
	vec_for_each (stream, &log->streams)
		empty_stream(stream);
	vec_free(&log->streams);
}

/* ---- Timing the steps ---- */

/* When the count reached the target, which lies after that of the tick before. */
static double time_of(const struct tick *tick, uint64_t target)
{
	double left = (tick->count - target + 0.5) / (tick->count - tick[-1].count);

	return tick->time_ns - left * tick->rising_us * NS_PER_US;
}

uint64_t stream_sample_period(const struct stream *stream, double share)
{
	double periods[63];
	size_t count = MIN(stream->ticks.len - 1, ARRAY_LEN(periods));

	if (!count)
		return 0;
	for (size_t i = 0; i < count; i++) {
		size_t at = 1 + i * (stream->ticks.len - 1) / count;

		periods[i] = stream->ticks.items[at].period_us;
	}
	return select_value(periods, count, share * count) * NS_PER_US;
}

static struct step_series time_steps(const struct stream *stream, uint64_t length, uint32_t stride,
				     uint64_t began_ns)
{
	struct step_series series = { .stride = stride,
				      .resolution_ns = stream_sample_period(stream, 0.5) / stride };
	const struct tick *tick = stream->ticks.items + 1,
			  *end = stream->ticks.items + stream->ticks.len;
	uint64_t first = stream->ticks.items->count + 1, last = end[-1].count,
		 rise = length * stride;
	double before = 0;

	if (last < first)
		return series;
	first += ((last - first) / rise - MIN((last - first) / rise, MAX_SPANS)) * rise;
	for (uint64_t target = first, spans = (last - first) / rise + 1; spans--; target += rise) {
		while (tick->count < target)
			tick++;

		double time = time_of(tick, target);
		if (before)
			*vec_push(&series.spans) =
				(struct step_span){ MAX(time - began_ns, 1),
						    MAX((time - before) / stride, 1) };
		before = time;
	}
	return series;
}

struct step_series step_log_series(const struct step_log *log, uint64_t began_ns)
{
	const struct stream *stream = log->period.length ? &log->streams.items[log->chosen] : NULL;

	return stream && stream->ticks.len > 1
		       ? time_steps(stream, log->period.length, log->stride, began_ns)
		       : (struct step_series){ .stride = 1 };
}

/* ---- Choosing among the periods ---- */

struct step_candidate {
	size_t stream;
	struct period period;
	uint32_t stride;
	struct step_statistics steps;
	bool is_scalar; /* all its calls are */
};

static bool is_scalar(const struct stream *stream)
{
	vec_for_each (call, &stream->symbols) {
		if (!call->is_scalar)
			return false;
	}
	return stream->symbols.len;
}

static bool has_calls(const struct step_log *log, uint64_t comm)
{
	vec_for_each (stream, &log->streams) {
		if (stream->comm == comm && stream->symbols.len)
			return true;
	}
	return false;
}

static struct period find_period(const struct step_log *log, const struct stream *stream,
				 bool *is_sure)
{
	const struct stream *completed = find_stream(log, stream->comm, STREAM_COMPLETED);
	struct period of_calls = period_of_calls(stream);

	*is_sure = of_calls.length > 1;
	/* A CPU may run ahead in bursts, so its rests count only where the GPU's cannot be seen. */
	if (of_calls.length && (of_calls.group || (completed && completed->ticks.len > MIN_STEPS)))
		return of_calls;

	struct period of_rests =
		period_of_rests(stream, MAX(of_calls.length, 1), has_calls(log, stream->comm));
	*is_sure |= of_rests.length;
	return of_rests.length ? of_rests : of_calls;
}

static struct step_statistics measure(const struct stream *stream, uint64_t length, uint32_t stride)
{
	struct step_series series = time_steps(stream, length, stride, 0);
	struct step_statistics steps = step_statistics_of(&series);

	steps.count = series.spans.len < MIN_STEPS ? 0 : steps.count;
	vec_free(&series.spans);
	return steps;
}

static bool find_candidate(const struct step_log *log, const struct stream *stream,
			   struct step_candidate *found)
{
	bool is_sure;
	struct period period = stream->ticks.len > MIN_STEPS ? find_period(log, stream, &is_sure)
							     : (struct period){ 0 };

	if (!period.length)
		return false;

	struct step_statistics steps = measure(stream, period.length, 1);
	uint32_t stride = ceil((double)SAMPLES_IN_SPAN * stream_sample_period(stream, 0.5) /
			       MAX(steps.mean_ns, 1));
	/* A CPU that launches many steps at once, and then waits, takes its time over all of them.
	 */
	if (period.group && steps.median_ns < steps.mean_ns / 4 * 3)
		stride = roundup(MAX(stride, 1), period.group);
	if (stride > 1)
		steps = measure(stream, period.length, stride);
	*found = (struct step_candidate){ stream - log->streams.items, period, MAX(stride, 1),
					  steps, is_scalar(stream) };
	/* That all calls are equal says nothing of a period, unless they also come evenly. */
	return steps.count && (is_sure || steps.high_ns - steps.low_ns <= steps.median_ns / 2);
}

static uint64_t longest_step(const struct step_candidate *candidates, size_t count)
{
	uint64_t of_tensors = 0, longest = 0;

	for (size_t i = 0; i < count; i++)
		of_tensors =
			MAX(of_tensors, candidates[i].is_scalar ? 0 : candidates[i].steps.mean_ns);
	for (size_t i = 0; i < count; i++) {
		uint64_t step_ns = candidates[i].steps.mean_ns;

		if (step_ns <= of_tensors || !of_tensors ||
		    may_be_accumulation(MAX(llround((double)step_ns / of_tensors), 1)))
			longest = MAX(longest, step_ns);
	}
	return longest;
}

/* The network's operations carry no arguments, so they are scalars if all calls there are. */
static void spread_scalars(const struct step_log *log, struct step_candidate *candidates,
			   size_t count)
{
	for (struct step_candidate *each = candidates; each < candidates + count; each++) {
		const struct stream *own = &log->streams.items[each->stream];
		bool all = true;

		vec_for_each (stream, &log->streams) {
			all &= stream->comm != own->comm || !stream->symbols.len ||
			       is_scalar(stream);
		}
		each->is_scalar |=
			own->source == STREAM_COMPLETED && has_calls(log, own->comm) && all;
	}
}

/* Those operations also repeat with every second log, or third, which is no count of batches. */
static size_t drop_logs(const struct step_log *log, struct step_candidate *candidates, size_t count)
{
	for (size_t i = count; i--;) {
		const struct stream *own = &log->streams.items[candidates[i].stream];
		bool is_log = false;

		for (const struct step_candidate *each = candidates; each < candidates + count;
		     each++)
			is_log |= log->streams.items[each->stream].comm == own->comm &&
				  each->period.group &&
				  candidates[i].steps.mean_ns >=
					  (2 * each->period.group - 1) * each->steps.mean_ns;
		if (is_log && own->source == STREAM_COMPLETED)
			candidates[i] = candidates[--count];
	}
	return count;
}

/* The GPU's own progress is the better clock, unless it is the less steady. */
static double unsteadiness(const struct step_log *log, const struct step_candidate *candidate)
{
	const struct step_statistics *steps = &candidate->steps;

	return (steps->high_ns - steps->low_ns + SAME_STEP * steps->median_ns) *
	       (log->streams.items[candidate->stream].source == STREAM_COMPLETED ? 1 : 1.5);
}

void step_log_search(struct step_log *log, uint64_t now)
{
	struct step_candidate candidates[MAX_STREAMS], *best = NULL;
	size_t count = 0;

	log->searched_ns = now;
	vec_for_each (stream, &log->streams)
		count += find_candidate(log, stream, &candidates[count]);
	spread_scalars(log, candidates, count);
	count = drop_logs(log, candidates, count);

	double step_ns = longest_step(candidates, count);
	for (struct step_candidate *each = candidates; each < candidates + count; each++) {
		if (fabs(each->steps.mean_ns - step_ns) <= SAME_STEP * step_ns &&
		    (!best || unsteadiness(log, each) < unsteadiness(log, best)))
			best = each;
	}
	log->period = best ? best->period : (struct period){ 0 };
	log->chosen = best ? best->stream : 0;
	log->stride = best ? best->stride : 1;
}
