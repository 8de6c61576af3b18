/* Adds one sample of NCCL's memory to the rows: who each thread is, and what each rank waits for.
 */
#include "model/observe.h"
#include "trace/engine.h"

struct sample {
	struct tracee *tracee;
	const struct nccl_state *state;
	uint64_t time_ns, weight_ns;
};

static const struct nccl_proxy *proxy_of(const struct nccl_state *state,
					 const struct nccl_comm *comm)
{
	vec_for_each (proxy, &state->proxies) {
		if (proxy->address == comm->proxy)
			return proxy;
	}
	return NULL;
}

/* The state of a thread from whose edges it cannot be told. */
static enum thread_state seed_of(const struct sample *sample, const struct thread *thread,
				 const struct proxy_view *view, bool moved)
{
	const struct tracee *tracee = sample->tracee;

	if (!view->pending)
		return STATE_SLEEP;
	if (moved && tracee->window && thread->sampled_ns > tracee->opened_ns)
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

static void take_proxy(const struct sample *sample, const struct nccl_proxy *proxy)
{
	struct tracee *tracee = sample->tracee;
	/* One that the last sample lacked may have only just begun. */
	struct thread *thread =
		thread_adopt(tracee, proxy->tid, tracee->sampled_ns ? sample->time_ns : 0);

	if (!thread)
		return;
	struct row *row = &thread->account->row;
	struct proxy_view view = observe_proxy(proxy);
	bool moved = thread->sampled_ns && view.fingerprint != thread->fingerprint;

	row->rank = proxy->rank;
	row->comm = proxy->comm_hash ? proxy->comm_hash : row->comm;
	vec_for_each (comm, &sample->state->comms) {
		if (comm->proxy == proxy->address)
			row->gpu = comm->gpu;
	}
	if (!proxy->partial || view.pending)
		thread->seed = seed_of(sample, thread, &view, moved);
	if (moved || !view.pending || !thread->sampled_ns)
		thread->moved_ns = sample->time_ns;
	row->stuck_ns = sample->time_ns - thread->moved_ns;
	thread->fingerprint = view.fingerprint;
	thread->sampled_ns = sample->time_ns;

	row->seen[TOTAL_SAMPLES] += sample->weight_ns > 0;
	row->seen[TOTAL_SAMPLED] += sample->weight_ns;
	if (is_idle(tracee, thread, &view)) {
		thread->waited_ns += sample->weight_ns;
		thread->waited_for_gpu_ns += view.waits_for_gpu ? sample->weight_ns : 0;
	}
}

/* A thread that has hit no probe has no slot to report its exit. */
static void end_vanished_threads(const struct sample *sample)
{
	struct traced_process *process = sample->tracee->process;

	for (size_t i = process->threads.len; i--;) {
		struct thread *thread = process->threads.items[i];

		if (thread->tracee == sample->tracee && thread->slot < 0 &&
		    thread->sampled_ns != sample->time_ns)
			thread_end(sample->tracee->tracer, process, thread);
	}
}

static uint64_t launched_in_all(const struct nccl_comm *comm)
{
	uint64_t launched = 0;

	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
		launched += comm->launched[function];
	return launched;
}

static struct rank *rank_of(const struct sample *sample, const struct nccl_comm *comm)
{
	struct tracee *tracee = sample->tracee;

	vec_for_each (rank, &tracee->ranks) {
		const struct row *row = &(*rank)->account->row;

		if (row->comm == comm->hash && row->rank == comm->rank && !row->ended)
			return *rank;
	}
	struct rank *rank = *vec_push(&tracee->ranks) = xcalloc(1, sizeof(*rank));
	rank->account = account_new(tracee, ROW_RANK);
	rank->account->row.comm = comm->hash;
	rank->account->row.rank = comm->rank;
	rank->history.row = rank->account->row.id;
	rank->launched = launched_in_all(comm);
	return rank;
}

/* NCCL counts a launch a moment before it hands it to the proxy, so a change must be seen twice. */
static void count_skipped(struct rank *rank, uint64_t launched, uint64_t proxied)
{
	uint64_t skipped = launched > proxied ? launched - proxied : 0;

	if (skipped == rank->candidate)
		rank->skipped = skipped;
	rank->candidate = skipped;
}

static void extend_episode(const struct sample *sample, struct rank *rank, uint64_t index,
			   bool inside)
{
	struct episode *episode = &rank->episode;

	if (index != episode->index) {
		/* One that went back was read between the posting of operations and their uptake.
		 */
		if (index > episode->index && rank->episode_samples > 1)
			history_add(&rank->history, episode);
		*episode = (struct episode){ .index = index, .began_ns = rank->history.sampled_ns };
		rank->episode_samples = 0;
	}
	rank->episode_samples++;
	if (inside && !episode->inside_us)
		rank->entered_ns = sample->time_ns;
	if (inside)
		episode->proven_us =
			MIN((sample->time_ns - rank->entered_ns) / NS_PER_US, INT32_MAX);
	uint32_t *time = inside ? &episode->inside_us : &episode->outside_us;
	*time = MIN(*time + sample->weight_ns / NS_PER_US, INT32_MAX);
}

static size_t users_of_proxy(const struct nccl_state *state, uint64_t proxy)
{
	size_t users = 0;

	vec_for_each (comm, &state->comms)
		users += comm->proxy == proxy;
	return users;
}

/* Whether the rank's GPU may be held up by peers in some other communicator. */
static bool waits_elsewhere(const struct nccl_state *state, const struct nccl_comm *own)
{
	vec_for_each (comm, &state->comms) {
		const struct nccl_proxy *proxy =
			comm->gpu == own->gpu && comm != own ? proxy_of(state, comm) : NULL;

		if (!proxy || !proxy->ops.len)
			continue;
		struct rank_view view = observe_rank(proxy, comm->rank, true);
		if (view.inside || view.other_waits || users_of_proxy(state, comm->proxy) > 1)
			return true;
	}
	return false;
}

static void take_comm(const struct sample *sample, const struct nccl_comm *comm)
{
	const struct nccl_proxy *proxy = proxy_of(sample->state, comm);
	struct rank *rank = rank_of(sample, comm);
	struct row *row = &rank->account->row;
	uint64_t launched = launched_in_all(comm), weight = sample->weight_ns;

	rank->sampled_ns = sample->time_ns;
	row->gpu = comm->gpu;
	row->comm_size = comm->size;
	row->comm_nodes = comm->nodes;
	if (launched > rank->launched && sample->tracee->phase == TRACEE_TRACED)
		row->seen[TOTAL_LAUNCHED] += launched - rank->launched;
	rank->launched = MAX(launched, rank->launched);
	for (int function = 0; comm->has_launched && function < FUNC_COLLECTIVE_COUNT; function++)
		sequences_settle(sample->tracee->tracer->sequences, comm->hash, function,
				 comm->rank, comm->launched[function]);

	if (!proxy || !weight)
		return;
	if (users_of_proxy(sample->state, comm->proxy) > 1) {
		tracee_note(
			sample->tracee,
			"split communicators share a proxy, whose operations do not say which they belong to: no straggler can be told in them");
		return;
	}
	struct rank_view view = observe_rank(proxy, comm->rank, row->sends);
	bool elsewhere = !view.inside && (view.other_waits || waits_elsewhere(sample->state, comm));

	row->sends |= view.sends;
	row->seen[TOTAL_SAMPLES]++;
	row->seen[TOTAL_SAMPLED] += weight;
	row->seen[TOTAL_INSIDE] += view.inside ? weight : 0;
	row->seen[TOTAL_INSIDE_NOT_RING] += view.inside && !view.ring ? weight : 0;
	row->seen[TOTAL_ELSEWHERE] += elsewhere ? weight : 0;
	count_skipped(rank, launched, comm->proxied);
	if (!elsewhere)
		extend_episode(sample, rank,
			       (view.pending ? view.ordinal : comm->proxied) + rank->skipped,
			       view.inside);
	rank->history.sampled_ns = row->seen[TOTAL_SAMPLED];
}

/* False if nothing in the sample may be used. */
static bool check_layout(struct tracee *tracee, const struct nccl_state *state)
{
	if (state->layout_refuted) {
		tracee_set_offsets(tracee, false);
		tracee_note(
			tracee,
			"ranks, communicators and waits cannot be read: the memory of %s does not have the layout of NVIDIA's %s; give its debug information with --debug-file",
			tracee->module.path, tracee->module.image->version);
		if (tracee->phase == TRACEE_DORMANT)
			tracee_rouse(tracee);
		return false;
	}
	tracee->layout_trusted |= state->layout_confirmed;
	return true;
}

void samples_take(struct tracee *tracee, const struct nccl_state *state, uint64_t began_ns,
		  uint64_t weight_ns)
{
	struct sample sample = { tracee, state, began_ns,
				 tracee->phase == TRACEE_TRACED ? weight_ns : 0 };

	if (!check_layout(tracee, state))
		return;
	if (state->limitation)
		tracee_note(tracee, "%s", state->limitation);
	if (tracee->phase == TRACEE_DORMANT && (state->comms.len || state->proxies.len))
		tracee_rouse(tracee);

	threads_scan(tracee->tracer);
	vec_for_each (proxy, &state->proxies) {
		if (proxy->tid)
			take_proxy(&sample, proxy);
	}
	vec_for_each (comm, &state->comms) {
		if (!comm->hash) /* still being made */
			continue;
		take_comm(&sample, comm);
		if (tracee->started_late && tracee->phase != TRACEE_TRACED &&
		    (launched_in_all(comm) || comm->proxied))
			tracee_note(
				tracee,
				"it was already using NCCL when its probes went in; what it did before is not counted");
	}
	end_vanished_threads(&sample);
	vec_for_each (rank, &tracee->ranks) {
		if ((*rank)->sampled_ns != began_ns)
			account_end((*rank)->account, began_ns);
	}
	tracee->sampled_ns = began_ns;
}
