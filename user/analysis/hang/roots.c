/* Verdicts that come from following the waits to where they end. */
#include "analysis/hang/links.h"
#include "analysis/hang/rules.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

typedef VEC(struct gpu *) gpu_list;

/* Why the waits end at a GPU. */
enum cause {
	CAUSE_NONE,    /* they do not end there */
	CAUSE_BUSY,    /* it is at work on something else, and may yet come */
	CAUSE_UNKNOWN, /* it, or the cycle that it is in, shows no reason */
	CAUSE_STALLED, /* it has an operation with all that it needs, and does not advance it */
	CAUSE_NO_CALL, /* it has not launched the operation that others wait in */
};

/* Whether all its waits are only presumed, from launch counts or from sharing a node. */
static bool only_presumed_waits(const struct gpu *gpu)
{
	for (uint32_t i = 0; i < gpu->vertex.edge_count; i++) {
		if (gpu->vertex.edges[i].begun || gpu->vertex.edges[i].reason > WAIT_BEHIND)
			return false;
	}
	return true;
}

static enum cause cause_of(const struct gpu *gpu)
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
	if (gpu->unclear)
		return CAUSE_UNKNOWN;
	if (gpu_could_advance(gpu))
		return only_presumed_waits(gpu) ? CAUSE_STALLED : CAUSE_UNKNOWN;
	if (!edge || gpu->vertex.edge_count)
		return CAUSE_UNKNOWN;
	return edge->reason == WAIT_BEHIND || edge->reason >= WAIT_CALL ? CAUSE_NO_CALL
									: CAUSE_UNKNOWN;
}

static const struct end *unblocked_end(const struct gpu *gpu)
{
	return gpu->unblocked ?: gpu->node_suspect->local->unblocked;
}

/*
 * Adds the root's neighbours to the roots. A GPU can wait for a neighbour over NVLink unseen, and
 * its CPU can then block behind it, so any neighbour that shows no activity may be the real cause.
 * They are cleared if one of them has launched as many of their shared collectives and is provably
 * inside another operation: it has got past those collectives, which needed them all.
 */
static void add_hidden_peers(gpu_list *roots, struct gpu *root, enum cause cause)
{
	const struct wait *edge = root->vertex.awaited_by;
	const struct end *end = root->unblocked ?: edge ? edge->end : NULL;

	for (size_t i = 0; i < root->member_count && !root->stalled_midway; i++) {
		const struct member *member = root->members[i];
		bool by_p2p = end && end->op->p2p && end->member->comm == member->comm;
		bool cleared = false;

		if (!member->local || member->local->hidden_waits_checked ||
		    !(comm_is_one_node(member->comm) || by_p2p))
			continue;
		member->local->hidden_waits_checked = true;
		vec_for_each (peer, &member->local->members)
			cleared |= !by_p2p && (*peer)->gpu->blocked_inside &&
				   (*peer)->launches >= member->launches;
		vec_for_each (peer, &member->local->members) {
			struct gpu *gpu = (*peer)->gpu;

			if (!cleared && !gpu->is_root && !gpu->blocked_inside && !gpu->busy &&
			    (cause == CAUSE_STALLED || !gpu->vertex.edge_count)) {
				gpu->is_root = true;
				*vec_push(roots) = gpu;
			}
		}
	}
}

/*
 * A root that is the only one in its NVLink group is a culprit. Where a group has several, their
 * host is the culprit and they are the candidates.
 */
static void name_roots(struct verdict *verdict, const gpu_list *roots)
{
	vec_for_each (root, roots)
		gpu_nvlink_group(*root)->group_roots++;
	vec_for_each (root, roots) {
		struct gpu *nvlink_group = gpu_nvlink_group(*root);

		if (nvlink_group->group_roots > 1)
			list_rank(&verdict->finding.culprits,
				  rank_id_of(process_host((*root)->process), 0));
		name_gpu(verdict,
			 nvlink_group->group_roots == 1 ? &verdict->finding.culprits
							: &verdict->finding.candidates,
			 *root);
		nvlink_group->group_roots = 0;
	}
}

static struct phrase roots_phrase(const struct verdict *verdict)
{
	if (!verdict->finding.candidates.count)
		return ranks_phrase(&verdict->finding.culprits);
	if (verdict->finding.culprits.count == 1)
		return phrase("at least one of %s",
			      ranks_phrase(&verdict->finding.candidates).text);
	return phrase("ranks on %zu hosts", verdict->finding.culprits.count);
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
	if (verdict->finding.candidates.count)
		add_evidence(
			verdict,
			"these ranks can wait for each other over NVLink, where nothing shows");
}

static void conclude_no_call(struct verdict *verdict, const struct gpu *gpu)
{
	const struct wait *edge = gpu->vertex.awaited_by;

	for (size_t i = 0; i < gpu->member_count; i++) {
		const struct member *member = gpu->members[i];
		bool p2p = edge->end && edge->end->op->p2p;

		if (member->comm != verdict->comm)
			continue;
		if (member->state->phase == PHASE_CLOSING)
			add_evidence(verdict, "rank %d is already destroying the communicator",
				     member->rank);
		if (edge->reason == WAIT_CONNECT)
			add_evidence(verdict, "rank %d is not connecting", member->rank);
		else if (p2p || member->state->shares_proxy ||
			 member->state->proxied > member->launches)
			add_evidence(verdict, "rank %d has no such operation pending",
				     member->rank);
		else
			add_evidence(
				verdict,
				"rank %d has launched %" PRIu64
				" collective%s on this communicator, and rank %d has launched %" PRIu64,
				member->rank, member->launches, plural(member->launches),
				edge->waiter->rank, edge->waiter->launches);
	}
	if (edge->reason != WAIT_BEHIND)
		describe_root(verdict, gpu);
	else
		add_evidence(
			verdict,
			"this rests on launch counts: no operation reaches a proxy, so completion cannot be seen");
	conclude(
		verdict, FINDING_NOT_LAUNCHED,
		"See what its CPU is doing, with `py-spy dump --pid PID` or `gdb -p PID` on its host: a data loader, a lock or a branch is usual.",
		"%s never made the call that the others wait in", roots_phrase(verdict).text);
}

static void conclude_stalled(struct verdict *verdict, const struct gpu *gpu)
{
	const struct end *end = unblocked_end(gpu);
	const struct nccl_op *op = end->op;

	if (op->send)
		add_evidence(
			verdict,
			"rank %d has launched %s, and has room to send to rank %d on channel %d; %u of %u steps have come from its GPU",
			op->rank, operation_phrase(end).text, op->peer, op->channel,
			op->transmitted, op->steps);
	else
		add_evidence(verdict,
			     "rank %d has launched %s; data up to step %" PRIu64
			     " has arrived from rank %d on channel %d, and its GPU has taken %u",
			     op->rank, operation_phrase(end).text, end_delivered(end), op->peer,
			     op->channel, op->done);
	if (!gpu->unblocked && !verdict->finding.candidates.count)
		add_evidence(verdict, "every other rank of its node has begun this collective");
	if (op_is_obscure(op))
		add_evidence(
			verdict,
			"the GPU's FIFO could not be read, so a NIC that declines the send would look the same");
	if (op->queued)
		add_evidence(verdict, "at least %" PRIu32 " more operation%s queued behind it",
			     op->queued, op->queued == 1 ? " is" : "s are");
	describe_root(verdict, gpu);
	conclude(
		verdict, FINDING_GPU_STALLED,
		"Run nvidia-smi and look for an Xid in dmesg on that host; if the GPU is well, an earlier kernel or event holds up its stream.",
		"the GPU of %s does not move, though its inputs are there",
		roots_phrase(verdict).text);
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
				may_wait |= vertex->edges[i].reason != WAIT_BEHIND;
		}
		for_each_member (member, *comm)
			member->gpu->may_wait_on_nvlink |= may_wait && !member->gpu->stalled_midway;
	}
}

/* When most ranks did not make a call, those that did may be the ones at fault. */
static void conclude_extra_call(struct verdict *verdict, const struct wait *edge)
{
	for_each_member (member, verdict->comm) {
		if (!member->lags)
			name_gpu(verdict, &verdict->finding.candidates, member->gpu);
	}
	add_evidence(verdict, "%s", wait_phrase(edge).text);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look for a collective that only some ranks call. If there is none, see what the other ranks' CPUs are doing.",
		"only %s made a call that %zu other ranks did not",
		ranks_phrase(&verdict->finding.candidates).text, verdict->comm->laggard_count);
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
		else if (cause == CAUSE_STALLED && stall_is_confirmed(*gpu))
			*vec_push(stalled) = *gpu;
	}
}

/*
 * Whether the roots lie in several NVLink groups, and some may be waiting over NVLink. GPUs on
 * several hosts seldom stall at once, so unseen waits are the likelier explanation.
 */
static bool is_scattered(const gpu_list *roots)
{
	bool apart = false, may_wait = false;

	vec_for_each (root, roots) {
		apart |= gpu_nvlink_group(*root) != gpu_nvlink_group(roots->items[0]);
		may_wait |= (*root)->may_wait_on_nvlink;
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

static void blame(struct verdict *verdict, gpu_list *roots, enum cause cause)
{
	struct gpu *best = best_root(roots);
	const struct wait *edge = best->vertex.awaited_by;

	verdict->comm =
		cause == CAUSE_STALLED ? unblocked_end(best)->member->comm : edge->waiter->comm;
	if (cause == CAUSE_NO_CALL &&
	    2 * verdict->comm->laggard_count > (size_t)verdict->comm->size) {
		conclude_extra_call(verdict, edge);
		return;
	}
	vec_for_each (root, roots)
		(*root)->is_root = true;
	for (size_t i = 0, count = roots->len; i < count; i++)
		add_hidden_peers(roots, roots->items[i], cause);
	name_roots(verdict, roots);
	(cause == CAUSE_STALLED ? conclude_stalled : conclude_no_call)(verdict, best);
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
		blame(verdict, &not_launched, CAUSE_NO_CALL);
	else if (stalled.len)
		blame(verdict, &stalled, CAUSE_STALLED);
	vec_free(&stalled);
	vec_free(&not_launched);
	return verdict->finding.summary;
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
	return !narrowly || gpu->unclear || (gpu_could_advance(gpu) && !gpu->blocked_inside);
}

static void describe_doubt(struct verdict *verdict, const struct gpu *gpu)
{
	struct rank_id who = gpu_id(verdict, gpu);

	if (gpu->unclear)
		add_evidence(verdict, "%s %s%s%s", rank_phrase(&who).text, gpu->unclear,
			     gpu->process->state.problem.text ? ": " : "",
			     gpu->process->state.problem.text ?: "");
	else if (gpu->vertex.edge_count)
		add_evidence(verdict, "%s", wait_phrase(gpu->vertex.edges).text);
	else if (gpu_could_advance(gpu))
		add_evidence(verdict, "%s has launched %s, and its GPU has not begun it",
			     rank_phrase(&who).text, operation_phrase(unblocked_end(gpu)).text);
	else if (gpu->vertex.awaited_by)
		add_evidence(verdict, "%s", wait_phrase(gpu->vertex.awaited_by).text);
}

/*
 * The last rule: a stuck job that no other rule explains is inconclusive, with candidates. It does
 * not apply if the waits lead to busy GPUs, unless a doubtful GPU is unclear or is itself busy.
 */
bool rule_unexplained(UNUSED const struct cluster *cluster, struct verdict *verdict)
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
		unclear |= doubtful && gpu->unclear;
		must_report |= doubtful && (gpu->unclear || gpu->busy);
	}
	if (busy && !must_report)
		return false;
	vec_for_each (gpu, &job->gpus) {
		if (is_doubtful(*gpu, narrow)) {
			describe_doubt(verdict, *gpu);
			name_gpu(verdict, &verdict->finding.candidates, *gpu);
		}
	}
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"Look at the candidates' logs and stacks, and run this again with a longer --wait.",
		"the job is stuck, %s",
		unclear ? "and the waits lead to ranks of which too little can be seen"
		: cycle ? "and its ranks wait for each other; NCCL does not show which of its operations each GPU is in"
		: narrow
			? "but no one GPU stands out from those that have not begun their work: they may be in a long computation"
			: "but the waits lead to no rank that shows a fault");
	return true;
}
