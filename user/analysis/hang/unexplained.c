/* The verdict on a stuck job that no other rule explains. */
#include "analysis/hang/life.h"
#include "analysis/hang/roots.h"
#include <string.h>

static const char *why_unclear(const struct gpu *gpu)
{
	return gpu->unclear ?: gpu->may_have_hidden_send ? NEIGHBOUR_UNSEEN : NULL;
}

/*
 * Whether the waits end at this GPU without proving a fault. With `narrowly`, only the likelier
 * ones count: those that were not seen well, and those that could advance and are not blocked
 * elsewhere.
 */
static bool is_doubtful(const struct gpu *gpu, bool narrowly)
{
	enum cause cause = cause_of(gpu);

	if (cause != CAUSE_UNKNOWN && cause != CAUSE_STALLED)
		return false;
	return !narrowly || why_unclear(gpu) || (gpu_could_advance(gpu) && !gpu->blocked_inside);
}

static void describe_doubt(struct verdict *verdict, const struct gpu *gpu)
{
	struct rank_id who = gpu_id(verdict, gpu);

	if (why_unclear(gpu))
		add_evidence(verdict, "%s %s%s%s", rank_phrase(&who).text, why_unclear(gpu),
			     gpu->process->state.problem.text ? ": " : "",
			     gpu->process->state.problem.text ?: "");
	else if (gpu->vertex.edge_count)
		add_evidence(verdict, "%s", wait_phrase(gpu->vertex.edges).text);
	else if (gpu_could_advance(gpu) && !gpu->stall_is_seen)
		add_evidence(
			verdict,
			"%s does not send its part of %s, and its FIFO could not be read: its GPU has stalled, or its NIC declines the send",
			rank_phrase(&who).text, operation_phrase(unblocked_end(gpu)).text);
	else if (gpu_could_advance(gpu))
		add_evidence(verdict, "%s has launched %s, and its GPU has not begun it",
			     rank_phrase(&who).text, operation_phrase(unblocked_end(gpu)).text);
	else if (gpu->vertex.awaited_by)
		add_evidence(verdict, "%s", wait_phrase(gpu->vertex.awaited_by).text);
}

/* Where a NIC may be declining its node's sends, the fault can as well be at their other ends. */
static void name_receivers(struct verdict *verdict, const struct gpu *gpu)
{
	if (!gpu_could_advance(gpu) || gpu->stall_is_seen)
		return;

	struct communicator *comm = unblocked_end(gpu)->member->comm;
	if (comm->receivers_named)
		return;
	comm->receivers_named = true;
	for_each_end (end, comm) {
		const struct gpu *sender = end->member->gpu;

		if (end->peer && gpu_could_advance(sender) && !sender->stall_is_seen &&
		    end_wait(end) == OP_ROOM_UNUSED && op_is_obscure(end->op))
			name_gpu(verdict, &verdict->finding.candidates, end->peer->gpu);
	}
}

/*
 * Whether some work could start and none has. Ranks that are only queued for a tree seem to wait
 * for each other, since a node has parents on one channel and children on the next.
 */
static bool may_all_be_computing(const struct job_view *job)
{
	bool could_start = false, begun = false;

	vec_for_each (gpu, &job->gpus) {
		could_start |= (*gpu)->unblocked != NULL;
		begun |= (*gpu)->blocked_inside;
	}
	vec_for_each (comm, &job->comms) {
		begun |= (*comm)->begun;
		vec_for_each (node, &(*comm)->nodes)
			could_start |= node->unblocked != NULL;
	}
	return could_start && !begun;
}

/*
 * A stuck job that no other rule explains is inconclusive, with candidates. It does
 * not apply if the waits lead to busy GPUs, unless a doubtful GPU is unclear or is itself busy.
 */
bool rule_unexplained(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	bool busy = false, narrow = false, cycle = false, unclear = false, must_report = false;

	if (!job->stuck)
		return false;
	vec_for_each (each, &job->gpus) {
		const struct gpu *gpu = *each;
		bool doubtful = is_doubtful(gpu, false);

		busy |= cause_of(gpu) == CAUSE_BUSY;
		narrow |= is_doubtful(gpu, true);
		cycle |= doubtful && gpu->vertex.edge_count;
		unclear |= doubtful &&
			   (why_unclear(gpu) || (gpu_could_advance(gpu) && !gpu->stall_is_seen &&
						 unblocked_end(gpu)->member->comm->begun));
		must_report |= doubtful && (why_unclear(gpu) || gpu->busy);
	}
	if (busy && !must_report)
		return false;

	/* A wait over NVLink for a dead rank does not show, so its victims look doubtful. */
	suspect_absent(cluster, verdict);

	bool computing = may_all_be_computing(job);
	vec_for_each (gpu, &job->gpus) {
		if (is_doubtful(*gpu, narrow)) {
			describe_doubt(verdict, *gpu);
			name_gpu(verdict, &verdict->finding.candidates, *gpu);
			name_receivers(verdict, *gpu);
		}
	}
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look at the candidates' logs and stacks, and run this again with a longer --wait.",
		"the job is stuck, %s",
		unclear ? "and the waits lead to ranks of which too little can be seen"
		: cycle && !computing
			? "and its ranks wait for each other; NCCL does not show which of its operations each GPU is in"
		: narrow || computing
			? "but no one GPU stands out from those that have not begun their work: they may be in a long computation"
			: "but the waits lead to no rank that shows a fault");
	return true;
}

static void conclude_inside_calls(struct verdict *verdict, const struct gpu *waiter, size_t waiting)
{
	const char *blocking =
		process_setting(&waiter->process->state, setting_named("CUDA_LAUNCH_BLOCKING"));
	bool blocks = blocking && !strcmp(blocking, "1");

	if (blocks)
		add_evidence(verdict,
			     "CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel to end");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		blocks ? "Run the job without CUDA_LAUNCH_BLOCKING. If it still hangs, look for an Xid in dmesg."
		       : BLOCKED_CALL_ADVICE,
		"the job is stuck: %zu of the %zu ranks seen are inside %s, and none launches anything",
		waiting, verdict->job->gpus.len, cpu_call_phrase(waiter).text);
}

/*
 * With no operation and no count to go by, ranks that all sit waiting in CUDA or NCCL, and launch
 * nothing, still show that the job is stuck. Every GPU waits as long as the one at fault does.
 */
bool rule_all_waiting(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	const struct gpu *waiter = NULL;
	size_t waiting = 0;

	vec_for_each (gpu, &job->gpus) {
		const struct cpu_state *cpu = gpu_cpu(*gpu);

		if (job->moving || cpu->activity != CPU_QUIET)
			return false;
		if (cpu->place == CPU_IN_CUDA || cpu->place == CPU_IN_NCCL) {
			waiter = waiter && gpu_cpu(waiter)->place == CPU_IN_CUDA ? waiter : *gpu;
			waiting++;
		}
	}
	if (2 * waiting <= job->gpus.len)
		return false;
	suspect_absent(cluster, verdict);
	vec_for_each (gpu, &job->gpus)
		name_gpu(verdict, &verdict->finding.candidates, *gpu);
	describe_cpu(verdict, waiter);
	if (gpu_cpu(waiter)->place == CPU_IN_NCCL) {
		conclude_inside_calls(verdict, waiter, waiting);
		return true;
	}
	add_evidence(
		verdict,
		"no operation reaches a proxy, so it cannot be seen which GPU has not started; a long computation would look the same");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look for an Xid in dmesg, and in nvidia-smi for the one GPU that is not at 100 %. " PROGRESS_COUNTERS_ADVICE,
		"the job is stuck: %zu of the %zu ranks seen wait in %s, and none launches anything",
		waiting, job->gpus.len, gpu_cpu(waiter)->function ?: "CUDA or NCCL");
	return true;
}
