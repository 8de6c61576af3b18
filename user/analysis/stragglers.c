/*
 * From who is late in each communicator to one finding for each cause. A late GPU is late in all
 * its communicators. It also makes its NVLink neighbours late in theirs, as they wait for it in a
 * communicator within the node, where no wait can be seen.
 */
#include "analysis/findings.h"
#include "analysis/lateness.h"
#include "base/parallel.h"
#include <string.h>

/* A GPU is late by its own fault if it is later than its neighbours by this factor. */
static const double MIN_EXCESS = 1.5;

/* The ranks of one communicator. */
struct comm_ranks {
	const struct rank_timing *const *ranks;
	size_t count;
};

struct judged_gpu {
	double loss;   /* the most that it makes any communicator lose, as a share of the time */
	bool is_told;  /* in some communicator, so a lateness would show */
	bool is_blind; /* in another that it uses, so it might not */
	bool is_named; /* by a finding */
	VEC(struct comm_ranks) groups; /* its communicators that lie within one node */
};

struct inquiry {
	struct hashmap gpus; /* those that are in a finding or a group, or might be */
	VEC(struct lateness) verdicts;
	finding_list *findings;
};

static struct judged_gpu *gpu_of(struct inquiry *inquiry, const struct rank_id *who)
{
	struct {
		int pid, gpu;
		char host[256];
	} key = { who->pid, who->gpu, "" };
	size_t length = strnlen(who->host, sizeof(key.host));

	memcpy(key.host, who->host, length);

	void **slot = hashmap_slot(&inquiry->gpus, &key, sizeof(key) - sizeof(key.host) + length);
	return *slot = *slot ?: xcalloc(1, sizeof(struct judged_gpu));
}

static void free_gpu(void *gpu)
{
	vec_free(&((struct judged_gpu *)gpu)->groups);
	free(gpu);
}

static double loss_of(const struct lateness *verdict, const struct late_tally *blame)
{
	return verdict->time_ns ? MIN(1, blame->ns / verdict->time_ns) : 0;
}

static void add_finding(struct inquiry *inquiry, struct finding finding,
			const struct lateness *verdict, const struct late_tally *blame)
{
	finding.kind = verdict->is_pause ? FINDING_PAUSE : FINDING_STRAGGLER;
	finding.comm = verdict->ranks[0]->who.comm;
	finding.straggler = (struct straggler_evidence){
		.rotating = verdict->rotating,
		.late = blame->times,
		.collectives = verdict->collectives,
		.delay_ns = blame->ns / MAX(blame->times ?: verdict->collectives, 1),
		.share = loss_of(verdict, blame),
		.longest_ns = blame->longest_ns,
		.typical_ns = blame->ns ? blame->squares / blame->ns : 0,
		.by_calls = verdict->by_calls,
	};
	word_lateness(&finding, verdict->ranks[0]->who.group);
	*vec_push(inquiry->findings) = finding;
}

/* ---- Whose fault ---- */

/* Whether a wait in this group cannot be what makes the GPU late: its other GPUs are less so. */
static bool stands_out(struct inquiry *inquiry, const struct judged_gpu *gpu,
		       const struct comm_ranks *group)
{
	size_t told = 0, earlier = 0;

	for (size_t i = 0; i < group->count; i++) {
		const struct judged_gpu *other = gpu_of(inquiry, &group->ranks[i]->who);

		if (other == gpu || !other->is_told || other->is_blind)
			continue;
		told++;
		earlier += gpu->loss >= MAX(MIN_EXCESS * other->loss, other->loss + MIN_LOSS / 2);
	}
	return 2 * earlier > told;
}

/* The largest group in which the rank's GPU may have been held up, or NULL. */
static const struct comm_ranks *find_holding_group(struct inquiry *inquiry,
						   const struct rank_id *who)
{
	const struct judged_gpu *gpu = gpu_of(inquiry, who);
	const struct comm_ranks *largest = NULL;

	vec_for_each (group, &gpu->groups) {
		if ((!largest || group->count > largest->count) && !stands_out(inquiry, gpu, group))
			largest = group;
	}
	return largest;
}

/* One finding for the culprits that are late by their own fault, and have none yet. */
static void name_ranks(struct inquiry *inquiry, const struct lateness *verdict)
{
	const struct late_tally *worst = NULL;
	struct finding finding = { 0 };
	double blamed_ns = 0;

	for (size_t i = 0; i < verdict->count; i++)
		blamed_ns += verdict->blames[i].ns;
	for (size_t i = 0; i < verdict->count; i++) {
		const struct late_tally *blame = &verdict->blames[i];
		const struct rank_id *who = &verdict->ranks[i]->who;

		if (!blame->is_culprit || late_tally_is_shared(blame) ||
		    gpu_of(inquiry, who)->is_named ||
		    (!verdict->by_calls && find_holding_group(inquiry, who)))
			continue;
		gpu_of(inquiry, who)->is_named = true;
		rank_list_add(&finding.culprits, *who);
		worst = !worst || blame->ns > worst->ns ? blame : worst;
		/* Ranks that paused at different times each have their own. */
		if (verdict->is_pause && verdict->all.times > 1 &&
		    verdict->all.ns >= 0.9 * blamed_ns) {
			add_finding(inquiry, finding, verdict, blame);
			finding = (struct finding){ 0 };
			worst = NULL;
		}
	}
	if (worst)
		add_finding(inquiry, finding, verdict, worst);
}

/* Those that share the blame with one culprit. Returns whether all that might do so are seen. */
static bool list_candidates(struct inquiry *inquiry, const struct lateness *verdict, size_t culprit,
			    struct rank_list *candidates)
{
	const struct rank_timing *timing = verdict->ranks[culprit];
	const struct comm_ranks *group = find_holding_group(inquiry, &timing->who);

	for (size_t i = 0; group && i < group->count; i++)
		rank_list_add(candidates, group->ranks[i]->who);
	for (size_t i = 0; !group && i < verdict->count; i++) {
		if (verdict->ranks[i]->node == timing->node &&
		    verdict->blames[i].ns >= verdict->blames[culprit].ns / 4)
			rank_list_add(candidates, verdict->ranks[i]->who);
	}
	return !group || group->count >= (size_t)group->ranks[0]->comm_size;
}

/* A finding for each set of GPUs of which one is late, unless one of them has been named. */
static void name_groups(struct inquiry *inquiry, const struct lateness *verdict)
{
	for (size_t i = 0; i < verdict->count; i++) {
		const struct rank_id *culprit = &verdict->ranks[i]->who;
		struct finding finding = { 0 };
		bool is_explained = false;

		if (!verdict->blames[i].is_culprit || gpu_of(inquiry, culprit)->is_named)
			continue;

		/* An NVLink domain can span hosts. */
		bool is_one_host = list_candidates(inquiry, verdict, i, &finding.candidates);
		vec_for_each (who, &finding.candidates.listed) {
			struct judged_gpu *gpu = gpu_of(inquiry, who);

			is_one_host &= !strcmp(who->host, culprit->host);
			is_explained |= gpu->is_named;
			gpu->is_named = true;
		}
		if (is_one_host)
			rank_list_add(&finding.culprits, rank_id_of(culprit->host, 0));
		if (is_explained)
			finding_free(&finding);
		else
			add_finding(inquiry, finding, verdict, &verdict->blames[i]);
	}
}

static void name_rotation(struct inquiry *inquiry, const struct lateness *verdict)
{
	struct finding finding = { 0 };
	size_t named = 0;

	for (size_t i = 0; i < verdict->count; i++) {
		if (!verdict->blames[i].is_culprit)
			continue;

		struct judged_gpu *gpu = gpu_of(inquiry, &verdict->ranks[i]->who);
		named += gpu->is_named;
		gpu->is_named = true;
		rank_list_add(&finding.culprits, verdict->ranks[i]->who);
	}
	if (2 * named < finding.culprits.count)
		add_finding(inquiry, finding, verdict, &verdict->all);
	else
		finding_free(&finding);
}

/* ---- Communicators ---- */

static void keep_verdict(struct inquiry *inquiry, struct lateness verdict)
{
	if (verdict.has_culprits)
		*vec_push(&inquiry->verdicts) = verdict;
	else
		free(verdict.blames);
}

/* `verdict` is of the communicator's first ranks, or of none. */
static void add_gpus(struct inquiry *inquiry, struct comm_ranks comm, struct lateness verdict)
{
	for (size_t i = 0; i < comm.count; i++) {
		const struct rank_timing *timing = comm.ranks[i];
		struct judged_gpu *gpu = gpu_of(inquiry, &timing->who);

		if (timing->comm_nodes == 1 && timing->comm_size > 1)
			*vec_push(&gpu->groups) = comm;
		if (timing->comm_nodes == 1 || timing_collectives(timing) < MIN_LATE)
			continue;
		gpu->is_told |= i < verdict.count && timing_is_told(timing);
		gpu->is_blind |= i >= verdict.count || !timing_is_told(timing);
		if (i < verdict.count && verdict.blames)
			gpu->loss = MAX(gpu->loss, loss_of(&verdict, &verdict.blames[i]));
	}
}

struct judged_comm {
	struct comm_ranks comm; /* with the observable ranks first */
	struct late_verdicts by_gpus, by_calls;
};

static int compare_timings(const void *left, const void *right)
{
	const struct rank_timing *a = *(const struct rank_timing **)left,
				 *b = *(const struct rank_timing **)right;

	return COMPARE(timing_is_observable(b), timing_is_observable(a)) ?: strcmp(a->who.host, b->who.host) ?: COMPARE(a->who.rank, b->who.rank);
}

static void judge_comm(void *comms, size_t index)
{
	struct judged_comm *judged = (struct judged_comm *)comms + index;
	struct comm_ranks comm = judged->comm;
	size_t observable = 0;

	qsort((void *)comm.ranks, comm.count, sizeof(*comm.ranks), compare_timings);
	while (observable < comm.count && timing_is_observable(comm.ranks[observable]))
		observable++;
	judged->by_calls = lateness_of_calls(comm.ranks, comm.count);
	if (observable > 1)
		judged->by_gpus = lateness_of_gpus(comm.ranks, observable);
}

/* The costliest first. The GPUs' own arrivals measure that best. */
static int compare_verdicts(const void *left, const void *right)
{
	const struct lateness *a = left, *b = right;

	return COMPARE(a->by_calls, b->by_calls) ?: COMPARE(loss_of(b, &b->all), loss_of(a, &a->all)) ?: COMPARE(a->ranks, b->ranks);
}

/* Adds the findings, and frees the inquiry. */
static void conclude(struct inquiry *inquiry)
{
	vec_sort(&inquiry->verdicts, compare_verdicts);
	vec_for_each (verdict, &inquiry->verdicts) {
		if (!verdict->rotating)
			name_ranks(inquiry, verdict);
	}
	vec_for_each (verdict, &inquiry->verdicts) {
		if (!verdict->rotating)
			name_groups(inquiry, verdict);
	}
	vec_for_each (verdict, &inquiry->verdicts) {
		if (verdict->rotating)
			name_rotation(inquiry, verdict);
		free(verdict->blames);
	}
	vec_free(&inquiry->verdicts);
	hashmap_free(&inquiry->gpus, free_gpu);
}

void find_stragglers(const timing_refs *timings, finding_list *findings)
{
	struct inquiry chronic = { .findings = findings }, pauses = { .findings = findings };
	VEC(struct judged_comm) comms = { 0 };
	timing_refs sorted = { 0 };
	bool has_groups = false, has_pauses = false;

	vec_for_each (timing, timings) {
		*vec_push(&sorted) = *timing;
		has_groups |= (*timing)->comm_nodes == 1;
	}
	timings_sort(&sorted);
	vec_for_each (timing, &sorted) {
		if (timing == sorted.items || timing[-1]->who.comm != (*timing)->who.comm)
			vec_push(&comms)->comm.ranks = timing;
		comms.items[comms.len - 1].comm.count++;
	}
	parallel_for(comms.len, COMMS_FOR_A_THREAD, judge_comm, comms.items);
	vec_for_each (each, &comms) {
		if (has_groups)
			add_gpus(&chronic, each->comm, each->by_gpus.chronic);
		keep_verdict(&chronic, each->by_gpus.chronic);
		keep_verdict(&chronic, each->by_calls.chronic);
		has_pauses |=
			each->by_gpus.pauses.has_culprits || each->by_calls.pauses.has_culprits;
	}
	/* Pauses are inquired into only if some communicator has any. */
	vec_for_each (each, &comms) {
		if (has_pauses && has_groups)
			add_gpus(&pauses, each->comm, each->by_gpus.pauses);
		keep_verdict(&pauses, each->by_gpus.pauses);
		keep_verdict(&pauses, each->by_calls.pauses);
	}
	conclude(&chronic);
	conclude(&pauses);
	vec_free(&comms);
	vec_free(&sorted);
}
