#include "model/timing.h"
#include "base/sort_keys.h"

struct rank_timing timing_without_stall(const struct rank_timing *timing)
{
	struct rank_timing rest = *timing;

	if (!timing_has_stall(timing))
		return rest;

	uint64_t inside_ns = MIN(MIN(timing->stall_inside_ns, timing->stall_ns), timing->inside_ns);
	rest.sampled_ns = MAX(timing->sampled_ns - timing->stall_ns, 1);
	rest.samples = MAX((double)timing->samples * rest.sampled_ns / timing->sampled_ns, 1);
	rest.inside_ns -= inside_ns;
	/* Doubts that the stall may have added are taken out of what would blame the rank. */
	rest.suspect_ns -= MIN(rest.suspect_ns, timing->stall_ns - inside_ns);
	rest.untold_ns -= MIN(rest.untold_ns, timing->stall_ns - inside_ns);
	if (timing->called_late_ns >= timing->stall_ns / 10 * 9 && timing->late_calls) {
		rest.called_late_ns -= MIN(timing->called_late_ns, timing->stall_ns);
		rest.late_calls--;
	}
	return rest;
}

static uint32_t microseconds(uint64_t milliseconds)
{
	return MIN(milliseconds, INT32_MAX / 1000) * 1000;
}

static struct slow_collective *widen(const uint64_t *sure, const uint64_t *doubts, size_t count)
{
	struct slow_collective *wide = xcalloc(count, sizeof(*wide));
	uint64_t index = 0;

	for (struct slow_collective *each = wide; each < wide + count; each++) {
		each->index = index += *sure++;
		each->outside_us = microseconds(*sure++);
		each->inside_us = microseconds(*sure++);
		each->proven_us = microseconds(*sure++);
		if (!doubts)
			continue;
		each->untold_us = microseconds(*doubts++);
		each->suspect_us = microseconds(*doubts++);
		each->elsewhere_us = microseconds(*doubts++);
	}
	return wide;
}

struct slow_collectives slow_from_stored(const uint64_t *sure, const uint64_t *doubts, size_t count)
{
	enum { DOUBTS = SLOW_COLUMNS - SLOW_SURE_COLUMNS };
	uint8_t columns = doubts ? SLOW_COLUMNS : SLOW_SURE_COLUMNS;
	uint64_t all_bits = 0, index = 0;

	if (!count)
		return (struct slow_collectives){ 0 };

	uint16_t *narrow = xreallocarray(NULL, count * columns, sizeof(*narrow)), *next = narrow;
	for (size_t i = 0; i < count; i++) {
		const uint64_t *row = sure + i * SLOW_SURE_COLUMNS;

		index += i ? row[SLOW_INDEX] : 0;
		all_bits |= index | row[SLOW_OUTSIDE] | row[SLOW_INSIDE] | row[SLOW_PROVEN];
		*next++ = index;
		*next++ = row[SLOW_OUTSIDE];
		*next++ = row[SLOW_INSIDE];
		*next++ = row[SLOW_PROVEN];
		for (size_t doubt = 0; doubts && doubt < DOUBTS; doubt++) {
			all_bits |= doubts[i * DOUBTS + doubt];
			*next++ = doubts[i * DOUBTS + doubt];
		}
	}
	if (all_bits <= UINT16_MAX)
		return (struct slow_collectives){ { .narrow = narrow }, *sure, count, columns };
	free(narrow);
	return (struct slow_collectives){ { widen(sure, doubts, count) }, .len = count };
}

void timings_sort(timing_refs *timings)
{
	sort_key *keys = xreallocarray(NULL, timings->len, sizeof(*keys));
	const struct rank_timing **sorted = xreallocarray(NULL, timings->len, sizeof(*sorted));

	for (size_t i = 0; i < timings->len; i++) {
		const struct rank_id *who = &timings->items[i]->who;

		keys[i] = key_append(key_append(who->comm, (uint32_t)who->rank, 32), i, 32);
	}
	sort_keys(keys, timings->len);
	for (size_t i = 0; i < timings->len; i++)
		sorted[i] = timings->items[(uint32_t)keys[i]];
	free(timings->items);
	free(keys);
	*timings = (timing_refs){ sorted, timings->len, timings->len };
}
