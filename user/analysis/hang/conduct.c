#include "analysis/hang/conduct.h"
#include "analysis/hang/torch_rules.h"
#include "analysis/hang/unread.h"
#include "base/text.h"
#include "model/whereabouts.h"

/*
 * Without the probes' word that it launched nothing, a rank that is in the library at every look
 * may be making call after call. Not so if it makes a communicator, or if PyTorch has counted no
 * call.
 */
static bool stays_in_library(const struct process_state *process)
{
	return process->cpu.place == CPU_IN_NCCL &&
	       (process->torch.groups.len || starts_with(process->cpu.function ?: "", "ncclComm"));
}

enum conduct conduct_of(const struct seen_process *process)
{
	const struct cpu_state *cpu = &process->state.cpu;
	const struct thread_stack *thread = telling_thread(&process->state);
	enum cpu_place slept_in = thread && thread->stillness == THREAD_SLEPT
					  ? gpu_library_place(thread->native)
					  : CPU_ELSEWHERE;
	enum cpu_place place = cpu->activity == CPU_QUIET && cpu->place ? cpu->place : slept_in;

	vec_for_each (group, &process->state.torch.groups) {
		if (group->moved && !group->aborted)
			return CONDUCT_BUSY;
	}
	if (cpu->activity == CPU_LAUNCHING)
		return CONDUCT_BUSY;
	if (!process_is_witness(process) || !process->run->elapsed_ns)
		return CONDUCT_UNKNOWN;
	if (place == CPU_IN_NCCL || stays_in_library(&process->state))
		return CONDUCT_IN_LIBRARY;
	if (place == CPU_IN_CUDA || cpu->main_thread_polls)
		return CONDUCT_AWAITS_GPU;
	/* One whose GPU has work that some thread asks about may well have made the call. */
	if (cpu->place != CPU_ELSEWHERE || !thread || cpu->work == GPU_WORK_UNFINISHED ||
	    may_wait_for_ranks(thread))
		return CONDUCT_UNKNOWN;
	return cpu->activity == CPU_QUIET || thread->stillness == THREAD_SLEPT ? CONDUCT_AWAY
									       : CONDUCT_UNKNOWN;
}

bool has_library_thread(const struct process_state *process)
{
	vec_for_each (thread, &process->stacks) {
		if (thread->tid != process->pid && gpu_library_place(thread->native) == CPU_IN_NCCL)
			return true;
	}
	return false;
}

bool is_making_comm(const struct process_state *process)
{
	const struct thread_stack *thread = telling_thread(process);

	return !has_library_thread(process) ||
	       starts_with(process->cpu.function ?: "", "ncclCommInit") ||
	       (thread && call_stack_find(thread->native, "NCCLComm::create"));
}

void census_add(struct census *census, const struct seen_process *process)
{
	enum conduct conduct = conduct_of(process);

	census->counts[conduct]++;
	census->seen++;
	census->waiting += conduct_waits(conduct);
	census->waiter = census->waiter ?: conduct_waits(conduct) ? process : NULL;
	census->unjudged = census->unjudged ?: conduct == CONDUCT_UNKNOWN ? process : NULL;
	census->some_make_comm |= conduct == CONDUCT_IN_LIBRARY && is_making_comm(&process->state);
}

/* "in hipStreamSynchronize", "inside RCCL" */
static struct phrase waiting_phrase(const struct census *census)
{
	const struct process_state *state = &census->waiter->state;
	const char *library = state->setup.is_rccl ? "RCCL" : "NCCL";

	if (!census->counts[CONDUCT_AWAITS_GPU])
		return state->cpu.function ? phrase("in %s", state->cpu.function)
					   : phrase("inside %s", library);
	return census->counts[CONDUCT_IN_LIBRARY] ? phrase("for the GPU or inside %s", library)
						  : phrase("for the GPU");
}

void describe_census(struct verdict *verdict, const struct census *census)
{
	add_evidence(verdict, "%zu rank%s waited %s throughout, and launched nothing",
		     census->waiting, plural(census->waiting), waiting_phrase(census).text);
}

void conclude_waiting(struct verdict *verdict, const struct census *census, size_t absent)
{
	bool all_wait = census->waiting == census->seen;

	if (absent)
		add_evidence(verdict, "%zu more rank%s in no snapshot", absent,
			     absent == 1 ? " is" : "s are");
	if (census->counts[CONDUCT_AWAITS_GPU])
		add_evidence(verdict, "a long computation on a GPU would look the same");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		absent ? WHOLE_JOB_ADVICE
		: all_wait
			? "Look for an Xid in dmesg, and at the network's ports, on every host. " SYMBOLS_ADVICE
			: "See what the candidates are doing, with {stacks}. " SYMBOLS_ADVICE,
		"the job is stuck: %zu of the %zu ranks seen wait %s%s", census->waiting,
		census->seen, waiting_phrase(census).text,
		all_wait ? ", and no one rank stands out" : "");
}

void describe_unread_library(struct verdict *verdict, const struct seen_process *process)
{
	add_evidence(verdict, "no communicator can be read: %s", process->state.problem.text);
}
