/* Adds one sample of NCCL's memory to the rows: who each thread is, and what each rank waits for.
 */
#include "backends/nccl/sampler.h"
#include "model/nccl_rows.h"

/* One proxy's part of a sample. */
struct sample {
	struct sampler *sampler;
	struct sampled_proxy *sampled; /* NULL for a communicator without a proxy */
	uint64_t time_ns;
	struct sample_weight weight;
	bool is_idle; /* the proxy */
};

/* ---- Threads ---- */

/* The state of a thread from whose edges it cannot be told. */
static enum thread_state seed_of(const struct sample *sample, const struct proxy_view *view,
				 bool moved)
{
	const struct tracee *tracee = sample->sampler->tracee;

	if (!view->pending)
		return STATE_SLEEP;
	if (moved && tracee->window && sample->sampled->read_ns > tracee->opened_ns)
		return STATE_ACTIVE; /* work was done in this window, and no Active edge began it */
	return view->idle && !moved ? STATE_IDLE : STATE_UNKNOWN;
}

/* A proxy marks its operations idle at the start of each pass, so its edges know better. */
static bool is_idle(const struct tracee *tracee, const struct thread *thread,
		    const struct proxy_view *view)
{
	const struct state_clock *clock =
		thread->slot < 0 ? NULL : &tracee->tracer->kernel.slots[thread->slot].clock;

	if (tracee->window && clock && clock->window == tracee->window &&
	    clock->state < STATE_UNKNOWN)
		return view->pending && clock->state == STATE_IDLE;
	return view->pending && view->idle;
}

void samples_end_thread(struct sampler *sampler, struct sampled_proxy *sampled)
{
	struct tracee *tracee = sampler->tracee;
	struct thread *thread = sampled->tid ? thread_find(tracee->process, sampled->tid) : NULL;

	/* A thread that has hit no probe has no slot to report its exit. */
	if (thread && thread->tracee == tracee && thread->slot < 0)
		thread_end(tracee->tracer, tracee->process, thread);
	else if (thread)
		thread->resting = false;
	sampled->tid = 0;
	sampled->slot = NULL;
}

void samples_add_wait(struct sampler *sampler, const struct sampled_proxy *sampled,
		      const op_list *ops, enum proxy_wait wait, uint64_t idle_ns)
{
	struct thread *thread = thread_find(sampler->tracee->process, sampled->tid);

	if (!thread)
		return;
	thread->waited_ns += idle_ns;
	thread->waited_for_gpu_ns += wait == WAIT_GPU ? idle_ns : 0;
	thread->waited_for_network_ns += wait == WAIT_NETWORK ? idle_ns : 0;
	if (wait == WAIT_UNTOLD && observe_proxy(ops, 0).is_obscure)
		TRACEE_NOTE(
			sampler->tracee, "fifo-unreadable",
			"a send's FIFO lies in memory that cannot be read, so some idle time is in neither wait.gpu nor wait.network, and a late GPU may be missed");
}

static void take_thread(struct sample *sample)
{
	struct sampled_proxy *sampled = sample->sampled;
	const struct nccl_proxy *proxy = sampled->proxy;
	struct tracee *tracee = sample->sampler->tracee;

	if (sampled->tid != proxy->state.tid)
		samples_end_thread(sample->sampler, sampled);

	/* One that the first sample lacked may have only just begun. */
	struct thread *thread =
		proxy->state.tid ? thread_adopt(tracee, proxy->state.tid,
						sample->sampler->sampled_ns ? sample->time_ns : 0)
				 : NULL;
	if (!thread)
		return;

	struct row *row = &thread->account->row;
	struct proxy_view view = observe_proxy(&proxy->ops, proxy->state.other_ops);
	uint64_t fingerprint = view.fingerprint + proxy->other_steps;
	bool moved = sampled->tid && fingerprint != sampled->fingerprint;

	row->who.rank = proxy->rank;
	row->who.comm = proxy->comm_hash ?: row->who.comm;
	if (proxy->comms.len)
		row->who.gpu = proxy->comms.items[0]->state.gpu;
	if (!proxy->state.partial || view.pending)
		thread->seed = seed_of(sample, &view, moved);
	if (moved || !view.pending || !sampled->tid)
		sampled->moved_ns = sample->time_ns;
	row->stuck_ns = sample->time_ns - sampled->moved_ns;
	progress_note_proxy(sample->sampler, proxy, moved && view.pending, sample->time_ns);
	sampled->fingerprint = fingerprint;
	sampled->tid = thread->tid;
	sampled->slot = thread->slot < 0 ? NULL : &tracee->tracer->kernel.slots[thread->slot];
	thread->resting = !sampled->awake;

	row->seen[TOTAL_SAMPLES] += sample->weight.ns > 0;
	row->seen[TOTAL_SAMPLED] += sample->weight.ns + sample->weight.idle_ns;
	sample->is_idle = is_idle(tracee, thread, &view);
}

/* ---- Ranks ---- */

struct rank *rank_find(const struct sampler *sampler, uint64_t comm, int number)
{
	uint64_t key[] = { comm, number };

	return hashmap_get(&sampler->ranks, KEY(key));
}

struct rank *rank_find_or_add(struct sampler *sampler, uint64_t comm, int number)
{
	uint64_t key[] = { comm, number };
	struct rank *rank = rank_find(sampler, comm, number);

	if (rank)
		return rank;
	rank = *hashmap_slot(&sampler->ranks, KEY(key)) = *vec_push(&sampler->unsampled) =
		xcalloc(1, sizeof(*rank));
	rank->sampler = sampler;
	rank->who = rank_id_of(host_name(), tracee_pid(sampler->tracee));
	rank->who.comm = comm;
	rank->who.rank = number;
	return rank;
}

/* NULL if another communicator has its hash and its rank, which only corrupt memory can. */
static struct rank *rank_of(struct sampler *sampler, struct nccl_comm *comm)
{
	const struct comm_state *state = &comm->state;
	struct rank *rank =
		comm->tracker ?: rank_find_or_add(sampler, state->key.hash, state->rank);

	if (comm->tracker || rank->account)
		return comm->tracker;
	vec_remove(&sampler->unsampled, rank);
	rank->who.gpu = state->gpu;
	rank->gone_ns = 0;
	rank->launched = comm_launched(state);
	node_join(rank, state);
	numbering_update(&rank->local.numbering, state);
	rank->account = account_new(sampler->tracee, &rank_rows);
	rank->account->history.row = rank->account->row.id;

	struct row *row = &rank->account->row;
	row->who = rank->who;
	row->comm_size = state->key.size;
	row->comm_nodes = state->nodes;
	row->node = state->node;
	row->comm_order = state->key.order;
	identity_add_comm(sampler, rank, comm->address);
	sampler->has_several_gpus |= sampler->bus_id && sampler->bus_id != state->bus_id;
	sampler->bus_id = state->bus_id;
	if (state->key.size > 1)
		stack_profiler_start(&sampler->stacks, sampler->tracee);
	progress_note_comm(rank, state, now_ns());
	return comm->tracker = rank;
}

void samples_end_comm(struct sampler *sampler, struct nccl_comm *comm, uint64_t now)
{
	struct rank *rank = comm->tracker;

	if (!rank)
		return;
	node_leave(rank);
	account_end(rank->account, now);
	rank->account = NULL;
	rank->proxy = NULL;
	rank->gone_ns = now;
	*vec_push(&sampler->unsampled) = rank;
	comm->tracker = NULL;
}

/* Returns whether the rank has made a call since the last sample. */
static bool take_calls(const struct sample *sample, struct rank *rank,
		       const struct comm_state *state)
{
	struct tracee *tracee = sample->sampler->tracee;
	struct numbering *numbering = &rank->local.numbering;
	uint64_t launched = comm_launched(state), *totals = rank->account->row.seen;
	uint64_t more = launched - MIN(launched, rank->launched);
	uint64_t more_proxied = state->proxied - MIN(state->proxied, numbering->proxied);

	if (tracee->started_late && tracee->phase != TRACEE_TRACED && (launched || state->proxied))
		TRACEE_NOTE(
			tracee, "joined-late",
			"it was already using NCCL when its probes went in; what it did before is not counted");
	if (tracee->phase == TRACEE_TRACED) {
		totals[TOTAL_LAUNCHED] += more;
		/* Replays of a graph, and all that a release before 2.26 does, show only here. */
		totals[TOTAL_UNCOUNTED] += state->proxied > launched && !more ? more_proxied : 0;
	}
	rank->has_unsettled_calls |= rank->called_ns && launched != rank->launched;
	rank->launched = MAX(launched, rank->launched);
	if (state->has_launched && rank->has_unsettled_calls)
		call_log_settle(&node_calls, &rank->who, state->launched);
	rank->has_unsettled_calls = false;
	numbering_update(numbering, state);

	rank->calling.launched = state->has_launched ? launched : state->proxied;
	rank->calling.posture = sample->sampler->posture ?: rank->calling.posture;
	rank->has_missed_calls |=
		rank->calls.len && (!tracee->window || tracee->window != rank->window);
	rank->window = tracee->window;

	bool has_called = exchanges_read(rank, sample->time_ns) || more || more_proxied;
	if (has_called)
		progress_note_calls(rank, state, MAX(more, more_proxied), sample->time_ns);
	return has_called;
}

/* The worker reads into the proxy's own list without the lock, so the node needs a copy. */
static void take_ops(const struct sample *sample, struct rank *rank, const struct nccl_proxy *proxy)
{
	op_list *ops = &rank->local.ops;
	bool is_shared = proxy && proxy->comms.len > 1;

	ops->len = 0;
	for (size_t i = 0; proxy && !is_shared && i < proxy->ops.len; i++)
		*vec_push(ops) = proxy->ops.items[i];
	rank->local.is_fresh = !is_shared && !(proxy && proxy->state.partial);
	rank->has_other_ops = proxy && proxy->state.other_ops;
	rank->proxy_idle_ns +=
		sample->is_idle && !is_shared && !rank->has_other_ops ? sample->weight.ns : 0;
	rank_set_holds(rank,
		       rank->has_other_ops ||
			       (is_shared ? proxy->ops.len > 0 : ops_hold_up(ops, rank->who.rank)),
		       rank->holds_by_node);
	if (is_shared && sample->weight.ns)
		TRACEE_NOTE(
			sample->sampler->tracee, "proxy-shared",
			"split communicators share a proxy, whose operations do not say which they belong to: no late GPU can be told in them");
}

static void take_comm(const struct sample *sample, struct nccl_comm *comm)
{
	struct sampler *sampler = sample->sampler;
	struct sampled_proxy *sampled = sample->sampled;
	struct rank *rank = comm->initializing || comm->destroyed || !comm->state.key.hash
				    ? NULL
				    : rank_of(sampler, comm);

	if (!rank)
		return;
	rank->proxy = sampled;
	/* Calls that stay within the node give the proxy no work, and are sampled all the same. */
	if (take_calls(sample, rank, &comm->state)) {
		sampler->busy_ns = sample->time_ns;
		if (sampled)
			sampler_keep_awake(sampler, sampled, sample->time_ns);
	}
	take_ops(sample, rank, sampled ? sampled->proxy : NULL);
	step_counts_take(rank, &comm->state, sample->time_ns);
	rank->has_slept |= sampled && sampled->has_slept;
	rank->weight.ns += sample->weight.ns;
	rank->weight.idle_ns += sample->weight.idle_ns;
	rank->weight.unseen_ns += sample->weight.unseen_ns;
	rank->waiting_samples++;
	*vec_push(&sampler->taken) = rank;
}

/* Divides the time since the proxy was last read. */
static void weigh(struct sample *sample, uint64_t most_ns)
{
	const struct sampler *sampler = sample->sampler;
	const struct sampled_proxy *sampled = sample->sampled;
	struct sample_weight *weight = &sample->weight;
	uint64_t read_ns = sampled ? sampled->read_ns : sampler->sampled_ns;
	uint64_t from = MAX(read_ns, sampler->traced_ns ?: sample->time_ns);

	if (sampler->traced_ns == sample->time_ns || !read_ns)
		from = MAX(sampler->sampled_ns, sampler->tracee->opened_ns);
	if (!sampler->traced_ns || from >= sample->time_ns)
		return;
	weight->ns = MIN(sample->time_ns - from, most_ns);
	if (!sampled || !sampled->has_slept)
		return;

	uint64_t until = sample->time_ns - weight->ns;
	weight->idle_ns = MAX(from, MIN(until, sampled->quiet_ns)) - from;
	weight->unseen_ns = until - from - weight->idle_ns;
}

static void take_proxy(struct sample *sample, uint64_t most_ns)
{
	struct sampled_proxy *sampled = sample->sampled;
	const struct nccl_proxy *proxy = sampled->proxy;

	weigh(sample, most_ns);
	take_thread(sample);
	links_take(sample->sampler, sampled, sample->time_ns, &sample->weight);
	vec_for_each (comm, &proxy->comms)
		take_comm(sample, *comm);
	/* Otherwise the wait is told once the rank's whole node has been sampled. */
	if (sample->is_idle &&
	    (proxy->comms.len != 1 || !proxy->comms.items[0]->tracker || proxy->state.other_ops))
		samples_add_wait(sample->sampler, sampled, &proxy->ops,
				 observe_wait(&proxy->ops, proxy->rank, WAIT_UNTOLD),
				 sample->weight.ns);
	sampled->read_ns = sample->time_ns;
	sampled->has_slept = !sampled->awake;
}

void samples_take(struct sampler *sampler, const proxy_list *read, uint64_t time_ns,
		  uint64_t most_ns)
{
	const struct nccl_state *state = collector_state(sampler->collector);
	struct sample unserved = { sampler, .time_ns = time_ns };

	sampler->taken.len = 0;
	vec_for_each (sampled, read) {
		if (!(*sampled)->proxy->destroyed)
			take_proxy(&(struct sample){ sampler, *sampled, .time_ns = time_ns },
				   most_ns);
	}
	weigh(&unserved, most_ns);
	for (size_t i = 0; sampler->has_unserved && i < state->comms.len; i++) {
		if (!state->comms.items[i]->proxy)
			take_comm(&unserved, state->comms.items[i]);
	}
	progress_note_sample(sampler, time_ns);
	/* Only now, since a wait in any of them excuses the GPU in the others. */
	vec_for_each (rank, &sampler->taken)
		node_judge((*rank)->node, time_ns);
}
