/* Adds one sample of NCCL's memory to the rows: who each thread is, and what each rank waits for.
 */
#include "analysis/observe.h"
#include "backends/nccl/sampler.h"
#include "model/nccl_rows.h"

/* One proxy's part of a sample. */
struct sample {
	struct sampler *sampler;
	struct sampled_proxy *sampled; /* NULL for a communicator without a proxy */
	uint64_t time_ns;
	uint64_t weight_ns; /* the time that it stands for */
	/* Before that, while the proxy rested: the time that was surely idle, and the rest. */
	uint64_t idle_ns, unseen_ns;
	const uint32_t *waiting_proxies; /* for each GPU, how many hold it up */
};

enum { GPU_PLACES = 64 };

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

static void take_thread(const struct sample *sample)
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
	struct proxy_view view = observe_proxy(&proxy->ops);
	bool moved = sampled->tid && view.fingerprint != sampled->fingerprint;

	row->who.rank = proxy->rank;
	row->who.comm = proxy->comm_hash ?: row->who.comm;
	if (proxy->comms.len)
		row->who.gpu = proxy->comms.items[0]->state.gpu;
	if (!proxy->state.partial || view.pending)
		thread->seed = seed_of(sample, &view, moved);
	if (moved || !view.pending || !sampled->tid)
		sampled->moved_ns = sample->time_ns;
	row->stuck_ns = sample->time_ns - sampled->moved_ns;
	sampled->fingerprint = view.fingerprint;
	sampled->tid = thread->tid;
	sampled->slot = thread->slot < 0 ? NULL : &tracee->tracer->kernel.slots[thread->slot];
	thread->resting = !sampled->awake;

	row->seen[TOTAL_SAMPLES] += sample->weight_ns > 0;
	row->seen[TOTAL_SAMPLED] += sample->weight_ns + sample->idle_ns;
	if (!is_idle(tracee, thread, &view))
		return;
	if (view.undecided) {
		TRACEE_NOTE(
			tracee, "fifo-unreadable",
			"a send's FIFO lies in memory that cannot be read, so some idle time is divided between wait.gpu and wait.network by the other samples alone");
		return;
	}
	thread->waited_ns += sample->weight_ns;
	thread->waited_for_gpu_ns += view.waits_for_gpu ? sample->weight_ns : 0;
}

/* ---- Ranks ---- */

struct rank *rank_find(struct sampler *sampler, uint64_t comm, int number, bool add)
{
	uint64_t key[] = { comm, number };
	struct rank *rank = hashmap_get(&sampler->ranks, KEY(key));

	if (rank || !add)
		return rank;
	rank = *hashmap_slot(&sampler->ranks, KEY(key)) = *vec_push(&sampler->unsampled) =
		xcalloc(1, sizeof(*rank));
	rank->who = rank_id_of(host_name(), tracee_pid(sampler->tracee));
	rank->who.comm = comm;
	rank->who.rank = number;
	return rank;
}

/* NULL if another communicator has its hash and its rank, which only corrupt memory can. */
static struct rank *rank_of(struct sampler *sampler, struct nccl_comm *comm)
{
	const struct comm_state *state = &comm->state;
	struct rank *rank = comm->tracker ?: rank_find(sampler, state->key.hash, state->rank, true);

	if (comm->tracker || rank->account)
		return comm->tracker;
	vec_remove(&sampler->unsampled, rank);
	rank->who.gpu = state->gpu;
	rank->gone_ns = 0;
	rank->launched = comm_launched(state);
	rank->current_is_whole = true;
	rank->account = account_new(sampler->tracee, &rank_rows);
	rank->account->history.row = rank->account->row.id;

	struct row *row = &rank->account->row;
	row->who = rank->who;
	row->comm_size = state->key.size;
	row->comm_nodes = state->nodes;
	row->comm_order = state->key.order;
	return comm->tracker = rank;
}

void samples_end_comm(struct sampler *sampler, struct nccl_comm *comm, uint64_t now)
{
	struct rank *rank = comm->tracker;

	if (!rank)
		return;
	account_end(rank->account, now);
	rank->account = NULL;
	rank->proxy = NULL;
	rank->gone_ns = now;
	*vec_push(&sampler->unsampled) = rank;
	comm->tracker = NULL;
}

/* NCCL counts a launch a moment before it hands it to the proxy, so a change must be seen twice. */
static void count_skipped(struct rank *rank, uint64_t launched, uint64_t proxied)
{
	uint64_t skipped = launched > proxied ? launched - proxied : 0;

	if (skipped == rank->candidate)
		rank->skipped = skipped;
	rank->candidate = skipped;
}

static void keep_slow_collective(slow_collective_list *kept, const struct slow_collective *slow)
{
	while (kept->len && kept->items[kept->len - 1].index >= slow->index)
		kept->len--;
	if (kept->len == MAX_SLOW_COLLECTIVES)
		memmove(kept->items, kept->items + 1, --kept->len * sizeof(*slow));
	*vec_push(kept) = *slow;
}

static void time_collective(const struct sample *sample, struct rank *rank, uint64_t index,
			    bool inside)
{
	struct slow_history *history = &rank->account->history;
	struct slow_collective *current = &rank->current;

	if (index != current->index) {
		/* One that went back was read between the posting of operations and their uptake.
		 */
		if (index > current->index && rank->current_samples > 1 && rank->current_is_whole)
			keep_slow_collective(&history->collectives, current);
		*current =
			(struct slow_collective){ .index = index, .began_ns = history->sampled_ns };
		rank->current_samples = 0;
		rank->current_is_whole = true;
	}
	/* A rank that joined it unseen would seem to have come late. */
	rank->current_is_whole &= !sample->sampled->has_slept;
	rank->current_samples++;
	if (inside && !current->inside_us)
		rank->entered_ns = sample->time_ns;
	if (inside)
		current->proven_us =
			MIN((sample->time_ns - rank->entered_ns) / NS_PER_US, INT32_MAX);

	uint32_t *time = inside ? &current->inside_us : &current->outside_us;
	*time = MIN(*time + sample->weight_ns / NS_PER_US, INT32_MAX);
}

static void take_comm(const struct sample *sample, struct nccl_comm *comm)
{
	const struct comm_state *state = &comm->state;
	struct tracee *tracee = sample->sampler->tracee;
	struct rank *rank = comm->initializing || comm->destroyed || !state->key.hash
				    ? NULL
				    : rank_of(sample->sampler, comm);
	uint64_t launched = comm_launched(state), weight = sample->weight_ns;

	if (!rank)
		return;

	struct row *row = &rank->account->row;
	if (tracee->started_late && tracee->phase != TRACEE_TRACED && (launched || state->proxied))
		TRACEE_NOTE(
			tracee, "joined-late",
			"it was already using NCCL when its probes went in; what it did before is not counted");
	if (launched > rank->launched && tracee->phase == TRACEE_TRACED)
		row->seen[TOTAL_LAUNCHED] += launched - rank->launched;
	rank->has_unsettled_calls |= rank->called_ns && launched != rank->launched;
	rank->launched = MAX(launched, rank->launched);
	rank->proxy = sample->sampled;
	if (state->has_launched && rank->has_unsettled_calls)
		call_log_settle(&node_calls, &rank->who, state->launched);
	rank->has_unsettled_calls = false;
	if (!sample->sampled || !weight)
		return;
	if (comm->proxy->comms.len > 1) {
		TRACEE_NOTE(
			tracee, "proxy-shared",
			"split communicators share a proxy, whose operations do not say which they belong to: no straggler can be told in them");
		return;
	}

	struct rank_view view = observe_rank(&comm->proxy->ops, state->rank, row->sends);
	bool elsewhere =
		!view.inside &&
		(view.other_waits || sample->waiting_proxies[(unsigned)state->gpu % GPU_PLACES]);

	row->sends |= view.sends;
	row->seen[TOTAL_SAMPLES]++;
	row->seen[TOTAL_SAMPLED] += weight + sample->idle_ns + sample->unseen_ns;
	row->seen[TOTAL_INSIDE] += view.inside ? weight : 0;
	row->seen[TOTAL_INSIDE_NOT_RING] += view.inside && !view.ring ? weight : 0;
	/* Time that was not seen must not count against the rank, and this kind never does. */
	row->seen[TOTAL_ELSEWHERE] += (elsewhere ? weight : 0) + sample->unseen_ns;
	count_skipped(rank, launched, state->proxied);
	if (!elsewhere || sample->sampled->has_slept)
		time_collective(sample, rank,
				(view.pending ? view.ordinal : state->proxied) + rank->skipped,
				view.inside);
	rank->account->history.sampled_ns = row->seen[TOTAL_SAMPLED];
}

/* Whether the GPU may be held up by the peers of this proxy. */
static bool holds_up_gpu(const struct nccl_proxy *proxy)
{
	if (!proxy->ops.len || proxy->comms.len != 1)
		return proxy->ops.len && proxy->comms.len;

	struct rank_view view = observe_rank(&proxy->ops, proxy->comms.items[0]->state.rank, true);
	return view.inside || view.other_waits;
}

/* Divides the time since the proxy was last read. */
static void weigh(struct sample *sample, uint64_t most_ns)
{
	const struct sampler *sampler = sample->sampler;
	const struct sampled_proxy *sampled = sample->sampled;
	uint64_t from = MAX(sampled->read_ns, sampler->traced_ns ?: sample->time_ns);

	if (sampler->traced_ns == sample->time_ns || !sampled->read_ns)
		from = MAX(sampler->sampled_ns, sampler->tracee->opened_ns);
	if (!sampler->traced_ns || from >= sample->time_ns)
		return;
	sample->weight_ns = MIN(sample->time_ns - from, most_ns);
	if (!sampled->has_slept)
		return;

	uint64_t until = sample->time_ns - sample->weight_ns;
	sample->idle_ns = MAX(from, MIN(until, sampled->quiet_ns)) - from;
	sample->unseen_ns = until - from - sample->idle_ns;
}

void samples_take(struct sampler *sampler, const proxy_list *read, uint64_t time_ns,
		  uint64_t most_ns)
{
	uint32_t waiting[GPU_PLACES] = { 0 };

	vec_for_each (sampled, read) {
		const struct nccl_proxy *proxy = (*sampled)->proxy;

		if (!proxy->destroyed && holds_up_gpu(proxy))
			waiting[(unsigned)proxy->comms.items[0]->state.gpu % GPU_PLACES]++;
	}
	vec_for_each (sampled, read) {
		struct sample sample = { sampler, *sampled, time_ns, .waiting_proxies = waiting };
		const struct nccl_proxy *proxy = (*sampled)->proxy;
		uint32_t *own =
			!proxy->destroyed && holds_up_gpu(proxy)
				? &waiting[(unsigned)proxy->comms.items[0]->state.gpu % GPU_PLACES]
				: NULL;

		if (proxy->destroyed)
			continue;
		weigh(&sample, most_ns);
		take_thread(&sample);
		if (own)
			--*own;
		vec_for_each (comm, &proxy->comms)
			take_comm(&sample, *comm);
		if (own)
			++*own;
		(*sampled)->read_ns = time_ns;
		(*sampled)->has_slept = !(*sampled)->awake;
	}
	for (size_t i = 0;
	     sampler->has_unserved && i < collector_state(sampler->collector)->comms.len; i++) {
		struct nccl_comm *comm = collector_state(sampler->collector)->comms.items[i];

		if (!comm->proxy)
			take_comm(&(struct sample){ sampler, .time_ns = time_ns }, comm);
	}
}
