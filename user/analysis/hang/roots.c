/* Verdicts that come from following the waits to where they end. */
#include "analysis/hang/roots.h"
#include "analysis/hang/life.h"

/* Whether all its waits are only presumed, from launch counts or from sharing a node. */
static bool only_presumed_waits(const struct gpu *gpu)
{
	for (uint32_t i = 0; i < gpu->vertex.edge_count; i++) {
		if (gpu->vertex.edges[i].begun || gpu->vertex.edges[i].reason > WAIT_BEHIND)
			return false;
	}
	return true;
}

/* Whether a send that waits for this rank's receive, or an idle end of its own, shows it to lag. */
static bool lag_is_seen(const struct wait *edge)
{
	return edge && edge->reason == WAIT_CALL && edge->end &&
	       (edge->end->op->send || edge->end->other);
}

enum cause cause_of(const struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;

	if (!vertex_is_final(&gpu->vertex) || (!edge && !gpu->waiting))
		return CAUSE_NONE;
	/*
	 * Waiting for a busy GPU is normal in a send or a receive, as between the stages of a
	 * pipeline. It is not normal inside a collective that has begun, so there being busy is no
	 * excuse.
	 */
	bool in_collective = edge && edge->begun && edge->reason != WAIT_CONNECT &&
			     !(edge->end && edge->end->op->p2p);
	if (gpu->busy && !in_collective)
		return (edge && edge->reason == WAIT_CONNECT) ||
				       (gpu->unclear && gpu->waiting && !gpu_could_advance(gpu))
			       ? CAUSE_UNKNOWN
			       : CAUSE_BUSY;
	if (gpu->unclear ||
	    (gpu->may_have_hidden_send && (gpu_could_advance(gpu) || !lag_is_seen(edge))))
		return CAUSE_UNKNOWN;
	if (gpu_could_advance(gpu))
		return only_presumed_waits(gpu) ? CAUSE_STALLED : CAUSE_UNKNOWN;
	if (!edge || gpu->vertex.edge_count)
		return CAUSE_UNKNOWN;
	return edge->reason == WAIT_CPU || edge->reason == WAIT_BEHIND || edge->reason >= WAIT_CALL
		       ? CAUSE_NO_CALL
		       : CAUSE_UNKNOWN;
}

/* Whether its CPU is seen to be held in CUDA or in NCCL, so that it cannot make its next call. */
static bool cpu_is_held(const struct gpu *gpu)
{
	/* One that is closing a communicator was never going to make another call on it. */
	if (gpu_closer(gpu))
		return false;
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->state->in_call)
			return true;
	}
	return cpu_waits_for_gpu(gpu_cpu(gpu)) || gpu_cpu(gpu)->place == CPU_IN_NCCL;
}

/* What a root may be waiting in, unseen, with the other GPUs of its node. */
enum hidden_call {
	HIDDEN_LAUNCH, /* none of its own: a neighbour's CPU may lag just as its own does */
	HIDDEN_LOCAL,  /* a call that reaches no proxy */
	HIDDEN_ANY,    /* also the end of a call whose network part is over */
};

/*
 * Adds the root's neighbours to the roots. A GPU can wait for a neighbour over NVLink unseen, and
 * its CPU can then block behind it, so any neighbour that shows no activity may be the real cause.
 * They are cleared if one of them has launched as many of their shared collectives and is provably
 * inside another operation: it has got past those collectives, which needed them all.
 */
static void add_hidden_peers(gpu_list *roots, struct gpu *root, enum hidden_call call)
{
	const struct wait *edge = root->vertex.awaited_by;
	const struct end *end = root->unblocked ?: edge ? edge->end : NULL;

	for (size_t i = 0; i < root->member_count && !root->stalled_midway; i++) {
		const struct member *member = root->members[i];
		bool by_p2p = end && end->op->p2p && end->member->comm == member->comm;
		bool cleared = false;

		if (!member->local || member->local->hidden_waits_checked ||
		    !(comm_is_one_node(member->comm) || by_p2p || call == HIDDEN_ANY))
			continue;
		member->local->hidden_waits_checked = true;
		vec_for_each (peer, &member->local->members)
			cleared |= !by_p2p && comm_is_one_node(member->comm) &&
				   (*peer)->gpu->blocked_inside &&
				   (*peer)->launches >= member->launches;
		vec_for_each (peer, &member->local->members) {
			struct gpu *gpu = (*peer)->gpu;

			if (!cleared && !gpu->is_root && !gpu->blocked_inside && !gpu->busy &&
			    (call != HIDDEN_LAUNCH ||
			     (!gpu->vertex.edge_count && !cpu_is_held(gpu)))) {
				gpu->is_root = true;
				*vec_push(roots) = gpu;
			}
		}
	}
}

/*
 * Whether something shows that this GPU should have advanced by now, such as another GPU that has
 * got further in the same operation. Without that, all may just be in a long computation.
 */
static bool stall_is_confirmed(const struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;
	const struct end *end = unblocked_end(gpu);
	const struct communicator *comm = end->member->comm;

	if (!gpu->stall_is_seen && comm->has_unreadable_fifo)
		return false;
	/* A begun send may be waiting for a receive that was dropped when an absent peer died. */
	if (end->op->send && op_begun(end->op) && comm->member_count < (size_t)comm->size)
		return false;
	return comm->begun || end_wait(end) == OP_DATA_UNREAD ||
	       (edge && (edge->begun || (edge->end && edge->end->op->p2p)));
}

/* Marks the GPUs that may be waiting over NVLink for a neighbour that is blocked elsewhere. */
static void mark_nvlink_waiters(const struct job_view *job)
{
	vec_for_each (comm, &job->comms) {
		bool may_wait = false;

		if (!comm_is_one_node(*comm))
			continue;
		for_each_member (member, *comm) {
			const struct vertex *vertex = &member->gpu->vertex;

			for (uint32_t i = 0; i < vertex->edge_count; i++)
				may_wait |= vertex->edges[i].reason != WAIT_BEHIND &&
					    vertex->edges[i].reason != WAIT_CPU;
		}
		for_each_member (member, *comm)
			member->gpu->may_wait_on_nvlink |= may_wait && !member->gpu->stalled_midway;
	}
}

static void find_roots(const struct job_view *job, bool with_nvlink_waiters, gpu_list *stalled,
		       gpu_list *not_launched)
{
	vec_for_each (gpu, &job->gpus) {
		enum cause cause = (*gpu)->may_wait_on_nvlink && !with_nvlink_waiters
					   ? CAUSE_NONE
					   : cause_of(*gpu);

		if (cause == CAUSE_NO_CALL)
			*vec_push(not_launched) = *gpu;
		else if (cause == CAUSE_STALLED && stall_is_confirmed(*gpu) &&
			 !((*gpu)->trainer && (*gpu)->trainer->awaits_peer))
			*vec_push(stalled) = *gpu;
	}
}

/*
 * Whether the roots lie in several NVLink groups, and some may be waiting unseen, over NVLink or
 * for a NIC. GPUs on several hosts seldom stall at once, so such waits are the likelier
 * explanation.
 */
static bool is_scattered(const gpu_list *roots)
{
	bool apart = false, may_wait = false;

	vec_for_each (root, roots) {
		apart |= gpu_nvlink_group(*root) != gpu_nvlink_group(roots->items[0]);
		may_wait |= (*root)->may_wait_on_nvlink || !(*root)->stall_is_seen;
	}
	return apart && may_wait;
}

/* The root that the evidence describes: if possible, one that a begun operation waits for. */
static struct gpu *best_root(const gpu_list *roots)
{
	vec_for_each (root, roots) {
		if ((*root)->vertex.awaited_by && (*root)->vertex.awaited_by->begun)
			return *root;
	}
	return roots->items[0];
}

static bool share_nvlink_group(const gpu_list *these, const gpu_list *those)
{
	bool shared = false;

	vec_for_each (gpu, these)
		gpu_nvlink_group(*gpu)->group_roots = 1;
	vec_for_each (gpu, those)
		shared |= gpu_nvlink_group(*gpu)->group_roots;
	vec_for_each (gpu, these)
		gpu_nvlink_group(*gpu)->group_roots = 0;
	return shared;
}

static void add_all_hidden_peers(gpu_list *roots, enum hidden_call call)
{
	vec_for_each (root, roots)
		(*root)->is_root = true;
	for (size_t i = 0, count = roots->len; i < count; i++)
		add_hidden_peers(roots, roots->items[i], call);
}

/* Whether some ranks have made a call that others have not. */
static bool calls_are_uneven(const struct job_view *job)
{
	vec_for_each (comm, &job->comms) {
		if ((*comm)->laggard_count)
			return true;
	}
	return false;
}

static void blame_stalled(struct verdict *verdict, gpu_list *roots)
{
	struct gpu *best = best_root(roots);

	verdict->comm = unblocked_end(best)->member->comm;
	add_all_hidden_peers(roots, HIDDEN_LOCAL);
	conclude_stalled(verdict, roots, best);
	/* NCCL does not record in which order a GPU has its communicators' calls. */
	if (best->may_wait_on_nvlink && calls_are_uneven(verdict->job)) {
		verdict->finding.action = ACTION_INVESTIGATE;
		add_evidence(
			verdict,
			"a call that only some ranks make would look the same, as this GPU may be waiting over NVLink");
	}
}

/*
 * A launch is the CPU's, and a CPU that reads a result waits for its GPU. So a rank that has not
 * made a call may be the victim of another GPU, in a call within its node. Where its CPU was not
 * seen, that doubt holds if only launch counts speak, or if neighbours lag together in sends and
 * receives.
 */
static bool may_wait_for_gpu(const struct job_view *job, struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;

	if (cpu_is_held(gpu))
		return true;
	if (edge->reason == WAIT_BEHIND)
		return gpu_cpu(gpu)->place != CPU_ELSEWHERE && comm_is_one_node(edge->waiter->comm);
	return edge->reason == WAIT_CALL && edge->end && edge->end->op->p2p &&
	       gpu_nvlink_group(gpu)->group_roots > 1 &&
	       !(gpu_cpu(gpu)->place == CPU_ELSEWHERE && job->waits_in_cuda);
}

/* Keeps only the roots that are not waiting for their GPUs. False, and no change, if none is left.
 */
static bool keep_idle_cpus(const struct job_view *job, gpu_list *roots)
{
	gpu_list idle = { 0 };

	vec_for_each (root, roots)
		gpu_nvlink_group(*root)->group_roots++;
	vec_for_each (root, roots) {
		if (!may_wait_for_gpu(job, *root))
			*vec_push(&idle) = *root;
	}
	vec_for_each (root, roots)
		gpu_nvlink_group(*root)->group_roots = 0;
	if (!idle.len)
		return false;
	vec_free(roots);
	*roots = idle;
	return true;
}

/*
 * Whether it is inside an NCCL call, and every neighbour has got further, to a wait for its GPU. A
 * neighbour's stalled GPU could fill its queue of launches, but would have filled theirs too.
 */
static bool is_blocked_in_call(const gpu_list *roots, const struct gpu *gpu)
{
	vec_for_each (root, roots) {
		if (gpu_cpu(*root)->place != (*root == gpu ? CPU_IN_NCCL : CPU_IN_CUDA))
			return false;
	}
	return true;
}

static void blame_laggards(struct verdict *verdict, gpu_list *roots)
{
	bool some_idle = keep_idle_cpus(verdict->job, roots);
	struct gpu *best = best_root(roots);
	const struct wait *edge = best->vertex.awaited_by;

	verdict->comm = edge->waiter->comm;
	if (2 * verdict->comm->laggard_count > (size_t)verdict->comm->size && !cpu_is_held(best)) {
		conclude_extra_call(verdict, edge);
		return;
	}
	bool is_alone = roots->len == 1;
	add_all_hidden_peers(roots, some_idle ? HIDDEN_LAUNCH : HIDDEN_ANY);
	if (is_alone && !some_idle && is_blocked_in_call(roots, best)) {
		roots->len = 1;
		conclude_blocked(verdict, roots, best);
		return;
	}
	(some_idle ? conclude_no_call : conclude_held_back)(verdict, roots, best);
}

/*
 * Gives not-launched or gpu-stalled if the waits end at GPUs that show that cause. A GPU that may
 * be waiting over NVLink is considered only if there is no other root.
 */
bool rule_root(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	gpu_list stalled = { 0 }, not_launched = { 0 };

	mark_nvlink_waiters(verdict->job);
	find_roots(verdict->job, false, &stalled, &not_launched);
	if (!stalled.len && !not_launched.len)
		find_roots(verdict->job, true, &stalled, &not_launched);
	if (is_scattered(&stalled))
		stalled.len = 0;
	/*
	 * A rank's CPU may block behind a stalled neighbour before it can make its call. So within
	 * one NVLink group, the stalled GPU is blamed.
	 */
	if (not_launched.len && !share_nvlink_group(&stalled, &not_launched))
		blame_laggards(verdict, &not_launched);
	else if (stalled.len)
		blame_stalled(verdict, &stalled);
	vec_free(&stalled);
	vec_free(&not_launched);
	return verdict->finding.summary;
}
