#include "analysis/hang/hang.h"
#include "analysis/hang/rules.h"
#include "base/text.h"
#include <string.h>

enum { VICTIM_RANGES = 64 };

/*
 * The first rule that applies gives the verdict, so a cause comes before its effects. For example,
 * a rank that dies makes its peers' proxies fail, so rule_died comes before rule_proxy_error.
 */
static rule *const rules[] = {
	rule_stopped, rule_died,	rule_proxy_error, rule_mismatch,
	rule_network, rule_unstarted,	rule_root,	  rule_deadlock,
	rule_unseen,  rule_unexplained, rule_unfinished,  rule_all_waiting,
};

/*
 * Lists the GPUs that wait and are not named, each under its largest communicator. The job's GPUs
 * are sorted by that communicator, so one pass groups them.
 */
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
			*vec_push(&verdict->finding.hang.victims) =
				(struct victims){ comm->hash,
						  text_ranges(ranks, count, VICTIM_RANGES), count };
			count = 0;
		}
	}
	free(ranks);
}

/*
 * For how long the standstill was watched at least. Each host times its own wait, so their clocks
 * need not agree.
 */
static uint64_t shortest_wait(const struct job_view *job)
{
	uint64_t shortest = UINT64_MAX;

	vec_for_each (gpu, &job->gpus) {
		const struct run *snapshot = (*gpu)->process->run;

		if (snapshot->has_header && (job->stuck ? (*gpu)->waiting : !job->moving))
			shortest = MIN(shortest, snapshot->elapsed_ns);
	}
	return shortest == UINT64_MAX ? 0 : shortest;
}

static struct finding judge(const struct cluster *cluster, struct job_view *job)
{
	struct verdict verdict = { .job = job, .comm = job->comms.items[0] };
	wait_list edges = { 0 };

	waits_find(job, &edges);
	graph_connect(&edges);
	for (size_t i = 0; i < ARRAY_LEN(rules) && !verdict.finding.fault; i++)
		verdict.finding.fault = rules[i](cluster, &verdict);
	if (verdict.finding.fault)
		list_victims(&verdict);
	else
		conclude_quiet(&verdict);
	if (verdict.finding.fault || !job->moving)
		verdict.finding.hang.still_ns = shortest_wait(job);
	vec_free(&edges);
	fill_in_advice(&verdict);
	vec_for_each (gpu, &job->gpus)
		verdict.finding.hang.wall_ns =
			MAX(verdict.finding.hang.wall_ns, (*gpu)->process->run->wall_ns);
	verdict.finding.comm = verdict.comm->hash;
	verdict.finding.hang.job_comm = job->comms.items[0]->hash;
	verdict.finding.hang.job_name = job_name(&job->gpus.items[0]->process->state.job);
	verdict.finding.hang.ranks_seen = job->gpus.len;
	verdict.finding.hang.comms_seen = job->comms.len;
	return verdict.finding;
}

static struct finding judge_nothing(const struct cluster *cluster)
{
	struct verdict verdict = { 0 };

	vec_for_each (each, &cluster->processes) {
		const struct seen_process *process = *each;

		if (process->state.problem.text)
			add_evidence(&verdict, "pid %d on %s: %s", process->state.pid,
				     process_host(process), process->state.problem.text);
	}
	vec_for_each (run, &cluster->fleet->runs)
		verdict.finding.hang.wall_ns = MAX(verdict.finding.hang.wall_ns, (*run)->wall_ns);
	conclude(
		&verdict, FINDING_INCONCLUSIVE,
		"`ncclbpf list` on a node of the job shows what can be seen there.",
		"no communicator was seen: the job has not created one yet, has ended, or could not be read");
	return verdict.finding;
}

static int compare_verdicts(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return COMPARE(b->fault, a->fault) ?: COMPARE(a->kind, b->kind) ?: COMPARE(b->hang.ranks_seen, a->hang.ranks_seen) ?: COMPARE(a->comm, b->comm);
}

void find_hangs(const struct fleet *fleet, finding_list *findings)
{
	struct cluster cluster;

	cluster_build(&cluster, fleet);
	vec_for_each (job, &cluster.jobs)
		*vec_push(findings) = judge(&cluster, job);
	vec_sort(findings, compare_verdicts);
	if (!cluster.jobs.len)
		*vec_push(findings) = judge_nothing(&cluster);
	cluster_free(&cluster);
}
