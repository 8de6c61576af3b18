/* The verdict on a job in which no fault shows: healthy, or what keeps us from saying so. */
#include "analysis/hang/roots.h"

struct quiet {
	size_t unseen; /* ranks of its largest communicator that are in no snapshot */
	bool pending;  /* some operation stood still */
	bool nvlink;  /* some ranks share a node, or there is just one, so completion cannot be seen
		       */
	bool graphs;  /* and their replays are not even counted */
	bool closing; /* some rank was destroying a communicator throughout */
	size_t launching, elsewhere; /* GPUs whose CPUs launched work; sat outside CUDA and NCCL */
	bool read_once;		     /* some snapshot was taken with --wait 0 */
	bool has_error;
	bool has_pending_work; /* PyTorch lists calls that may not have finished */
	bool torch_moved;
	const struct gpu *waiter; /* whose CPU waited for it, or stayed inside NCCL */
	const struct seen_process *incomplete;
};

/* NCCL's counters leave out some kinds of kernel, so the CPU must not be waiting either. */
static bool is_seen_complete(const struct member *member)
{
	const struct trainer_process *trainer = member->gpu->trainer;

	/* PyTorch lists a call until it has finished, but not one that a graph replays. */
	if (trainer && trainer->is_tracked && !trainer->has_pending && !member->state->has_graphs &&
	    (group_of_comm(&member->process->state, member->hash) ||
	     (!member->launches && !member->state->proxied)))
		return true;
	return progress_stood_still(member) &&
	       member->state->progress.collectives >= member->launches &&
	       gpu_cpu(member->gpu)->place == CPU_ELSEWHERE;
}

static struct quiet survey(const struct job_view *job)
{
	const struct communicator *largest = job->comms.items[0];
	struct quiet quiet = { .unseen = MAX((size_t)largest->size, largest->member_count) -
					 largest->member_count };

	vec_for_each (comm, &job->comms) {

		for_each_member (member, *comm) {
			const struct run *snapshot = member->process->run;

			quiet.nvlink |= (member->state->local_ranks > 1 || largest->size == 1) &&
					!is_seen_complete(member);
			quiet.graphs |= member->state->local_ranks > 1 && member->state->has_graphs;
			quiet.closing |= member->state->phase == PHASE_CLOSING;
			quiet.pending |= member->has_stuck_end;
			quiet.has_error |= member_failed(member);
			quiet.read_once |= snapshot->has_header && !snapshot->elapsed_ns;
			if (member->process->incomplete)
				quiet.incomplete = member->process;
		}
	}
	vec_for_each (gpu, &job->gpus) {
		quiet.launching += gpu_cpu(*gpu)->activity == CPU_LAUNCHING;
		quiet.elsewhere += gpu_cpu(*gpu)->place == CPU_ELSEWHERE;
		if (cpu_waits_for_gpu(gpu_cpu(*gpu)) || gpu_cpu(*gpu)->place == CPU_IN_NCCL ||
		    gpu_cpu(*gpu)->work == GPU_WORK_UNFINISHED)
			quiet.waiter = quiet.waiter ?: *gpu;
	}
	vec_for_each (each, &job->trainers) {
		const struct trainer_process *trainer = *each;

		quiet.has_pending_work |= trainer->has_pending;
		quiet.torch_moved |= trainer->moved;
	}
	return quiet;
}

static void conclude_unseen(struct verdict *verdict, const struct quiet *quiet)
{
	size_t gpus = verdict->job->gpus.len;

	if (quiet->graphs)
		add_evidence(verdict,
			     "the job uses CUDA graphs, whose replays NCCL does not count");
	if (quiet->launching)
		add_evidence(verdict, "%zu of the %zu ranks launched work in CUDA",
			     quiet->launching, gpus);
	if (quiet->elsewhere)
		add_evidence(verdict, "the CPUs of %zu of the %zu ranks were outside CUDA and NCCL",
			     quiet->elsewhere, gpus);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"If the job seems hung, see what its CPUs are doing, with `ncclbpf stacks`. " PROGRESS_COUNTERS_ADVICE,
		"no rank is seen to wait in NCCL, but whether the last calls have completed cannot be seen");
}

static void conclude_waiter(struct verdict *verdict, const struct gpu *gpu)
{
	struct rank_id who = gpu_id(verdict, gpu);

	describe_cpu(verdict, gpu);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"If the job seems hung, run this again with a longer --wait, and see where each rank is with `ncclbpf stacks`.",
		"no call is seen to be pending, but %s waited for its GPU or in NCCL throughout",
		rank_phrase(&who).text);
}

void conclude_quiet(struct verdict *verdict)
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
			verdict, "pid %d on %s was not seen in full: %s",
			quiet.incomplete->state.pid, process_host(quiet.incomplete),
			quiet.incomplete->state.problem.text
				?: "records were lost, or its list of operations could not be read to the end");
	if (quiet.has_error)
		add_evidence(verdict, "a communicator has recorded an error");
	if (quiet.nvlink)
		add_evidence(
			verdict,
			"calls within a node reach no proxy: launches of collectives are counted, but their completion cannot be seen");

	if (job->moving || quiet.torch_moved)
		conclude(verdict, FINDING_HEALTHY, NULL, "the job is making progress");
	else if (quiet.launching == job->gpus.len && !job->stuck)
		conclude(verdict, FINDING_HEALTHY, NULL, "every rank keeps launching work");
	else if (quiet.read_once)
		conclude(verdict, FINDING_INCONCLUSIVE, "Run this again with --wait above 0.",
			 "one reading cannot tell stuck from moving");
	else if (quiet.unseen || quiet.incomplete)
		conclude(
			verdict, FINDING_INCONCLUSIVE, WHOLE_JOB_ADVICE,
			"the ranks that were seen are idle; if the job is hung, they may be what the others wait for");
	else if (quiet.closing)
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"If the job does not end, see what holds those ranks: a CUDA graph that still uses the communicator is usual.",
			"no operation is pending, but some ranks have not finished closing a communicator");
	else if (quiet.has_pending_work)
		conclude(
			verdict, FINDING_INCONCLUSIVE, "Run this again with a longer --wait.",
			"PyTorch lists unfinished calls, but they are too recent to be called stuck");
	else if (quiet.waiter)
		conclude_waiter(verdict, quiet.waiter);
	else if (quiet.nvlink)
		conclude_unseen(verdict, &quiet);
	else
		conclude(
			verdict, FINDING_HEALTHY, NULL,
			"the job is idle: no rank is seen to wait in NCCL, and none launched anything");
}
