/*
 * Names who takes a starved proxy's CPU. That needs a program on every context switch of the node,
 * so it is attached only once starvation shows, and then only for moments.
 */
#include "base/text.h"
#include "model/findings.h"
#include "trace/engine.h"
#include <bpf/bpf.h>
#include <string.h>

static const uint64_t TRACE_NS = 400 * NS_PER_MS, REST_NS = 5 * NS_PER_SEC;
/* The stretch over which a thread is judged. */
static const uint64_t JUDGE_NS = 200 * NS_PER_MS;

/* Since it was last asked. */
static bool is_starving(struct thread *thread)
{
	const uint64_t *totals = thread->account->row.seen;
	uint64_t *judged = thread->sched.judged, lately[TOTALS];

	sched_update(thread);
	if (totals[TOTAL_ACCOUNTED] - judged[TOTAL_ACCOUNTED] < JUDGE_NS)
		return false;
	for (int total = 0; total < TOTALS; total++) {
		lately[total] = totals[total] - judged[total];
		judged[total] = totals[total];
	}
	return is_starved(lately);
}

struct sighting {
	struct rival_key key;
	uint64_t ns;
};

static void name_rival(struct thread *thread, const struct sighting *sightings, size_t count)
{
	const struct sighting *worst = NULL;
	uint64_t all = 0;

	for (const struct sighting *each = sightings; each < sightings + count; each++) {
		if (each->key.victim_tid != (uint32_t)thread->tid)
			continue;
		all += each->ns;
		if (!worst || each->ns > worst->ns)
			worst = each;
	}
	if (!worst || !all)
		return;
	struct rival *rival = &thread->account->row.rival;
	rival->pid = worst->key.pid;
	rival->share = (double)worst->ns / all;
	text_clean_into(rival->name, sizeof(rival->name), worst->key.name);
}

static void collect(struct tracer *tracer, bool clear)
{
	int map = bpf_map__fd(tracer->kernel.bpf->maps.rivals);
	struct sighting *sightings = xcalloc(MAX_RIVALS, sizeof(*sightings));
	size_t count = 0;

	while (count < MAX_RIVALS &&
	       !bpf_map_get_next_key(map, count ? &sightings[count - 1].key : NULL,
				     &sightings[count].key) &&
	       !bpf_map_lookup_elem(map, &sightings[count].key, &sightings[count].ns))
		count++;
	for (size_t i = 0; clear && i < count; i++)
		bpf_map_delete_elem(map, &sightings[i].key);

	for (size_t slot = 0; slot < MAX_THREADS; slot++) {
		struct thread *thread = tracer->thread_at[slot];

		if (!thread || !thread->account)
			continue;
		name_rival(thread, sightings, count);
		if (clear)
			tracer->kernel.slots[slot].watched = 0;
	}
	free(sightings);
}

void rivals_collect(struct tracer *tracer)
{
	if (tracer->switch_link)
		collect(tracer, false);
}

static void detach(void *link)
{
	bpf_link__destroy(link);
}

void rivals_step(struct tracer *tracer, uint64_t now)
{
	bool wanted = false;

	if (tracer->switch_link && now >= tracer->rivals_until_ns) {
		collect(tracer, true);
		task_release(task_start(detach, NULL, tracer->switch_link)); /* it waits for RCU */
		tracer->switch_link = NULL;
	}
	bool may_trace = tracer->switch_link || now >= tracer->next_rivals_ns;
	if (tracer->options.unhurried) { /* only to find quotas */
		if (!may_trace)
			return;
		may_trace = false;
		tracer->next_rivals_ns = now + REST_NS;
	}
	vec_for_each (process, &tracer->processes) {
		vec_for_each (each, &(*process)->threads) {
			struct thread *thread = *each;

			if (!thread->account || !is_starving(thread))
				continue;
			sched_find_quota(
				thread); /* it may have been moved, or given one, meanwhile */
			if (may_trace && thread->slot >= 0) {
				tracer->kernel.slots[thread->slot].watched = 1;
				wanted = true;
			}
		}
	}
	if (wanted && !tracer->switch_link) {
		tracer->switch_link = bpf_program__attach(tracer->kernel.bpf->progs.on_switch);
		tracer->rivals_until_ns = now + TRACE_NS;
		tracer->next_rivals_ns = now + REST_NS;
	}
}
