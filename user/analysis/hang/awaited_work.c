/*
 * The verdict on a job whose work shows only in what its CPUs ask of CUDA: they wait for an event
 * or a stream, or keep polling one, and launch nothing. This needs no layout of any framework.
 */
#include "analysis/hang/roots.h"

static bool awaits_work(const struct gpu *gpu)
{
	return gpu_cpu(gpu)->work == GPU_WORK_UNFINISHED;
}

static bool is_idle(const struct gpu *gpu)
{
	return gpu_cpu(gpu)->work == GPU_WORK_UNAWAITED && gpu_cpu(gpu)->place == CPU_ELSEWHERE;
}

/*
 * Whether the ranks that wait can only be waiting for idle ones. They could also be held up by each
 * other, if some communicator has none but them, or by a rank that was not seen.
 */
static bool only_idle_ranks_explain(const struct job_view *job)
{
	vec_for_each (gpu, &job->gpus) {
		if (!awaits_work(*gpu) && !is_idle(*gpu))
			return false;
	}
	vec_for_each (comm, &job->comms) {
		bool has_idle = false;

		for_each_member (member, *comm)
			has_idle |= is_idle(member->gpu);
		if (!comm_is_one_node(*comm) || (*comm)->member_count != (size_t)(*comm)->size ||
		    (!has_idle && (*comm)->size > 1))
			return false;
	}
	return true;
}

static void describe_waiter(struct verdict *verdict, const struct gpu *gpu)
{
	if (cpu_waits_for_gpu(gpu_cpu(gpu)))
		describe_cpu(verdict, gpu);
	else
		add_evidence(
			verdict,
			"a thread of pid %d on %s keeps asking about the same CUDA event or stream, as a watchdog does while a call is unfinished",
			gpu->process->state.pid, process_host(gpu->process));
}

static void blame_idle(struct verdict *verdict, const struct gpu *idle)
{
	vec_for_each (gpu, &verdict->job->gpus) {
		if (is_idle(*gpu))
			name_gpu(verdict, &verdict->finding.culprits, *gpu);
	}
	describe_cpu(verdict, idle);
	add_evidence(verdict, "no thread of pid %d waits for its GPU or asks about it",
		     idle->process->state.pid);
	add_evidence(verdict,
		     "this rests on what the CPUs ask of CUDA: no operation reaches a proxy");
	conclude_not_launched(verdict, ranks_phrase(&verdict->finding.culprits));
}

/* Those that differ from the rest come first. */
static void list_candidates(const struct cluster *cluster, struct verdict *verdict)
{
	suspect_absent(cluster, verdict);
	vec_for_each (gpu, &verdict->job->gpus) {
		if (!awaits_work(*gpu))
			name_gpu(verdict, &verdict->finding.candidates, *gpu);
	}
	vec_for_each (gpu, &verdict->job->gpus)
		name_gpu(verdict, &verdict->finding.candidates, *gpu);
}

bool rule_awaited_work(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	const struct gpu *waiter = NULL, *idle = NULL;
	size_t waiting = 0;

	vec_for_each (trainer, &job->trainers) {
		if ((*trainer)->moved)
			return false;
	}
	vec_for_each (gpu, &job->gpus) {
		if (job->moving || gpu_cpu(*gpu)->activity == CPU_LAUNCHING)
			return false;
		waiting += awaits_work(*gpu);
		waiter = !waiter && awaits_work(*gpu) ? *gpu : waiter;
		idle = !idle && is_idle(*gpu) ? *gpu : idle;
	}
	if (!waiter || 2 * waiting <= job->gpus.len)
		return false;
	vec_for_each (gpu, &job->gpus)
		(*gpu)->waiting |= awaits_work(*gpu);
	describe_waiter(verdict, waiter);
	if (idle && only_idle_ranks_explain(job)) {
		blame_idle(verdict, idle);
		return true;
	}
	list_candidates(cluster, verdict);
	if (idle)
		describe_cpu(verdict, idle);
	add_evidence(
		verdict,
		"no operation reaches a proxy, so it cannot be seen which GPU has not started; a long computation would look the same");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look for an Xid in dmesg, and in nvidia-smi for the one GPU that is not at 100 %. " PROGRESS_COUNTERS_ADVICE,
		"the job is stuck: %zu of the %zu ranks seen have work that their GPUs do not finish, and none is seen to launch anything",
		waiting, job->gpus.len);
	return true;
}
