#include "analysis/slow_log.h"
#include <string.h>

static void keep(slow_collective_list *kept, const struct slow_collective *slow)
{
	while (kept->len && kept->items[kept->len - 1].index >= slow->index)
		kept->len--;
	if (kept->len == MAX_SLOW_COLLECTIVES)
		memmove(kept->items, kept->items + 1, --kept->len * sizeof(*slow));
	*vec_push(kept) = *slow;
}

void slow_log_turn(struct slow_log *log, struct slow_history *history, uint64_t number)
{
	if (number == log->current.index) {
		log->is_numbered = true;
		return;
	}
	/* One that went back was read between the posting of operations and their uptake. */
	if (number > log->current.index && log->is_numbered && log->samples > 1 && !log->has_gap)
		keep(&history->collectives, &log->current);
	*log = (struct slow_log){ .current = { .index = number, .began_ns = history->sampled_ns },
				  .is_numbered = true };
}

static void add_time(uint32_t *time_us, uint64_t more_us)
{
	*time_us = MIN(*time_us + more_us, INT32_MAX);
}

void slow_log_add(struct slow_log *log, enum arrival arrival, uint64_t time_ns, uint64_t weight_ns)
{
	struct slow_collective *current = &log->current;
	uint32_t *const times[] = {
		[ARRIVAL_UNTOLD] = &current->untold_us,
		[ARRIVAL_ABSENT] = &current->outside_us,
		[ARRIVAL_SUSPECT] = &current->suspect_us,
		[ARRIVAL_INSIDE] = &current->inside_us,
		[ARRIVAL_ELSEWHERE] = &current->elsewhere_us,
	};

	/*
	 * A GPU that is absent now has been so all along, which settles the doubts before. One
	 * sample is not enough for that: it may have caught a chunk on its way.
	 */
	if (arrival == log->last && !current->inside_us) {
		if (arrival == ARRIVAL_SUSPECT)
			add_time(&current->suspect_us, current->untold_us);
		if (arrival == ARRIVAL_ABSENT)
			current->suspect_us = 0;
		if (arrival == ARRIVAL_SUSPECT || arrival == ARRIVAL_ABSENT)
			current->untold_us = 0;
	}
	if (arrival == ARRIVAL_INSIDE) {
		log->entered_ns = current->inside_us ? log->entered_ns : time_ns;
		current->proven_us = MIN((time_ns - log->entered_ns) / NS_PER_US, INT32_MAX);
	}
	add_time(times[arrival], weight_ns / NS_PER_US);
	log->samples++;
	log->last = arrival;
}
