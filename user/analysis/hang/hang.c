#include "analysis/hang/hang.h"
#include "analysis/hang/rules.h"
#include "analysis/hang/unread.h"
#include "base/text.h"
#include <string.h>

/*
 * The first rule that applies gives the verdict, so a cause comes before its effects. For example,
 * a rank that dies makes its peers' proxies fail, so rule_died comes before rule_proxy_error. Of
 * two rules for one cause, PyTorch's comes first, since it speaks in the user's terms.
 */
static rule *const rules[] = {
	rule_stopped,
	rule_timed_out,
	rule_joined_apart,
	rule_unlike_networks,
	rule_connect,
	rule_shrink,
	rule_died,
	rule_proxy_error,
	rule_unlike_work,
	rule_mismatch,
	rule_network,
	rule_late_rank,
	rule_pending_work,
	rule_crossed_work,
	rule_unstarted,
	rule_root,
	rule_deadlock,
	rule_crossed_exchange,
	rule_split,
	rule_teardown,
	rule_rendezvous,
	rule_unseen,
	rule_unlike_settings,
	rule_all_joined,
	rule_unexplained,
	rule_stuck_work,
	rule_unfinished,
	rule_all_waiting,
	rule_awaited_work,
	NULL,
};

/* For a job that has no communicator yet, or no longer. */
static rule *const rules_without_comms[] = { rule_stopped, rule_timed_out, rule_late_rank,
					     rule_rendezvous, NULL };

/* For a job whose communicators cannot be read. */
static rule *const rules_of_unread[] = {
	rule_stopped,
	rule_timed_out,
	rule_unlike_work,
	rule_late_rank,
	rule_unread_absent,
	rule_pending_work,
	rule_crossed_work,
	rule_rendezvous,
	rule_stuck_work,
	rule_unread_stacks,
	NULL,
};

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
	vec_for_each (trainer, &job->trainers) {
		if ((*trainer)->waiting)
			shortest = MIN(shortest, (*trainer)->process->run->elapsed_ns);
	}
	return shortest == UINT64_MAX ? 0 : shortest;
}

static void describe_job(struct hang_evidence *hang, const struct job_view *job)
{
	hang->job_comm = job->comms.len ? job->comms.items[0]->hash : 0;
	hang->job = &job_process(job)->state.job;
	hang->ranks_seen = job->gpus.len;
	hang->comms_seen = job->comms.len;
	vec_for_each (gpu, &job->gpus)
		hang->wall_ns = MAX(hang->wall_ns, (*gpu)->process->run->wall_ns);
	vec_for_each (trainer, &job->trainers) {
		const struct seen_process *process = (*trainer)->process;
		enum rank_source source = process->state.trainer.source;

		hang->wall_ns = MAX(hang->wall_ns, process->run->wall_ns);
		hang->ranks_seen += !(*trainer)->gpu;
		hang->rank_source = MIN(hang->rank_source ?: source, source);
	}
}

static void note_unread_torch(struct verdict *verdict)
{
	vec_for_each (gpu, &verdict->job->gpus) {
		const struct seen_process *process = (*gpu)->process;

		if (process->state.torch.problem.text) {
			add_evidence(verdict,
				     "PyTorch's state in pid %d on %s was not read in full: %s",
				     process->state.pid, process_host(process),
				     process->state.torch.problem.text);
			return;
		}
	}
}

/* A job without a communicator gets a verdict only for a fault, as it may not use NCCL at all. */
static void judge(const struct cluster *cluster, struct job_view *job, finding_list *findings)
{
	struct job_groups groups;
	struct verdict verdict = { .job = job,
				   .groups = &groups,
				   .is_rccl = job_process(job)->state.setup.is_rccl,
				   .comm = job->comms.len ? job->comms.items[0] : NULL };
	wait_list edges = { 0 };
	bool is_unread = job_is_unread(job);

	groups_build(&groups, job);
	waits_find(job, &edges);
	graph_connect(&edges);
	for (rule *const *each = verdict.comm ? rules
				 : is_unread  ? rules_of_unread
					      : rules_without_comms;
	     *each && !verdict.finding.fault; each++)
		verdict.finding.fault = (*each)(cluster, &verdict);
	if (verdict.finding.fault)
		describe_scene(cluster, &verdict);
	else if (verdict.comm)
		conclude_quiet(&verdict);
	else if (is_unread)
		conclude_unread(&verdict);
	if (verdict.finding.summary) {
		if (verdict.finding.fault || (!job->moving && !is_unread))
			verdict.finding.hang.still_ns = shortest_wait(job);
		verdict.finding.comm = verdict.comm ? verdict.comm->hash : 0;
		describe_circumstances(cluster, &verdict);
		if (is_unread)
			describe_unread(&verdict);
		note_unread_torch(&verdict);
		describe_job(&verdict.finding.hang, job);
		fill_in_advice(cluster, &verdict);
		*vec_push(findings) = verdict.finding;
	}
	vec_free(&edges);
	groups_free(&groups);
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
	vec_for_each (job, &cluster.jobs) {
		if (job->gpus.len || job->trainers.len)
			judge(&cluster, job, findings);
	}
	judge_unnumbered(&cluster, findings);
	judge_unread_unlaunched(&cluster, findings);
	vec_sort(findings, compare_verdicts);
	if (!findings->len)
		*vec_push(findings) = judge_nothing(&cluster);
	cluster_free(&cluster);
}
