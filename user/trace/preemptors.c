/*
 * Names who takes a starved proxy's CPU. That needs a program on every context switch of the node,
 * so it is attached only once starvation shows, and then only for moments.
 */
#include "analysis/findings.h"
#include "base/text.h"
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

	if (totals[TOTAL_ACCOUNTED] - judged[TOTAL_ACCOUNTED] < JUDGE_NS)
		return false;
	for (int total = 0; total < TOTALS; total++) {
		lately[total] = totals[total] - judged[total];
		judged[total] = totals[total];
	}
	return is_starved(lately);
}

struct preemption {
	struct preemptor_key key;
	uint64_t ns;
};

static void name_preemptor(struct thread *thread, const struct preemption *preemptions,
			   size_t count)
{
	const struct preemption *worst = NULL;
	uint64_t all = 0;

	for (const struct preemption *each = preemptions; each < preemptions + count; each++) {
		if (each->key.victim_tid != (uint32_t)thread->tid)
			continue;
		all += each->ns;
		if (!worst || each->ns > worst->ns)
			worst = each;
	}
	if (!worst || !all)
		return;
	struct preemptor *preemptor = &thread->account->row.preemptor;
	preemptor->pid = worst->key.pid;
	preemptor->share = (double)worst->ns / all;
	text_clean_into(preemptor->name, sizeof(preemptor->name), worst->key.name);
}

static void collect(struct tracer *tracer, bool clear)
{
	int map = bpf_map__fd(tracer->kernel.bpf->maps.preemptors);
	struct preemption *preemptions = xcalloc(MAX_PREEMPTORS, sizeof(*preemptions));
	size_t count = 0;

	while (count < MAX_PREEMPTORS &&
	       !bpf_map_get_next_key(map, count ? &preemptions[count - 1].key : NULL,
				     &preemptions[count].key) &&
	       !bpf_map_lookup_elem(map, &preemptions[count].key, &preemptions[count].ns))
		count++;
	for (size_t i = 0; clear && i < count; i++)
		bpf_map_delete_elem(map, &preemptions[i].key);

	for (size_t slot = 0; slot < MAX_THREADS; slot++) {
		struct thread *thread = tracer->thread_at[slot];

		if (!thread || !thread->account)
			continue;
		name_preemptor(thread, preemptions, count);
		if (clear)
			tracer->kernel.slots[slot].watched = 0;
	}
	free(preemptions);
}

void preemptors_collect(struct tracer *tracer)
{
	if (tracer->switch_link)
		collect(tracer, false);
}

/* Marks the starved threads. Returns whether the programs can watch any. */
static bool mark_starved(struct tracer *tracer, bool may_trace)
{
	bool any = false;

	vec_for_each (process, &tracer->processes) {
		vec_for_each (each, &(*process)->threads) {
			struct thread *thread = *each;

			if (!thread->account || thread->resting || !is_starving(thread))
				continue;
			thread->sched.quota_known =
				false; /* it may have been moved, or given one */
			if (may_trace && thread->slot >= 0) {
				tracer->kernel.slots[thread->slot].watched = 1;
				any = true;
			}
		}
	}
	return any;
}

/* Attaching and detaching both wait for the kernel. */
static void set_tracing(struct tracer *tracer, bool on)
{
	struct bpf_link *old = tracer->switch_link;

	tracer->switch_link = NULL;
	tracer_unlock(tracer);
	bpf_link__destroy(old);
	struct bpf_link *link =
		on ? bpf_program__attach(tracer->kernel.bpf->progs.on_switch) : NULL;
	tracer_lock(tracer);
	tracer->switch_link = link;
}

void preemptors_step(struct tracer *tracer, uint64_t now)
{
	if (tracer->switch_link && now >= tracer->preemptors_until_ns) {
		collect(tracer, true);
		set_tracing(tracer, false);
	}

	bool may_trace = !tracer->options.unhurried &&
			 (tracer->switch_link || now >= tracer->next_preemptors_ns);
	if (mark_starved(tracer, may_trace) && !tracer->switch_link) {
		set_tracing(tracer, true);
		tracer->preemptors_until_ns = now + TRACE_NS;
		tracer->next_preemptors_ns = now + REST_NS;
	}
}
