/* Follows PyTorch's unfinished calls to the ranks that they wait for. torch_rules.h has an example.
 */
#include "analysis/hang/torch_rules.h"
#include "analysis/hang/unread.h"
#include "model/whereabouts.h"
#include <inttypes.h>
#include <string.h>

/* What keeps an awaited rank from the call, in the order in which they are blamed. */
enum hold {
	HOLD_CPU,	    /* it has not made the call, and has nothing else to wait for */
	HOLD_GPU,	    /* its GPU runs no call of NCCL's, and has not reached this one */
	HOLD_CPU_WITH_WORK, /* it has not made the call; it has others pending, but does not wait */
	HOLD_COUNT,
	HOLD_OTHER_RANKS = HOLD_COUNT, /* it may be waiting for another rank */
};

/* A rank that a call waits for, and one that waits. */
struct awaited {
	const struct group_member *member, *waiter;
};

typedef VEC(struct awaited) awaited_list;

/* Whether its GPU may be in a kernel of NCCL's that PyTorch does not list. */
static bool may_run_unlisted_work(const struct trainer_process *trainer)
{
	const struct process_state *process = &trainer->process->state;

	vec_for_each (comm, &process->comms) {
		if (comm->key.size > 1 &&
		    (comm->has_graphs || ((comm_launched(comm) || comm->proxied) &&
					  !group_of_comm(process, comm->key.hash))))
			return true;
	}
	return !trainer->is_tracked || process_is_unread(trainer->process) ||
	       (trainer->gpu && trainer->gpu->blocked_inside);
}

static bool is_setting_up(const struct trainer_process *trainer)
{
	vec_for_each (comm, &trainer->process->state.comms) {
		if (comm->phase != PHASE_READY || comm->connecting.len || comm->in_call)
			return true;
	}
	/* Without its communicators, only its stack shows that it waits for one to be made. */
	const struct thread_stack *thread = telling_thread(&trainer->process->state);
	return waits_for_other_cpus(trainer) ||
	       (process_is_unread(trainer->process) && thread && may_wait_for_ranks(thread));
}

/* Where the looks during the watch did not settle it, a last one inside CUDA or NCCL still counts.
 */
static enum cpu_place place_of(const struct trainer_process *trainer)
{
	const struct process_state *process = &trainer->process->state;
	const struct thread_stack *thread = telling_thread(process);
	enum cpu_place last = thread ? gpu_library_place(thread->native) : CPU_ELSEWHERE;

	/* An unread rank is blamed only if it is seen elsewhere, as one that never ran has been. */
	if (!process->cpu.place && process_is_unread(trainer->process) && thread &&
	    thread->stillness == THREAD_SLEPT && thread->native && thread->native->complete)
		return last;
	if (process->cpu.place || last == CPU_ELSEWHERE || process->cpu.activity == CPU_LAUNCHING)
		return process->cpu.place;
	return last;
}

static enum hold hold_of(const struct awaited *awaited)
{
	const struct trainer_process *trainer = awaited->member->trainer;
	const struct cpu_state *cpu = &trainer->process->state.cpu;
	enum cpu_place place = place_of(trainer);
	const struct torch_work *due = awaited->waiter->work;
	bool waits_for_gpu = place == CPU_IN_CUDA || cpu_waits_for_gpu(cpu);
	bool has_called = awaited->member->work;

	if (!process_is_witness(trainer->process) || !trainer->process->state.torch.known)
		return HOLD_OTHER_RANKS;
	if (!trainer->running && (trainer->queued || waits_for_gpu)) {
		/* Only a GPU that has got further shows that this one is not in a long computation.
		 */
		bool is_confirmed = work_has_started(due) || due->state == WORK_FAILED;

		if (is_confirmed && !trainer->moved && !may_run_unlisted_work(trainer))
			return HOLD_GPU;
	}
	if (has_called || waits_for_gpu || place == CPU_IN_NCCL || is_setting_up(trainer))
		return HOLD_OTHER_RANKS;
	/* A pipeline's stage waits for a busy neighbour as a matter of course. */
	if (work_may_be_p2p(due) && (trainer->moved || cpu->activity == CPU_LAUNCHING))
		return HOLD_OTHER_RANKS;
	if (!trainer->running && !trainer->queued &&
	    (place == CPU_ELSEWHERE || !may_run_unlisted_work(trainer)))
		return HOLD_CPU;
	return place == CPU_ELSEWHERE ? HOLD_CPU_WITH_WORK : HOLD_OTHER_RANKS;
}

static bool has_not_started(const struct group_member *member)
{
	return member->work && member->work->state == WORK_NOT_STARTED;
}

/* The one rank that a send or a receive can be waiting for; NULL if that is not known. */
static const struct group_member *p2p_partner(const struct group_member *member,
					      const struct group_member *only_idle)
{
	const struct group_member *peer =
		member->work->direction ? group_member_at(member->group, member->work->peer)
					: only_idle;

	return peer && (!peer->state->pending_count || has_not_started(peer)) ? peer : NULL;
}

static void find_p2p_partners(const struct group_view *group, awaited_list *found)
{
	const struct group_member *idle = NULL;
	size_t idle_count = group->members->state->size - group->member_count;

	for_each_group_member (member, group) {
		if (!member->trainer->running) {
			idle = member;
			idle_count++;
		}
	}
	for_each_group_member (member, group) {
		const struct group_member *peer =
			member->work && work_may_be_p2p(member->work) &&
					work_may_be_running(member->work)
				? p2p_partner(member, idle_count == 1 ? idle : NULL)
				: NULL;

		if (peer)
			*vec_push(found) = (struct awaited){ peer, member };
	}
}

static void find_awaited(const struct group_view *group, awaited_list *found)
{
	const struct group_member *waiter = group->waiter;
	size_t before = found->len, lagging = 0;

	if (work_may_be_p2p(waiter->work)) {
		find_p2p_partners(group, found);
		return;
	}
	for_each_group_member (member, group) {
		bool lags = group_member_lags(member) && !member->work;

		lagging += lags && !member->trainer->running;
		if (lags || (has_not_started(member) && work_may_be_running(waiter->work)))
			*vec_push(found) = (struct awaited){ member, waiter };
	}
	/* When most ranks have not made a call, the fault may as well be with those that have. */
	if (2 * lagging > (size_t)waiter->state->size)
		found->len = before;
}

static void describe_lag(struct verdict *verdict, const struct awaited *root)
{
	const struct group_member *member = root->member;

	describe_work(verdict, root->waiter);
	if (member->work)
		describe_work(verdict, member);
	else if (work_may_be_p2p(root->waiter->work))
		add_evidence(verdict, "rank %d has no call pending in %s", member->trainer->rank,
			     member->state->name);
	else
		add_evidence(verdict, "the last collective that rank %d made in %s is #%" PRIu64,
			     member->trainer->rank, member->state->name,
			     member->state->collectives);
	if (member->trainer->queued && member->trainer->queued != member)
		describe_work(verdict, member->trainer->queued);
}

static void blame_cpus(struct verdict *verdict, const awaited_list *roots)
{
	const struct trainer_process *first = roots->items->member->trainer;
	const struct cpu_state *cpu = &first->process->state.cpu;

	vec_for_each (root, roots)
		name_trainer(verdict, &verdict->finding.culprits, root->member->trainer);
	mark_work_waiters(verdict->job);
	conclude_not_launched(verdict, ranks_phrase(&verdict->finding.culprits));
	if (first->moved || cpu->activity == CPU_LAUNCHING) {
		verdict->finding.action = ACTION_WAIT;
		add_evidence(
			verdict,
			"rank %d does make progress with other work, so it may only be far behind",
			first->rank);
	} else if (cpu->place == CPU_PLACE_UNKNOWN &&
		   !verdict->finding.culprits.listed.items->thread) {
		verdict->finding.action = ACTION_INVESTIGATE;
		free(verdict->finding.advice);
		verdict->finding.advice = xstrdup(
			"Its CPU was not seen: run {stacks}. If it waits for its GPU, that GPU is the cause.");
	}
}

/*
 * GPUs can also wait for each other in kernels that are not NCCL's, as with symmetric memory. So of
 * several, none is singled out. False, and no change, unless they share a host.
 */
static bool blame_gpus(struct verdict *verdict, const awaited_list *roots)
{
	const struct trainer_process *first = roots->items->member->trainer;
	struct finding *finding = &verdict->finding;
	struct rank_list *list = roots->len == 1 ? &finding->culprits : &finding->candidates;

	vec_for_each (root, roots) {
		if (strcmp(process_host(root->member->trainer->process),
			   process_host(first->process)) != 0)
			return false;
	}
	describe_lag(verdict, roots->items);
	vec_for_each (root, roots)
		name_trainer(verdict, list, root->member->trainer);
	if (roots->len > 1)
		list_rank(&finding->culprits, rank_id_of(process_host(first->process), 0));
	conclude(
		verdict, FINDING_GPU_STALLED, GPU_ADVICE, "the GPU of %s%s %s",
		roots->len > 1 ? "at least one of " : "", ranks_phrase(list).text,
		roots->items->member->work
			? "has not started the call that the others are in"
			: "does not finish earlier work, which keeps its rank from the call that the others are in");
	return true;
}

/* Sorts the awaited ranks by what holds them, each process once. */
static void find_roots(const struct job_groups *groups, awaited_list roots[HOLD_COUNT])
{
	awaited_list awaited = { 0 };

	vec_for_each (group, &groups->groups) {
		if (group->waiter)
			find_awaited(group, &awaited);
	}
	/* A call that a GPU has started tells most, so those waiters come first. */
	for (int started = 1; started >= 0; started--) {
		vec_for_each (each, &awaited) {
			struct trainer_process *trainer = each->member->trainer;

			if (trainer->is_root ||
			    started != (each->waiter->trainer->running == each->waiter))
				continue;

			enum hold hold = hold_of(each);
			if (hold == HOLD_OTHER_RANKS)
				continue;
			trainer->is_root = true;
			*vec_push(&roots[hold]) = *each;
		}
	}
	vec_for_each (each, &awaited)
		each->member->trainer->is_root = false;
	vec_free(&awaited);
}

/* Applies if PyTorch's unfinished calls wait for ranks that wait for nobody. */
bool rule_pending_work(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	awaited_list roots[HOLD_COUNT] = { 0 };
	const struct verdict before = *verdict;
	enum hold hold = 0;

	find_roots(verdict->groups, roots);
	while (hold < HOLD_COUNT && !roots[hold].len)
		hold++;
	if (hold < HOLD_COUNT) {
		verdict_take_group(verdict, roots[hold].items->waiter);
		if (hold != HOLD_GPU) {
			describe_lag(verdict, roots[hold].items);
			blame_cpus(verdict, &roots[hold]);
		} else if (!blame_gpus(verdict, &roots[hold])) {
			*verdict = before;
		}
	}
	for (size_t i = 0; i < HOLD_COUNT; i++)
		vec_free(&roots[i]);
	return verdict->finding.summary;
}
