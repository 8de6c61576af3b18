/* Names the GPUs at which the waits end, and words the evidence against them. */
#include "analysis/hang/life.h"
#include "analysis/hang/roots.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

/*
 * A root that is the only one in its NVLink group is a culprit. Where a group has several, they are
 * the candidates, and their host is the culprit if they share one. An NVLink domain can span hosts.
 */
static void name_roots(struct verdict *verdict, const gpu_list *roots)
{
	vec_for_each (root, roots) {
		struct gpu *group = gpu_nvlink_group(*root);
		const char *host = process_host((*root)->process);

		if (!group->group_roots++)
			group->roots_host = host;
		else if (group->roots_host && strcmp(group->roots_host, host) != 0)
			group->roots_host = NULL;
	}
	vec_for_each (root, roots) {
		struct gpu *group = gpu_nvlink_group(*root);

		if (group->group_roots > 1 && group->roots_host)
			list_rank(&verdict->finding.culprits, rank_id_of(group->roots_host, 0));
		name_gpu(verdict,
			 group->group_roots == 1 ? &verdict->finding.culprits
						 : &verdict->finding.candidates,
			 *root);
		if (group->group_roots > 1 && !group->roots_host)
			add_evidence(
				verdict,
				"these ranks share an NVLink domain that spans hosts, so no one host is singled out");
		else if (group->group_roots > 1 && verdict->finding.culprits.count == 1)
			add_evidence(
				verdict,
				"these ranks can wait for each other over NVLink, where nothing shows");
		group->group_roots = 0;
	}
}

static struct phrase roots_phrase(const struct verdict *verdict)
{
	if (!verdict->finding.candidates.count)
		return ranks_phrase(&verdict->finding.culprits);
	if (verdict->finding.culprits.count <= 1)
		return phrase("at least one of %s",
			      ranks_phrase(&verdict->finding.candidates).text);
	return phrase("ranks on %zu hosts", verdict->finding.culprits.count);
}

void describe_cpu(struct verdict *verdict, const struct gpu *gpu)
{
	static const char *const places[CPU_PLACE_COUNT] = {
		[CPU_IN_CUDA] = "waits in CUDA",
		[CPU_IN_NCCL] = "is inside an NCCL call",
		[CPU_ELSEWHERE] = "is outside CUDA and NCCL",
	};
	const struct cpu_state *cpu = gpu_cpu(gpu);

	if (cpu->main_thread_polls)
		add_evidence(verdict, "the CPU of pid %d on %s waits for its GPU, by polling it",
			     gpu->process->state.pid, process_host(gpu->process));
	else if (cpu->place != CPU_PLACE_UNKNOWN)
		add_evidence(verdict, "the CPU of pid %d on %s %s%s%s", gpu->process->state.pid,
			     process_host(gpu->process), places[cpu->place],
			     cpu->function ? ", in " : "", cpu->function ?: "");
}

struct phrase cpu_call_phrase(const struct gpu *gpu)
{
	const struct cpu_state *cpu = gpu_cpu(gpu);

	vec_for_each (thread, &gpu->process->state.stacks) {
		const struct stack_frame *call =
			cpu->place == CPU_IN_NCCL && cpu->function
				? call_stack_find(thread->native, cpu->function)
				: NULL;

		while (call && call-- > thread->native->frames.items) {
			if (place_of_name(call->function ?: "") == CPU_IN_CUDA)
				return phrase("%s, blocked in %s", cpu->function, call->function);
		}
	}
	return phrase("%s", cpu->function ?: cpu->place == CPU_IN_NCCL ? "NCCL" : "CUDA");
}

static void describe_root(struct verdict *verdict, const struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;

	if (edge && edge->reason != WAIT_LOCAL)
		add_evidence(verdict, "%s", wait_phrase(edge).text);
	if (gpu->process->state.disk_wait)
		add_evidence(verdict, "a thread of pid %d is in disk wait, in %s",
			     gpu->process->state.pid,
			     *gpu->process->state.disk_wait ? gpu->process->state.disk_wait
							    : "the kernel");
	if (gpu->busy)
		add_evidence(
			verdict,
			"pid %d does make progress with other work, so it may only be far behind",
			gpu->process->state.pid);
}

/* PyTorch leaves out the calls of its own set-up, and its log has its own numbers. */
static void describe_counts(struct verdict *verdict, const struct member *member,
			    const struct member *waiter)
{
	const struct process_group *behind = group_of_comm(&member->process->state, member->hash),
				   *ahead = group_of_comm(&waiter->process->state, waiter->hash);
	bool by_torch = behind && ahead && behind->collectives < ahead->collectives;
	uint64_t count = by_torch ? behind->collectives : member->launches;

	add_evidence(verdict,
		     "rank %d has launched %" PRIu64
		     " collective%s on %s, and rank %d has launched %" PRIu64,
		     member_number(member), count, plural(count),
		     by_torch ? behind->name : "this communicator", member_number(waiter),
		     by_torch ? ahead->collectives : waiter->launches);
}

/* What shows that the GPU's rank has not made the call. */
static void describe_lag(struct verdict *verdict, const struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;

	for (size_t i = 0; i < gpu->member_count; i++) {
		const struct member *member = gpu->members[i];

		if (member->comm != verdict->comm)
			continue;
		if (member->state->phase == PHASE_CLOSING && !gpu_closer(gpu))
			add_evidence(verdict, "rank %d is already destroying the communicator",
				     member_number(member));
		if (edge->reason == WAIT_CONNECT)
			add_evidence(verdict, "rank %d is not connecting", member_number(member));
		else if (edge->reason == WAIT_CPU)
			describe_cpu(verdict, edge->waiter->gpu);
		else if ((edge->end && !op_is_numbered(edge->end->op)) ||
			 member->state->shares_proxy || member->state->proxied > member->launches)
			add_evidence(verdict, "rank %d has no such operation pending",
				     member_number(member));
		else
			describe_counts(verdict, member, edge->waiter);
	}
	describe_cpu(verdict, gpu);
	if (edge->reason > WAIT_BEHIND)
		describe_root(verdict, gpu);
	else
		add_evidence(
			verdict,
			"this rests on %s: no operation reaches a proxy, so completion cannot be seen",
			edge->reason == WAIT_CPU ? "where the CPUs are" : "launch counts");
}

void conclude_no_call(struct verdict *verdict, const gpu_list *roots, const struct gpu *gpu)
{
	bool has_local_calls = false;

	name_roots(verdict, roots);
	describe_lag(verdict, gpu);
	for (size_t i = 0; i < gpu->member_count; i++)
		has_local_calls |=
			gpu->members[i]->local && comm_is_one_node(gpu->members[i]->comm);
	if (has_local_calls && gpu_cpu(gpu)->place == CPU_PLACE_UNKNOWN)
		add_evidence(
			verdict,
			"its CPU was not seen; if that waits for its GPU, the cause may be another GPU of its node");
	if (roots->len == 1 && lacks_descriptors(&gpu->process->state)) {
		verdict->finding.action = ACTION_FIX_CONFIGURATION;
		conclude(verdict, FINDING_NOT_LAUNCHED, DESCRIPTOR_ADVICE,
			 "%s has run out of file descriptors, %s", roots_phrase(verdict).text,
			 gpu->vertex.awaited_by->reason == WAIT_CONNECT &&
					 gpu->process->state.warning
				 ? "so its part of the call that the others wait in has failed"
				 : "and has not launched the call that the others wait in");
	} else if (roots->len == 1 && gpu_closer(gpu)) {
		conclude(
			verdict, FINDING_NOT_LAUNCHED, CLEAN_UP_ADVICE,
			"%s is closing its communicator, and never made the call that the others wait in",
			roots_phrase(verdict).text);
	} else {
		if (gpu_cpu(gpu)->place == CPU_PLACE_UNKNOWN &&
		    gpu_cpu(gpu)->activity != CPU_LAUNCHING && !gpu->process->state.stacks.len)
			verdict->finding.action = ACTION_INVESTIGATE;
		conclude_not_launched(verdict, roots_phrase(verdict));
	}
}

void conclude_blocked(struct verdict *verdict, const gpu_list *roots, const struct gpu *gpu)
{
	name_roots(verdict, roots);
	describe_lag(verdict, gpu);
	verdict->finding.action = ACTION_INVESTIGATE;
	conclude(verdict, FINDING_NOT_LAUNCHED, BLOCKED_CALL_ADVICE,
		 "%s has not launched the call that the others wait in: it is inside %s",
		 roots_phrase(verdict).text, cpu_call_phrase(gpu).text);
}

void conclude_held_back(struct verdict *verdict, const gpu_list *roots, const struct gpu *gpu)
{
	struct rank_id who = gpu_id(verdict, gpu);

	/* Ranks on other nodes are further on, so these GPUs are not merely in a long computation.
	 */
	if (cpu_waits_for_gpu(gpu_cpu(gpu)) && !comm_is_one_node(verdict->job->comms.items[0])) {
		name_roots(verdict, roots);
		describe_lag(verdict, gpu);
		conclude(
			verdict, FINDING_GPU_STALLED, GPU_ADVICE,
			"the GPU of %s does not finish earlier work, for which a CPU waits before it makes the next call",
			roots_phrase(verdict).text);
		return;
	}
	vec_for_each (root, roots)
		name_gpu(verdict, &verdict->finding.candidates, *root);
	describe_lag(verdict, gpu);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"See what its CPU is doing, with {stacks}. If it waits for its GPU, any candidate's GPU may be the cause: look for an Xid in dmesg.",
		"the job is stuck; %s has not made the next call, but %s", rank_phrase(&who).text,
		cpu_waits_for_gpu(gpu_cpu(gpu)) ? "only because it is waiting for its GPU"
						: "it may be waiting for its GPU");
}

/* What shows that this GPU, of those on its node, is the one. False if nothing does. */
static bool describe_suspect(struct verdict *verdict, const struct member *member)
{
	const struct end *send = member->starved_send;

	if (member->unreached && !member->begun)
		add_evidence(verdict, "rank %d has launched %s, and its GPU has not started it",
			     member_number(member), operation_phrase(member->unreached).text);
	else if (send && member->starved_next)
		add_evidence(
			verdict,
			"on channel %d of %s, each GPU from rank %d to rank %d has sent its own chunk, but rank %d's has not reached rank %d: %s",
			send->op->channel, operation_phrase(send).text,
			member_number(member->starved_next), member_number(send->member),
			member_number(member), member_number(member->starved_next),
			member->begun
				? "both GPUs have started, so the NVLink between them may be dead"
				: "its GPU has not started, or the NVLink between them is dead");
	else
		return false;
	return true;
}

static void describe_unblocked(struct verdict *verdict, const struct end *end)
{
	const struct nccl_op *op = end->op;

	if (op->send)
		add_evidence(
			verdict,
			"rank %d has launched %s, and has room to send to %s on channel %d; %u of %u steps have come from its GPU",
			member_number(end->member), operation_phrase(end).text,
			comm_rank_phrase(end->member->comm, op->peer).text, op->channel,
			op->transmitted, op->steps);
	else
		add_evidence(verdict,
			     "rank %d has launched %s; data up to step %" PRIu64
			     " has arrived from %s on channel %d, and its GPU has taken %u",
			     member_number(end->member), operation_phrase(end).text,
			     end_delivered(end), comm_rank_phrase(end->member->comm, op->peer).text,
			     op->channel, op->done);
}

/*
 * A chunk that does not arrive may be lost on the way, so the rank that lacks it is a candidate. In
 * an NVLink domain it can be on another host, and then neither is singled out.
 */
static void name_starved(struct verdict *verdict, const struct member *sender,
			 const struct end *end)
{
	struct finding *finding = &verdict->finding;
	const struct member *next = sender->starved_send ? sender->starved_next : end->member;

	if (!next || next == sender || (sender->unreached && !sender->begun))
		return;
	if (strcmp(process_host(next->process), process_host(sender->process)) != 0) {
		list_rank(&finding->candidates, finding->culprits.listed.items[0]);
		finding->culprits.count = finding->culprits.listed.len = 0;
	}
	name_gpu(verdict, &finding->candidates, next->gpu);
}

void conclude_stalled(struct verdict *verdict, const gpu_list *roots, const struct gpu *gpu)
{
	const struct member *suspect = gpu->unblocked ? NULL : gpu->node_suspect;
	const struct end *end = unblocked_end(gpu);

	name_roots(verdict, roots);
	if (!suspect || !describe_suspect(verdict, suspect)) {
		describe_unblocked(verdict, end);
		if (suspect && roots->len == 1)
			add_evidence(
				verdict,
				"every other rank of its node has begun this collective; a dead NVLink to it or from it would look the same");
	}
	if (!gpu->stall_is_seen)
		add_evidence(
			verdict,
			"the snapshot does not say whether the GPU has filled its send, so a NIC that declines it would look the same");
	if (suspect && !suspect->has_collective &&
	    (suspect->state->has_graphs || !op_is_numbered(end->op)))
		add_evidence(
			verdict,
			"NCCL does not count this call, so a rank that never made it would look the same");
	if (end->op->queued)
		add_evidence(verdict, "at least %" PRIu32 " more operation%s queued behind it",
			     end->op->queued, end->op->queued == 1 ? " is" : "s are");
	describe_root(verdict, gpu);

	struct phrase who = roots_phrase(verdict);
	if (suspect && roots->len == 1)
		name_starved(verdict, suspect, end);
	conclude(verdict, FINDING_GPU_STALLED, GPU_ADVICE,
		 "the GPU of %s does not move, though its inputs are there",
		 (verdict->finding.culprits.count ? who : roots_phrase(verdict)).text);
}

void conclude_extra_call(struct verdict *verdict, const struct wait *edge)
{
	party_list ahead = { 0 }, behind = { 0 };

	for_each_member (member, verdict->comm)
		add_party(member->lags ? &behind : &ahead, member->gpu);
	name_parties(verdict, &verdict->finding.candidates, &ahead);
	add_side(verdict, "Ahead", &ahead);
	add_evidence(verdict, "%s", wait_phrase(edge).text);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look for a collective that only some ranks call, or for ranks with more batches than the rest. If there is neither, see what the other ranks' CPUs are doing.",
		"only %s made a call that %zu other ranks did not: %s",
		ranks_phrase(&verdict->finding.candidates).text, behind.len,
		add_side(verdict, "Behind", &behind).text);
	vec_free(&ahead);
	vec_free(&behind);
}
