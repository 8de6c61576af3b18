#include "base/text.h"
#include "diagnose/rules.h"
#include <string.h>

enum { VICTIM_RANGES = 64 };

/* A cause comes before what it causes: a dead rank fails its peers' proxies, say. */
static rule *const rules[] = {
	rule_stopped, rule_died,     rule_proxy_error, rule_mismatch,	 rule_network,
	rule_root,    rule_deadlock, rule_unseen,      rule_unexplained,
};

/* What a job in which nothing is stuck has shown, and what it has not. */
struct quiet {
	size_t unseen;
	bool pending, one_node, glimpsed, erred;
	const struct seen_process *incomplete;
};

static struct quiet survey(const struct job_view *job)
{
	const struct communicator *largest = job->comms.items[0];
	struct quiet quiet = { .unseen = MAX((size_t)largest->size, largest->member_count) -
					 largest->member_count };

	vec_for_each (comm, &job->comms) {
		quiet.one_node |= (*comm)->size > 1 && comm_is_one_node(*comm);
		for_each_member(member, *comm)
		{
			const struct snapshot *snapshot = member->process->snapshot;

			quiet.pending |= member->has_stuck_end;
			quiet.erred |= member_failed(member);
			quiet.glimpsed |= snapshot->has_header && !snapshot->wait_ns;
			if (member->process->incomplete)
				quiet.incomplete = member->process;
		}
	}
	return quiet;
}

static void conclude_quiet(struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	struct quiet quiet = survey(job);

	if (job->stuck || quiet.pending)
		add_evidence(
			verdict,
			"some operations stood still throughout, waiting for ranks that are busy with others; if the job seems hung, run this again with a longer --wait");
	if (quiet.unseen)
		add_evidence(verdict, "%zu of the job's %d ranks %s not seen", quiet.unseen,
			     job->comms.items[0]->size, quiet.unseen == 1 ? "was" : "were");
	if (quiet.incomplete)
		add_evidence(
			verdict, "pid %d on %s was not seen in full: %s", quiet.incomplete->pid,
			process_host(quiet.incomplete),
			quiet.incomplete->problem
				?: "records were lost, or its list of operations could not be read to the end");
	if (quiet.erred)
		add_evidence(verdict, "a communicator has recorded an error");
	if (quiet.one_node)
		add_evidence(
			verdict,
			"collectives within a node reach no proxy: their launches are counted, but their completion cannot be seen");

	if (job->moving)
		conclude(verdict, VERDICT_HEALTHY, NULL, "the job is making progress");
	else if (quiet.glimpsed)
		conclude(verdict, VERDICT_INCONCLUSIVE, "Run this again with --wait above 0.",
			 "one reading cannot tell stuck from moving");
	else if (quiet.unseen || quiet.incomplete)
		conclude(
			verdict, VERDICT_INCONCLUSIVE, WHOLE_JOB_ADVICE,
			"the ranks that were seen are idle; if the job is hung, they may be what the others wait for");
	else
		conclude(
			verdict, VERDICT_HEALTHY, NULL,
			"the job is idle: no rank is seen to wait in NCCL, and none launched anything");
}

/* Each is listed under its largest communicator, by which the job's GPUs are sorted. */
static void list_victims(struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	int *ranks = xcalloc(job->gpus.len, sizeof(*ranks));
	size_t count = 0;

	for (size_t i = 0; i < job->gpus.len; i++) {
		const struct gpu *gpu = job->gpus.items[i];
		const struct communicator *comm = gpu->members[0]->comm;

		if (gpu->waiting && !gpu->named)
			ranks[count++] = gpu->members[0]->rank;
		if (count &&
		    (i + 1 == job->gpus.len || job->gpus.items[i + 1]->members[0]->comm != comm)) {
			*vec_push(&verdict->victims) =
				(struct victims){ comm, text_ranges(ranks, count, VICTIM_RANGES),
						  count };
			count = 0;
		}
	}
	free(ranks);
}

/* Each host times its own wait, so clocks need not agree. */
static uint64_t shortest_wait(const struct job_view *job)
{
	uint64_t shortest = UINT64_MAX;

	vec_for_each (gpu, &job->gpus) {
		const struct snapshot *snapshot = (*gpu)->process->snapshot;

		if (snapshot->has_header && (job->stuck ? (*gpu)->waiting : !job->moving))
			shortest = MIN(shortest, snapshot->wait_ns);
	}
	return shortest == UINT64_MAX ? 0 : shortest;
}

static struct verdict judge(const struct cluster *cluster, struct job_view *job)
{
	struct verdict verdict = { .job = job, .comm = job->comms.items[0] };
	wait_list edges = { 0 };

	waits_find(job, &edges);
	graph_connect(&edges);
	for (size_t i = 0; i < ARRAY_LEN(rules) && !verdict.fault; i++)
		verdict.fault = rules[i](cluster, &verdict);
	if (verdict.fault)
		list_victims(&verdict);
	else
		conclude_quiet(&verdict);
	if (verdict.fault || !job->moving)
		verdict.still_ns = shortest_wait(job);
	vec_free(&edges);
	return verdict;
}

static struct verdict judge_nothing(const struct cluster *cluster)
{
	struct verdict verdict = { 0 };

	vec_for_each (each, &cluster->processes) {
		const struct seen_process *process = *each;

		if (process->problem)
			add_evidence(&verdict, "pid %d on %s: %s", process->pid,
				     process_host(process), process->problem);
	}
	conclude(
		&verdict, VERDICT_INCONCLUSIVE,
		"`ncclbpf list` on a node of the job shows what can be seen there.",
		"no communicator was seen: the job has not created one yet, has ended, or could not be read");
	return verdict;
}

static int compare_verdicts(const void *left, const void *right)
{
	const struct verdict *a = left, *b = right;

	return COMPARE(b->fault, a->fault) ?: COMPARE(a->kind, b->kind) ?:
	       COMPARE(b->job->gpus.len, a->job->gpus.len) ?: COMPARE(a->comm->hash, b->comm->hash);
}

void verdicts_find(struct cluster *cluster, verdict_list *verdicts)
{
	vec_for_each (job, &cluster->jobs)
		*vec_push(verdicts) = judge(cluster, job);
	vec_sort(verdicts, compare_verdicts);
	if (!verdicts->len)
		*vec_push(verdicts) = judge_nothing(cluster);
}

void verdicts_free(verdict_list *verdicts)
{
	vec_for_each (verdict, verdicts) {
		vec_for_each (line, &verdict->evidence)
			free(*line);
		vec_for_each (victims, &verdict->victims)
			free(victims->ranks);
		vec_free(&verdict->evidence);
		vec_free(&verdict->victims);
		vec_free(&verdict->links);
		vec_free(&verdict->culprits.listed);
		vec_free(&verdict->candidates.listed);
		free(verdict->summary);
	}
	vec_free(verdicts);
}
