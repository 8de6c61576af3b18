/*
 * Turns what stands still in a job into wait edges. rules.h has an example, and docs/snapshots.md
 * gives the rules in words.
 */
#include "analysis/hang/waits.h"
#include "base/sort_keys.h"

/* Far above any algorithm's ends on one channel of one node; it bounds the work on bad input. */
enum { MAX_WORK_ENDS = 1024 };

void add_edge(wait_list *edges, struct wait edge)
{
	struct gpu *gpu = edge.from->gpu;

	if (gpu) {
		gpu->waiting = true;
		gpu->blocked_inside |= edge.begun;
	}
	*vec_push(edges) = edge;
}

/* The first reason is the one that is kept. */
static void mark_unclear(struct gpu *gpu, const char *why)
{
	gpu->unclear = gpu->unclear ?: why;
}

static void survey_ends(struct job_view *job, struct communicator *comm)
{
	for_each_member (member, comm)
		member->oldest_op = UINT64_MAX;
	for_each_end (end, comm) {
		struct member *member = end->member;

		if (end->link->motion == MOTION_MOVED) {
			job->moving = member->gpu->busy = true;
			comm->moving |= !end->op->p2p;
		}
		member->has_stuck_end |= end->link->motion == MOTION_STUCK;
		comm->has_unreadable_fifo |= end->op->send && end->op->slot == SLOT_UNREADABLE;
		if (end->op->finished || end->op->p2p)
			continue;
		member->has_collective = true;
		if (op_is_numbered(end->op))
			member->oldest_op = MIN(member->oldest_op, end->op->op_count);
		else
			member->has_all_gather_v = true;
	}
}

static const char *why_ambiguous(const struct member *member)
{
	const struct communicator *comm = member->comm;
	bool has_twin = (member > comm->members && member[-1].process == member->process) ||
			(member + 1 < comm->members + comm->member_count &&
			 member[1].process == member->process);

	return has_twin
		       ? "has two communicators with one hash, which NCCL before 2.23 gives to splits of one colour; their operations cannot be told apart"
		       : "shares its communicator's hash and rank with another; give the snapshots of one job, taken at one time";
}

/*
 * A rank's waits cannot be followed unless its whole node was seen. It may be waiting for a
 * neighbour over NVLink, and with PXN its sends may be in that neighbour's process.
 */
static void survey_node(const struct node *node)
{
	bool whole = (int)node->members.len == node->members.items[0]->state->local_ranks;
	bool cut_short = false;

	vec_for_each (member, &node->members) {
		const struct seen_process *process = (*member)->process;

		whole &= !process->incomplete ||
			 (process->run->complete && !process->state.problem.text);
		cut_short |= process->incomplete;
	}
	vec_for_each (member, &node->members) {
		if (!whole)
			mark_unclear((*member)->gpu, NEIGHBOUR_UNSEEN);
		(*member)->gpu->may_have_hidden_send |= cut_short;
	}
}

static void survey_members(struct job_view *job, struct communicator *comm)
{
	for_each_member (member, comm) {
		struct gpu *gpu = member->gpu;
		bool initializing =
			member->state->phase == PHASE_INITIALIZING && !member->state->moved;

		job->moving |= member->state->moved;
		job->waits_in_cuda |= cpu_waits_for_gpu(gpu_cpu(gpu));
		/*
		 * A CPU can go on launching behind a stalled GPU. So new launches count as progress
		 * only if none of the rank's operations is stuck, which a shared proxy does not
		 * show.
		 */
		gpu->busy |= comm->moving || (member->state->moved && !member->has_stuck_end &&
					      !member->state->shares_proxy);
		gpu->waiting |= initializing || member->state->proxy.others_stuck ||
				(comm->ambiguous && member->has_stuck_end);
		if (member->state->phase == PHASE_ABORTED)
			mark_unclear(gpu, "has aborted a communicator; its log should say why");
		if (initializing)
			mark_unclear(gpu, "is still initialising a communicator");
		if (member->state->proxy.others_stuck)
			mark_unclear(
				gpu,
				member->process->state.setup.is_rccl
					? "waits in a transfer within its node, whose operations are not followed"
					: "waits in CollNet or a copy engine, whose operations name no peer");
		if (comm->ambiguous && (member->has_stuck_end || member->state->connecting.len))
			mark_unclear(gpu, why_ambiguous(member));
		if (member->process->incomplete)
			mark_unclear(gpu, "was not seen in full");
	}
	vec_for_each (node, &comm->nodes)
		survey_node(node);
}

static struct vertex *vertex_of(struct communicator *comm, struct member *member)
{
	return member ? &member->gpu->vertex : &comm->absent;
}

/*
 * For an end whose peer lacks the operation: whether the peer's counts suggest that it did make the
 * call. If so, it must not be blamed for never making it.
 */
static bool may_have_called(const struct end *end)
{
	const struct member *waiter = end->member, *peer = end->peer;

	if (!op_is_numbered(end->op) || waiter->state->shares_proxy || peer->state->shares_proxy)
		return false;
	if (counts_align(waiter, peer))
		return peer->state->proxied > end->op->op_count / 2;
	return waiter->state->has_launched && waiter->state->proxied <= waiter->launches &&
	       peer->launches >= waiter->launches;
}

/* Adds the edge from a GPU or a node to the peer of one of its blocked ends. */
static void add_link_wait(wait_list *edges, struct vertex *from, const struct end *end, bool begun)
{
	struct communicator *comm = end->member->comm;
	struct member *peer = end->peer;
	struct wait edge = { from,  vertex_of(comm, peer), end->op->send ? WAIT_ROOM : WAIT_DATA,
			     begun, end->member,	   end };

	if (peer && end_is_ahead(end)) {
		edge.reason = WAIT_CALL;
		if (may_have_called(end))
			mark_unclear(
				peer->gpu,
				"has launched as many collectives as its peer, but has no operation for their link: a mismatch, or lost data");
		/*
		 * If the waiter has proxied more than it has launched, it replays CUDA graphs.
		 * Launch counts miss those, so the link itself has to show that the peer lags.
		 */
		peer->lags |= begun && !end->op->p2p && !peer->has_collective &&
			      end->member->state->proxied > end->member->launches;
	}
	if (!end->op->p2p &&
	    (!comm->blocked_end ||
	     (COMPARE(begun, op_begun(comm->blocked_end->op))
		      ?: COMPARE(comm->blocked_end->op->op_count, end->op->op_count)) > 0))
		comm->blocked_end = end;
	add_edge(edges, edge);
}

/*
 * If the channel's work stood still, either adds an edge to each peer that it waits for, or marks
 * its GPU or node as unblocked.
 */
static void add_channel(wait_list *edges, struct channel_work *work)
{
	const struct end *first = work->ends[0];
	struct node *node = first->op->p2p ? NULL : first->member->local;
	struct gpu *gpu = first->member->gpu;
	bool stuck = false;

	for (size_t i = 0; i < work->count; i++) {
		if (work->ends[i]->link->motion == MOTION_MOVED)
			return;
		stuck |= work->ends[i]->link->motion == MOTION_STUCK;
	}
	if (!stuck)
		return;
	const struct end *unblocked = work_unblocked_end(work);
	for (size_t i = 0; i < work->count; i++) {
		struct end *end = work->ends[i];

		end->member->gpu->waiting |= !end->op->finished;
		if (!end->op->p2p) {
			end->member->begun |= op_begun(end->op);
			if (!end->op->finished && op_unreached(end->op))
				end->member->unreached = end;
			end->member->comm->begun |= work->begun || end_wait(end) == OP_DATA_UNREAD;
		}
		if (!unblocked && work_waits_on(work, end))
			add_link_wait(edges, node ? &node->vertex : &gpu->vertex, end,
				      end->op->p2p ? op_begun(end->op) : work->begun);
	}
	if (node && unblocked) {
		node->unblocked = node->unblocked ?: unblocked;
		node->stalled_midway |= !work->at_start;
		node->stall_is_seen |= work->stall_is_seen;
		work_trace_ring(work);
	} else if (node) {
		node->blocked = true;
	} else if (unblocked) {
		gpu->stall_is_seen |= work->stall_is_seen;
		/*
		 * Unread data is better evidence than an unfilled send, so a receive is preferred.
		 */
		if (!gpu->unblocked || (gpu->unblocked->op->send && !unblocked->op->send))
			gpu->unblocked = unblocked;
		gpu->stalled_midway |= work->stall_is_seen &&
				       (first->op->p2p ? op_begun(unblocked->op) : work->begun);
	}
}

enum { OP_COUNT_BITS = 61 };

/* Ends have the same if they are of one channel's work. */
static uint64_t channel_key(const struct end *end)
{
	const struct nccl_op *op = end->op;
	bool by_node = !op->p2p && end->member->local;
	sort_key key = key_append(op->p2p, op->channel, CHANNEL_BITS);

	key = key_append(key, !end->member->local, 1);
	return key_append(key, by_node ? end->member->state->node : op->rank, RANK_BITS);
}

static uint64_t channel_in(sort_key key)
{
	return key >> (OP_COUNT_BITS + INDEX_BITS);
}

/* In the order of channels, neither the ends nor what they point to lie in a row. */
static ALWAYS_INLINE void prefetch_due(const struct communicator *comm, const sort_key *due,
				       size_t count, size_t place)
{
	if (place + 2 * READ_AHEAD_ITEMS >= count)
		return;

	const struct end *soon = &comm->ends[(uint32_t)due[place + READ_AHEAD_ITEMS]];
	__builtin_prefetch(&comm->ends[(uint32_t)due[place + 2 * READ_AHEAD_ITEMS]].member);
	__builtin_prefetch(soon->link);
	__builtin_prefetch(&soon->link->motion);
	__builtin_prefetch(&soon->member->gpu);
	__builtin_prefetch(soon->other);
}

/*
 * A GPU does a communicator's collectives in order, so only the oldest is due. An AllGatherV's
 * place in that order is not known, and so it is due together with any that may come before it. A
 * whole ring that has not begun cannot: it would be first on every connection.
 */
static bool is_due(const struct end *end)
{
	const struct nccl_op *op = end->op;

	if (op->p2p)
		return !op->finished;
	if (end->member->comm->moving || !op->steps)
		return false;
	if (!op_is_numbered(op))
		return !op->finished;
	return op->op_count == end->member->oldest_op &&
	       !(end->member->has_all_gather_v && op_is_full_ring(op) && !op_begun(op));
}

/* Groups the ends that are due into channels' work. A channel's sends and receives go in order too.
 */
static void add_channels(wait_list *edges, struct communicator *comm)
{
	VEC(sort_key) due = { 0 };

	for_each_end (end, comm) {
		if (is_due(end))
			*vec_push(&due) = key_append(
				key_append(channel_key(end), end->op->op_count, OP_COUNT_BITS),
				end - comm->ends, INDEX_BITS);
	}
	sort_keys(due.items, due.len);
	for (size_t first = 0, next; first < due.len; first = next) {
		struct end *ends[MAX_WORK_ENDS];
		struct channel_work work = { .ends = ends };

		for (next = first;
		     next < due.len && channel_in(due.items[next]) == channel_in(due.items[first]);
		     next++) {
			struct end *end = &comm->ends[(uint32_t)due.items[next]];

			prefetch_due(comm, due.items, due.len, next);
			if (!work.count ||
			    (work.count < MAX_WORK_ENDS &&
			     (!end->op->p2p || end->op->op_count == ends[0]->op->op_count)))
				ends[work.count++] = end;
		}
		add_channel(edges, &work);
	}
	vec_free(&due);
}

/*
 * A rank that is initialising waits for the ranks that are absent, and one that is connecting waits
 * for those peers.
 */
static void add_connecting(wait_list *edges, struct communicator *comm)
{
	for_each_member (member, comm) {
		struct wait edge = { &member->gpu->vertex, &comm->absent, WAIT_CONNECT, true,
				     .waiter = member };

		if (member->state->moved)
			continue;
		if (member->state->phase == PHASE_INITIALIZING &&
		    comm->member_count < (size_t)comm->size)
			add_edge(edges, edge);
		vec_for_each (rank, &member->state->connecting) {
			struct member *peer = comm_member(comm, *rank);

			edge.to = vertex_of(comm, peer);
			edge.begun = !peer || !peer->state->connecting.len;
			add_edge(edges, edge);
		}
	}
}

static void add_comm_waits(wait_list *edges, const struct job_view *job, struct communicator *comm)
{
	bool pending = false, shared = false;

	links_judge(comm);
	add_channels(edges, comm);
	add_connecting(edges, comm);
	for_each_member (member, comm) {
		pending |= member->has_collective;
		shared |= member->state->shares_proxy;
	}
	/*
	 * Without pending operations, only launch counts can show a wait. The same goes for a
	 * shared proxy, whose operations do not say which communicator they are for.
	 */
	if (!comm->moving && (shared || !pending))
		add_launch_gaps(edges, job, comm);
	else if (comm->blocked_end)
		add_unlaunched(edges, comm);
	add_cpu_gaps(edges, job, comm);
	vec_for_each (node, &comm->nodes) {
		/*
		 * If the only rank that uses the network has not launched, the node has no pending
		 * end. It is blocked all the same.
		 */
		vec_for_each (member, &node->members)
			node->blocked |=
				(*member)->lags && comm->blocked_end && !shared && !node->unblocked;
		if (node->unblocked || node->blocked)
			join_node(edges, node);
	}
}

void waits_find(struct job_view *job, wait_list *edges)
{
	size_t kept = 0;

	vec_for_each (comm, &job->comms) {
		survey_ends(job, *comm);
		survey_members(job, *comm);
	}
	vec_for_each (comm, &job->comms) {
		if (!(*comm)->ambiguous)
			add_comm_waits(edges, job, *comm);
	}
	vec_for_each (comm, &job->comms) {
		vec_for_each (node, &(*comm)->nodes)
			blame_node(edges, node);
	}
	/* A GPU that stalled inside one operation never reached its others: drop those waits. */
	vec_for_each (edge, edges) {
		if (!edge->from->gpu || !edge->from->gpu->stalled_midway)
			edges->items[kept++] = *edge;
	}
	edges->len = kept;
	vec_for_each (gpu, &job->gpus)
		job->stuck |= (*gpu)->waiting;
}
