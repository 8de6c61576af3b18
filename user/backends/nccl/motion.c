#include "backends/nccl/motion.h"
#include "proc/run_state.h"

/* An operation's base is rounded up by less than this, which is no progress. */
enum { MAX_CHUNK_STEPS = 4 };

/* NCCL copies the progress counters from the GPU once a second. This allows for a late copy. */
#define COPY_NS (1250 * NS_PER_MS)

struct comm_motion {
	struct comm_state last; /* with `moved` and `same_host`; `in_call` if it always was */
	bool has_addresses;
	unsigned readings;
	uint64_t first_ns; /* of the first reading */
	bool has_new_copy; /* of the progress counters */
};

struct proxy_motion {
	VEC(struct link_state)
	links; /* by connection, the channel last; without comm and peer_ip */
	struct hashmap ip_of_peer;
	struct thread_status thread;
	uint32_t other_ops;
	uint64_t other_steps, dropped;
	bool thread_ran, others_moved;
	bool dropped_op; /* at two readings in a row, since a record that is being reused looks
			    alike */
};

/* ---- Communicators ---- */

static struct comm_state copy_comm(const struct comm_state *comm)
{
	struct comm_state copy = *comm;

	memset(&copy.connecting, 0, sizeof(copy.connecting));
	memset(&copy.ring_next, 0, sizeof(copy.ring_next));
	vec_for_each (next, &comm->ring_next)
		*vec_push(&copy.ring_next) = *next;
	vec_for_each (peer, &comm->connecting)
		*vec_push(&copy.connecting) = *peer;
	return copy;
}

static bool comm_differs(const struct comm_state *a, const struct comm_state *b)
{
	/* A shared proxy's count also rises with the other communicators' launches. */
	return memcmp(a->launched, b->launched, sizeof(a->launched)) != 0 ||
	       (a->proxied != b->proxied && !(a->shares_proxy && a->has_launched)) ||
	       a->key.hash != b->key.hash || a->phase != b->phase ||
	       a->connecting.len != b->connecting.len ||
	       (a->connecting.len && memcmp(a->connecting.items, b->connecting.items,
					    a->connecting.len * sizeof(int)) != 0);
}

/*
 * The first new copy of the progress counters can tell of work that ended before the watch began,
 * in a job that has hung since. Only a later one shows that the GPU still advances.
 */
static bool gpu_advanced(struct motion_log *log, struct comm_motion *motion,
			 const struct gpu_progress *now)
{
	const struct gpu_progress *last = &motion->last.progress;

	if (now->collectives == last->collectives && now->others == last->others)
		return false;
	if (motion->has_new_copy || now_ns() > motion->first_ns + COPY_NS)
		return true;
	motion->has_new_copy = true;
	log->next_copy_ns = now_ns() + COPY_NS;
	return false;
}

static void track_comm(struct motion_log *log, struct nccl_comm *comm)
{
	struct comm_motion *motion = comm->tracker;
	struct comm_state now = copy_comm(&comm->state);

	now.moved = motion ? motion->last.moved || comm_differs(&motion->last, &now) ||
				     gpu_advanced(log, motion, &now.progress)
			   : log->readings > 0;
	motion = comm->tracker = motion ?: xcalloc(1, sizeof(*motion));
	motion->first_ns = motion->first_ns ?: now_ns();
	now.same_host = motion->last.same_host;
	if (!motion->has_addresses && comm->created_proxy && comm->proxy) {
		now.same_host = collector_same_host(log->collector, comm->proxy);
		motion->has_addresses = true;
	}
	now.in_call &= !motion->readings++ || motion->last.in_call;
	vec_free(&motion->last.connecting);
	vec_free(&motion->last.ring_next);
	motion->last = now;
	log->moved |= now.moved;
	log->has_had_comms = true;
}

bool comm_has_moved(const struct nccl_comm *comm)
{
	const struct comm_motion *motion = comm->tracker;

	return !motion || motion->last.moved;
}

/* ---- Connections ---- */

static int compare_connections(const void *left, const void *right)
{
	const struct link_state *a = left, *b = right;

	return COMPARE(a->op.rank, b->op.rank) ?: COMPARE(a->op.peer, b->op.peer) ?: COMPARE(a->op.send, b->op.send) ?:
	       COMPARE(a->op.p2p, b->op.p2p) ?: COMPARE(a->op.channel, b->op.channel);
}

/* Of several operations on one connection, the one that it is working on comes first. */
static int compare_links(const void *left, const void *right)
{
	const struct link_state *a = left, *b = right;

	return compare_connections(a, b) ?: COMPARE(a->op.finished, b->op.finished) ?:
	       COMPARE(a->op.base, b->op.base);
}

static enum motion motion_since(const struct link_state *old, const struct nccl_op *op)
{
	const struct nccl_op *was = &old->op;

	if (old->motion == MOTION_MOVED)
		return MOTION_MOVED;
	if (!was->finished) {
		bool same = was->base == op->base && was->received == op->received &&
			    was->transmitted == op->transmitted && was->done == op->done;

		return same ? old->motion : MOTION_MOVED;
	}
	if (op->finished)
		return op->base + op->steps == was->base + was->steps ? MOTION_IDLE : MOTION_MOVED;
	bool advanced = op->done || op->base >= was->base + was->steps + MAX_CHUNK_STEPS;
	return advanced ? MOTION_MOVED : MOTION_NEW;
}

static enum motion first_motion(const struct motion_log *log, const struct nccl_op *op)
{
	if (!log->readings)
		return op->finished ? MOTION_IDLE : MOTION_STUCK;
	return op->done ? MOTION_MOVED : op->finished ? MOTION_IDLE : MOTION_NEW;
}

static void track_links(struct motion_log *log, const struct nccl_proxy *proxy,
			struct proxy_motion *motion)
{
	typeof(motion->links) after = { 0 }, unreached = { 0 };

	vec_for_each (op, &proxy->ops)
		*vec_push(&after) = (struct link_state){ .op = *op };
	vec_sort(&after, compare_links);
	vec_unique(&after, compare_connections);
	vec_for_each (link, &after) {
		const struct link_state *old =
			vec_search(&motion->links, link, compare_connections);

		link->motion = old ? motion_since(old, &link->op) : first_motion(log, &link->op);
		log->moved |= link->motion == MOTION_MOVED;
		if (!link->op.finished && !hashmap_get(&motion->ip_of_peer, KEY(link->op.peer)))
			*hashmap_slot(&motion->ip_of_peer, KEY(link->op.peer)) = xstrdup(
				collector_peer_ip(log->collector, proxy, link->op.peer).text);
	}

	/* A reading that was cut short says nothing of the connections that it did not reach. */
	vec_for_each (old, &motion->links) {
		if (proxy->state.partial && !vec_search(&after, old, compare_connections))
			*vec_push(&unreached) = *old;
	}
	vec_for_each (old, &unreached)
		*vec_push(&after) = *old;
	if (unreached.len)
		vec_sort(&after, compare_links);
	vec_free(&unreached);
	vec_free(&motion->links);
	motion->links = after;
}

static bool has_stuck_link(const struct proxy_motion *motion)
{
	vec_for_each (link, &motion->links) {
		if (link->motion == MOTION_STUCK)
			return true;
	}
	return false;
}

/* ---- Proxies ---- */

static void track_proxy(struct motion_log *log, struct nccl_proxy *proxy)
{
	struct proxy_motion *motion = proxy->tracker;
	bool is_new = !motion;

	motion = proxy->tracker = motion ?: xcalloc(1, sizeof(*motion));
	track_links(log, proxy, motion);
	/* Only a proxy that is stuck has to answer for its thread, and most are idle. */
	if (has_stuck_link(motion)) {
		struct thread_status thread = thread_status_read(log->pid, proxy->state.tid);

		motion->thread_ran |= thread.state == 'R' ||
				      (!is_new && thread.cpu_ticks != motion->thread.cpu_ticks);
		motion->thread = thread;
	}
	motion->others_moved |= !is_new && (motion->other_steps != proxy->other_steps ||
					    motion->other_ops != proxy->state.other_ops);
	motion->dropped_op = proxy->dropped && proxy->dropped == motion->dropped;
	motion->other_ops = proxy->state.other_ops;
	motion->other_steps = proxy->other_steps;
	motion->dropped = proxy->dropped;
	log->moved |= motion->others_moved;
}

/* ---- Readings ---- */

/* Frees the trackers of all, or of what has been destroyed. */
static void let_go(struct motion_log *log, bool all)
{
	const struct nccl_state *state = collector_state(log->collector);

	vec_for_each (comm, &state->comms) {
		struct comm_motion *motion = (*comm)->tracker;

		if (!motion || (!all && !(*comm)->destroyed))
			continue;
		log->moved = true;
		log->remakes_comms |= motion->readings < log->readings;
		comm_state_free(&motion->last);
		free(motion);
	}
	vec_for_each (proxy, &state->proxies) {
		struct proxy_motion *motion = (*proxy)->tracker;

		if (!motion || (!all && !(*proxy)->destroyed))
			continue;
		vec_free(&motion->links);
		hashmap_free(&motion->ip_of_peer, free);
		free(motion);
	}
}

int motion_read(struct motion_log *log)
{
	const struct nccl_state *state = collector_state(log->collector);
	int error = state->layout_refuted ? 0 : collector_read_all(log->collector, READ_SNAPSHOT);

	let_go(log, false);
	collector_prune(log->collector);
	if (error || state->layout_refuted)
		return error;
	vec_for_each (comm, &state->comms)
		track_comm(log, *comm);
	vec_for_each (proxy, &state->proxies)
		track_proxy(log, *proxy);
	collector_last_warning(log->collector, log->warning);
	collector_read_setup(log->collector, &log->setup);
	log->readings++;
	return 0;
}

bool motion_has_standstill(const struct motion_log *log)
{
	const struct nccl_state *state = collector_state(log->collector);
	bool found = false;

	vec_for_each (proxy, &state->proxies) {
		const struct proxy_motion *motion = (*proxy)->tracker;

		found |= motion &&
			 (has_stuck_link(motion) || (motion->other_ops && !motion->others_moved));
	}
	vec_for_each (comm, &state->comms)
		found |= !comm_has_moved(*comm) && ((*comm)->state.phase == PHASE_INITIALIZING ||
						    (*comm)->state.connecting.len);
	return found;
}

static struct proxy_state describe_proxy(const struct nccl_proxy *proxy, bool watched)
{
	const struct proxy_motion *motion = proxy->tracker;
	struct proxy_state state = proxy->state;

	state.dropped_op = motion->dropped_op;
	state.others_stuck = watched && state.other_ops && !motion->others_moved;
	/* With work to do, it spins. */
	if (watched && has_stuck_link(motion) && motion->thread.state && !motion->thread_ran)
		state.blocked_in = xstrdup(motion->thread.function);
	return state;
}

/* The operation, with its `ports` counted in the process's list and not in the collector's. */
static struct nccl_op with_ports(struct nccl_op op, const port_list *adapters,
				 struct process_state *process)
{
	uint32_t found = op.ports;

	op.ports = 0;
	for (size_t i = 0; i < adapters->len; i++) {
		if (found >> i & 1)
			op.ports |= port_list_add(&process->ports, adapters->items[i].adapter, 0);
	}
	return op;
}

/* Its links are numbered as in the communicator that created it, so they need that one. */
static bool describe_links(const struct nccl_proxy *proxy, const port_list *adapters, bool watched,
			   struct process_state *process)
{
	const struct proxy_motion *motion = proxy->tracker;
	bool has_creator = false, complete = true;

	vec_for_each (comm, &proxy->comms)
		has_creator |= (*comm)->created_proxy;
	vec_for_each (link, &motion->links) {
		const char *ip = link->op.finished
					 ? NULL
					 : hashmap_get(&motion->ip_of_peer, KEY(link->op.peer));

		complete &= has_creator || link->op.finished;
		if (has_creator)
			*vec_push(&process->links) = (struct link_state){
				.comm = proxy->comm_hash,
				.op = with_ports(link->op, adapters, process),
				.via = link->op.rank == proxy->rank ? NOT_KNOWN : proxy->rank,
				.motion = !watched && link->motion == MOTION_STUCK ? MOTION_NEW
										   : link->motion,
				.peer_ip = ip && *ip ? xstrdup(ip) : NULL,
			};
	}
	return complete;
}

/* Of several copies of NCCL in one process, the first that has a network speaks for it. */
static void describe_setup(const struct process_setup *seen, struct process_setup *setup)
{
	if (seen->network && !setup->network) {
		setup->network = xstrdup(seen->network);
		setup->interface = seen->interface;
	}
	if (seen->inherited_comm) {
		setup->inherited_comm = seen->inherited_comm;
		setup->inherited_rank = seen->inherited_rank;
	}
	setup->is_rccl |= seen->is_rccl;
	setup->has_had_comms |= seen->has_had_comms;
}

bool motion_describe(const struct motion_log *log, bool watched, struct process_state *process)
{
	const struct nccl_state *state = collector_state(log->collector);
	bool complete = true;

	if (state->layout_refuted)
		return true;
	describe_setup(&log->setup, &process->setup);
	if (*log->warning && !process->warning)
		process->warning = xstrdup(log->warning);
	vec_for_each (each, &state->comms) {
		const struct nccl_comm *comm = *each;
		const struct comm_motion *motion = comm->tracker;

		if (!motion)
			continue;

		struct comm_state *copy = vec_push(&process->comms);
		*copy = copy_comm(&motion->last);
		copy->address = comm->address;
		copy->same_host = copy->same_host ? xstrdup(copy->same_host) : NULL;
		if (comm->created_proxy && comm->proxy && comm->proxy->tracker)
			copy->proxy = describe_proxy(comm->proxy, watched);
	}
	vec_for_each (proxy, &state->proxies)
		complete &= !(*proxy)->tracker ||
			    describe_links(*proxy, &state->adapters, watched, process);
	return complete;
}

void motion_free(struct motion_log *log)
{
	let_go(log, true);
	collector_free(log->collector);
	process_setup_free(&log->setup);
}
