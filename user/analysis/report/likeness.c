/*
 * Whether two runs are of the same job. Hosts, pids and the hashes of communicators change at each
 * start, so groups are matched by their names and sizes.
 */
#include "analysis/report/comparison.h"
#include "model/nccl.h"
#include "model/nccl_rows.h"

static bool is_same_job(const struct traced_job *a, const struct traced_job *b)
{
	return *job_name(a->job) && !strcmp(job_name(a->job), job_name(b->job));
}

static char *choose_job(struct compared_run *run, const char *which)
{
	const struct performance *performance = &run->report->performance;

	if (!performance->jobs.len)
		return xasprintf("%s has no NCCL communicator", which);
	run->job = performance->jobs.items[0];
	vec_for_each (other, &performance->jobs) {
		if (*other != run->job && (*other)->series && 2 * (*other)->gpus > run->job->gpus &&
		    !is_same_job(*other, run->job))
			return xasprintf(
				"%s holds several jobs or starts; give the files of one, or choose with --job and --baseline-job",
				which);
	}
	if (!run->job->series)
		return xasprintf(
			"%s has no step: its calls did not repeat 3 times, or release 0.1.0 traced it; trace for longer",
			which);
	return NULL;
}

/* ---- Groups ---- */

enum { MAX_CLASSES = 256 }; /* of a job, that are paired; the largest */

enum match { BY_NAME_AND_NODES, BY_NAME, BY_NODES, BY_SIZE, MATCH_COUNT };

static bool matches(const struct comm_class *before, const struct comm_class *after,
		    enum match match)
{
	const struct rank_timing *a = before->first, *b = after->first;
	bool both_named = a->who.group && b->who.group;

	if (match <= BY_NAME ? !both_named || strcmp(a->who.group, b->who.group) != 0 : both_named)
		return false;
	return a->comm_size == b->comm_size &&
	       (match == BY_NAME || match == BY_SIZE || a->comm_nodes == b->comm_nodes);
}

static void pair_classes(const struct compared_run *before, const struct compared_run *after,
			 class_pair_list *pairs)
{
	VEC(const struct comm_class *) left = { 0 };

	vec_for_each (class, &before->report->performance.classes) {
		if ((*class)->job == before->job && pairs->len < MAX_CLASSES)
			vec_push(pairs)->before = *class;
	}
	vec_for_each (class, &after->report->performance.classes) {
		if ((*class)->job == after->job && left.len < MAX_CLASSES)
			*vec_push(&left) = *class;
	}
	for (enum match match = 0; match < MATCH_COUNT; match++) {
		vec_for_each (pair, pairs) {
			for (size_t i = 0; !pair->after && i < left.len; i++) {
				if (left.items[i] && matches(pair->before, left.items[i], match)) {
					pair->after = left.items[i];
					left.items[i] = NULL;
				}
			}
		}
	}
	vec_for_each (class, &left) {
		if (*class)
			vec_push(pairs)->after = *class;
	}
	vec_free(&left);
}

/* A graph's replays have no payload that can be seen. */
static double weight_of(const struct comm_class *class)
{
	return class ? class->payload + class->calls : 0;
}

static char *compare_layouts(const class_pair_list *pairs)
{
	double all[2] = { 0 }, lone[2] = { 0 };
	const struct comm_class *largest[2] = { NULL };

	vec_for_each (pair, pairs) {
		const struct comm_class *classes[] = { pair->before, pair->after };

		for (int run = 0; run < 2; run++) {
			all[run] += weight_of(classes[run]);
			if (classes[!run])
				continue;
			lone[run] += weight_of(classes[run]);
			largest[run] = weight_of(classes[run]) > weight_of(largest[run])
					       ? classes[run]
					       : largest[run];
		}
	}
	if (!largest[0] || !largest[1] || (2 * lone[0] <= all[0] && 2 * lone[1] <= all[1]))
		return NULL;
	return xasprintf(
		"they divide their ranks differently: the baseline has groups of %d ranks (%s), and this run of %d (%s)",
		largest[0]->first->comm_size, comm_class_phrase(largest[0]).text,
		largest[1]->first->comm_size, comm_class_phrase(largest[1]).text);
}

/* ---- Calls ---- */

/* As bits. */
static uint64_t calls_made(const struct report *report)
{
	uint64_t made = 0;

	vec_for_each (row, &report->reading.rows) {
		if (row->type == &call_rows && row->seen[TOTAL_COUNT] &&
		    row->tags[CALL_OP] < COLLECTIVE_COUNT)
			made |= UINT64_C(1) << row->tags[CALL_OP];
	}
	return made;
}

char *match_runs(struct compared_run *before, struct compared_run *after, class_pair_list *pairs)
{
	char *reason = choose_job(before, "the baseline") ?: choose_job(after, "this run");
	uint64_t made[] = { calls_made(before->report), calls_made(after->report) };

	if (reason)
		return reason;
	if (before->job->size != after->job->size)
		return xasprintf(
			"the baseline has %d ranks and this run %d, so their steps do different work",
			before->job->size, after->job->size);
	if (made[0] && made[1] && !(made[0] & made[1]))
		return xasprintf(
			"they run different programs: the baseline calls %s and this run %s, and they have no call in common",
			collective_name(__builtin_ctzll(made[0])),
			collective_name(__builtin_ctzll(made[1])));
	pair_classes(before, after, pairs);
	return compare_layouts(pairs);
}
