/* When the sampler searches and samples, and which proxies it reads. */
#include "backends/nccl/sampler.h"
#include "proc/run_state.h"
#include <errno.h>

enum {
	/* All samplers together use about one part in this of a core, and so does searching. */
	SAMPLE_SHARE = 10,
	SEARCH_SHARE = 50,
	MAX_WEIGHT = 4,	   /* a late sample stands for no more than this many periods */
	FEW_PROXIES = 4,   /* with no more than these, none rests */
	FIRST_GUESSES = 8, /* of the proxies that are found at first, the most used start awake */
	WATCHED_SWEEPS = 6,
	MAX_SWEPT = 64, /* resting proxies in one sample */
};

/* After a hint the search is repeated ever more rarely: a communicator takes a while to make. */
static const uint64_t FIRST_SEARCH_GAP_NS = 10 * NS_PER_MS, LAST_SEARCH_GAP_NS = 30 * NS_PER_SEC;
static const uint64_t QUIET_AFTER_NS = 2 * NS_PER_SEC, QUIET_PERIOD_NS = 40 * NS_PER_MS;
/* A proxy that is soon woken again stays awake for twice as long, so a long step still fits. */
static const uint64_t GUESS_LINGER_NS = 2 * NS_PER_SEC, FIRST_LINGER_NS = 10 * NS_PER_SEC,
		      LAST_LINGER_NS = 160 * NS_PER_SEC;
/* Within this of its last work, a proxy counts as busy. */
static const uint64_t BUSY_NS = NS_PER_SEC;
/* A proxy that is awake is read this often even if its thread sleeps: it may have been destroyed.
 */
static const uint64_t REREAD_NS = 250 * NS_PER_MS;
/* Every resting proxy is read within this, or within WATCHED_SWEEPS of these while probes are in.
 */
static const uint64_t SWEEP_NS = 4 * NS_PER_SEC, UNHURRIED_SWEEP_NS = 10 * NS_PER_SEC;
static const uint64_t RETRY_NS = 250 * NS_PER_MS;

/* What only the worker knows. */
struct sampling {
	struct sampler *sampler;
	const struct nccl_state *state;
	uint64_t searched_ns, search_gap_ns, search_cost_ns;
	uint64_t period_ns; /* 0 while there is nothing to sample */
	double sweep_due;   /* resting proxies that are to be read */
	double cost_ns;	    /* of reading the proxies that are awake, lately */
	bool counted;	    /* in sampler_count */
	bool failed;
	proxy_list read; /* in this sample; first those that are awake */
	size_t read_awake;
	bool reads_posture; /* in this sample, of these threads */
	pid_t callers[MAX_CALLERS];
	uint64_t posture;
};

/* Of all tracees, the samplers that have something to sample. The tracer's lock guards it. */
static size_t sampler_count;

/* ---- Waking and resting ---- */

void sampler_wake(struct sampler *sampler, struct sampled_proxy *sampled)
{
	uint64_t now = now_ns();

	if (sampled->awake)
		return;
	sampled->linger_ns =
		sampled->linger_ns >= FIRST_LINGER_NS && now < sampled->busy_ns + LAST_LINGER_NS
			? MIN(2 * sampled->linger_ns, LAST_LINGER_NS)
			: FIRST_LINGER_NS;
	sampled->awake = true;
	sampled->busy_ns = now - BUSY_NS; /* it counts as busy only once a reading has shown work */
	*vec_push(&sampler->awake) = sampled;
	sampler->sample_wanted = true;
	pthread_cond_signal(&sampler->tracee->wake_worker);
}

void sampler_keep_awake(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns)
{
	sampler_wake(sampler, sampled);
	sampled->linger_ns = MAX(sampled->linger_ns, FIRST_LINGER_NS);
	sampler->busy_ns = sampled->busy_ns = time_ns;
}

static bool sees_edges(const struct tracee *tracee)
{
	return tracee->window && row_has(&tracee->library->row, FEATURE_STATES);
}

static uint64_t hits_of(const struct sampled_proxy *sampled)
{
	return sampled->slot ? __atomic_load_n(&sampled->slot->sequence, __ATOMIC_ACQUIRE) : 0;
}

void sampler_check_edges(struct sampler *sampler, uint64_t now)
{
	const struct tracee *tracee = sampler->tracee;
	bool has_new_slots = sampler->slots_seen != tracee->tracer->slots_taken,
	     is_watched = sees_edges(tracee);

	sampler->slots_seen = tracee->tracer->slots_taken;
	vec_for_each (each, &sampler->proxies) {
		struct sampled_proxy *sampled = *each;
		const struct thread *thread = has_new_slots && sampled->tid
						      ? thread_find(tracee->process, sampled->tid)
						      : NULL;

		if (thread && thread->slot >= 0)
			sampled->slot = &tracee->tracer->kernel.slots[thread->slot];

		uint64_t hits = hits_of(sampled);
		if (hits != sampled->checked_hits)
			sampler_wake(sampler, sampled);
		else if (!sampled->awake && is_watched &&
			 tracee->opened_ns <= MAX(sampled->quiet_ns, sampler->traced_ns))
			sampled->quiet_ns = now;
		sampled->checked_hits = hits;
	}
}

static uint64_t work_of(const struct nccl_proxy *proxy)
{
	uint64_t work = 0;

	vec_for_each (comm, &proxy->comms)
		work += comm_launched(&(*comm)->state) + (*comm)->state.proxied;
	return work;
}

/* After it has been read. */
static void notice_work(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns)
{
	const struct nccl_proxy *proxy = sampled->proxy;
	uint64_t work = work_of(proxy);
	bool is_starting = false;

	vec_for_each (comm, &proxy->comms)
		is_starting |= (*comm)->initializing;
	if (is_starting)
		sampler_wake(sampler, sampled);
	if (proxy->ops.len || proxy->state.other_ops || proxy->state.partial ||
	    (sampled->read_ns && work != sampled->work))
		sampler_keep_awake(sampler, sampled, time_ns);
	else if (!sampled->awake)
		sampled->quiet_ns = time_ns;
	sampled->still_ns =
		sampled->read_ns && sampled->busy_ns != time_ns && !is_starting ? time_ns : 0;
	sampled->work = work;
}

static int compare_work(const void *a, const void *b)
{
	return COMPARE((*(struct sampled_proxy *const *)b)->work,
		       (*(struct sampled_proxy *const *)a)->work);
}

/* So that the first calls after the start are sampled too, before any has been heard of. */
static void wake_first_guesses(struct sampler *sampler)
{
	vec_sort(&sampler->proxies, compare_work);
	for (size_t i = 0; i < MIN(sampler->proxies.len, FIRST_GUESSES); i++) {
		struct sampled_proxy *sampled = sampler->proxies.items[i];

		/* One that has had a hundredth of the work of another is likely to be for set-up.
		 */
		if (!sampled->awake && sampled->work > sampler->proxies.items[0]->work / 100) {
			sampler_wake(sampler, sampled);
			sampled->linger_ns = GUESS_LINGER_NS;
		}
	}
}

static void rest_the_idle(struct sampler *sampler, uint64_t now)
{
	if (sampler->proxies.len <= FEW_PROXIES) {
		vec_for_each (sampled, &sampler->proxies)
			sampler_wake(sampler, *sampled);
		return;
	}
	for (size_t i = sampler->awake.len; i--;) {
		struct sampled_proxy *sampled = sampler->awake.items[i];

		if (now > sampled->busy_ns + BUSY_NS + sampled->linger_ns) {
			sampled->awake = false;
			vec_swap_remove(&sampler->awake, i);
		}
	}
}

/* ---- Searching ---- */

static uint64_t next_search(const struct sampling *sampling)
{
	const struct sampler *sampler = sampling->sampler;
	uint64_t gap =
		sampler->search_wanted || sampling->state->searching ? 0 : sampling->search_gap_ns;
	/* A search through memory has an end, and until then a communicator is missed. */
	uint64_t share = sampler->limitation.text && sampling->state->searching ? sampler_count + 1
										: SEARCH_SHARE;

	if (sampling->failed)
		return sampling->searched_ns + RETRY_NS;
	return sampling->searched_ns +
	       MAX(MAX(gap, FIRST_SEARCH_GAP_NS), share * sampling->search_cost_ns);
}

/* True if one of them is of something that the collector does not know. */
static bool take_hints(struct sampler *sampler)
{
	bool any_new = false;

	vec_for_each (hint, &sampler->hints) {
		struct nccl_comm *comm =
			hint->type == EVENT_COMM
				? collector_hint_comm(sampler->collector, hint->value)
				: NULL;
		struct nccl_proxy *proxy =
			hint->type != EVENT_COMM
				? collector_hint_proxy(sampler->collector, hint->value)
			: comm ? comm->proxy
			       : NULL;

		if (proxy && proxy->tracker)
			sampler_wake(sampler, proxy->tracker);
		any_new |= !proxy;
	}
	sampler->hints.len = 0;
	sampler->search_wanted |= any_new;
	return any_new;
}

/* Calls of a communicator that a complete search does not find are of one that is gone again. */
static void mark_unfound_ranks(struct sampler *sampler, uint64_t began_ns)
{
	vec_for_each (rank, &sampler->unsampled) {
		if (!(*rank)->gone_ns && (*rank)->called_ns < began_ns)
			(*rank)->gone_ns = began_ns;
	}
}

/* The lock is released while the process is read, which can block. */
static void begin_reading(struct sampler *sampler)
{
	sampler->reading_ns = now_ns();
	tracer_unlock(sampler->tracee->tracer);
}

static int end_reading(struct sampler *sampler, int error)
{
	tracer_lock(sampler->tracee->tracer);
	sampler->reading_ns = 0;
	return sampler->tracee->process ? error : -ESRCH;
}

static int search(struct sampling *sampling)
{
	struct sampler *sampler = sampling->sampler;
	uint64_t gap = sampler->search_wanted
			       ? 0
			       : (sampling->state->complete && sampling->search_gap_ns > NS_PER_SEC
					  ? LAST_SEARCH_GAP_NS
					  : 2 * sampling->search_gap_ns),
		 start = cpu_ns();

	sampling->search_gap_ns = MIN(MAX(gap, FIRST_SEARCH_GAP_NS), LAST_SEARCH_GAP_NS);
	sampler->search_wanted = false;
	begin_reading(sampler);

	int error = end_reading(sampler, collector_search(sampler->collector));
	sampling->searched_ns = now_ns();
	sampling->search_cost_ns = cpu_ns() - start;
	vec_for_each (proxy, &sampling->state->proxies) {
		if ((*proxy)->tracker)
			continue;

		struct sampled_proxy *sampled = (*proxy)->tracker = *vec_push(&sampler->proxies) =
			xcalloc(1, sizeof(*sampled));
		sampled->proxy = *proxy;
		/* One that comes while we watch is about to be used, or it soon rests. */
		if (sampler->sampled_ns && sampler->awake.len < FIRST_GUESSES) {
			sampler_wake(sampler, sampled);
			sampled->linger_ns = GUESS_LINGER_NS;
		}
	}
	note_free(&sampler->limitation);
	sampler->limitation = collector_limitation(sampler->collector);
	return error;
}

/* ---- Sampling ---- */

/* Whether its rank may launch a collective in which the proxy has no part. */
static bool may_work_without_proxy(const struct sampled_proxy *sampled, uint64_t now)
{
	vec_for_each (comm, &sampled->proxy->comms) {
		if ((*comm)->state.local_ranks > 1)
			return sampled->work && now < sampled->busy_ns + FIRST_LINGER_NS;
	}
	return false;
}

/* Work reaches a proxy only by waking its thread, which is an edge. */
static bool has_slept_since_read(const struct tracee *tracee, const struct sampled_proxy *sampled,
				 uint64_t now)
{
	const struct thread_slot *slot = sampled->slot;

	return slot && sees_edges(tracee) && sampled->still_ns > tracee->opened_ns &&
	       now < sampled->still_ns + REREAD_NS && !sampled->proxy->needs_reading &&
	       (pid_t)slot->tid == sampled->tid && slot->clock.state == STATE_SLEEP &&
	       hits_of(sampled) == sampled->read_hits && !may_work_without_proxy(sampled, now);
}

/* False if none of them has to be read. */
static bool choose_depths(struct sampling *sampling, bool all, uint64_t now)
{
	bool any = false;

	vec_for_each (each, &sampling->read) {
		struct sampled_proxy *sampled = *each;

		sampled->depth =
			now < sampled->busy_ns + BUSY_NS && sampled->busy_ns <= sampled->read_ns
				? READ_BUSY
				: READ_SAMPLE;
		sampled->is_unchanged =
			!all && has_slept_since_read(sampling->sampler->tracee, sampled, now);
		if (!sampled->is_unchanged)
			sampled->read_hits = hits_of(sampled);
		any |= !sampled->is_unchanged;
	}
	return any;
}

static void choose_proxies(struct sampling *sampling, bool all, bool searched, uint64_t now)
{
	struct sampler *sampler = sampling->sampler;
	size_t count = sampler->proxies.len, resting = count - sampler->awake.len;
	uint64_t sweep_ns =
		sampler->tracee->tracer->options.unhurried ? UNHURRIED_SWEEP_NS : SWEEP_NS;
	/* Work that began between windows has no edge, so it takes a whole sweep to find it all. */
	uint64_t opened_ns = sampler->tracee->opened_ns;
	bool is_watched = sees_edges(sampler->tracee) &&
			  (opened_ns <= sampler->traced_ns || now > opened_ns + sweep_ns);
	/* Otherwise a few are read more often than they must be, which costs little. */
	double rate = is_watched ? (double)resting / WATCHED_SWEEPS : MAX(resting, MAX_SWEPT);
	double due = sampling->sweep_due + rate * (now - sampler->sampled_ns) / sweep_ns;
	size_t swept = MIN(due, MIN(resting, MAX_SWEPT));

	sampling->sweep_due = MIN(due - swept, 1);
	sampling->read.len = 0;
	vec_for_each (sampled, &sampler->awake)
		*vec_push(&sampling->read) = *sampled;
	sampling->read_awake = sampling->read.len;
	for (size_t i = 0, first = sampler->next_resting; i < count && (all || searched || swept);
	     i++) {
		struct sampled_proxy *sampled = sampler->proxies.items[(first + i) % count];

		if (sampled->awake || !(all || swept || sampled->proxy->needs_reading))
			continue;
		*vec_push(&sampling->read) = sampled;
		if (swept) {
			swept--;
			sampler->next_resting = (first + i + 1) % count;
		}
	}
}

/* The main thread counts too: it may wait for the GPU while another makes the calls. */
static uint64_t read_posture(pid_t pid, const pid_t callers[MAX_CALLERS])
{
	uint64_t posture = 0;

	for (int i = 0; i <= MAX_CALLERS && !(posture & POSTURE_RUNNING); i++) {
		struct thread_status thread = thread_status_read(pid, i ? callers[i - 1] : pid);
		uint64_t hash = 0;

		for (const char *letter = thread.function; *letter; letter++)
			hash = scramble(hash + *letter);
		if (thread.state)
			posture |= hash ? UINT64_C(2) << hash % 63 : POSTURE_RUNNING;
	}
	return posture;
}

/* Without the lock. */
static int read_proxies(struct sampling *sampling, bool unserved)
{
	struct collector *collector = sampling->sampler->collector;
	int error = unserved ? collector_read_unserved(collector, READ_SAMPLE) : 0;
	uint64_t start = cpu_ns();

	if (sampling->reads_posture)
		sampling->posture =
			read_posture(tracee_pid(sampling->sampler->tracee), sampling->callers);
	for (size_t i = 0; !error && i < sampling->read.len; i++) {
		const struct sampled_proxy *sampled = sampling->read.items[i];

		if (!sampled->is_unchanged)
			error = collector_read_proxy(collector, sampled->proxy, sampled->depth);
		/* One sample that is dear, as when connections are first met, moves the mean
		 * little. */
		if (i + 1 == sampling->read_awake)
			sampling->cost_ns += 0.1 * (MIN(cpu_ns() - start,
							4 * sampling->cost_ns + 50 * NS_PER_US) -
						    sampling->cost_ns);
	}
	return error;
}

/* Lets go of all, or of what has been destroyed. */
static void let_go(struct sampling *sampling, bool all, uint64_t now)
{
	struct sampler *sampler = sampling->sampler;

	sampler->has_unserved = false;
	vec_for_each (each, &sampling->state->comms) {
		struct nccl_comm *comm = *each;
		struct rank *rank = comm->tracker;
		bool is_unserved = !comm->proxy || comm->proxy->destroyed;

		if (all || comm->destroyed)
			samples_end_comm(sampler, comm, now);
		else if (rank && is_unserved)
			rank->proxy = NULL;
		sampler->has_unserved |= is_unserved && !comm->destroyed;
	}
	vec_for_each (proxy, &sampling->state->proxies) {
		struct sampled_proxy *sampled = (*proxy)->tracker;

		if (!sampled || (!all && !(*proxy)->destroyed))
			continue;
		if (sampler->tracee->process)
			samples_end_thread(sampler, sampled);
		vec_remove(&sampler->proxies, sampled);
		vec_remove(&sampler->awake, sampled);
		free(sampled);
		(*proxy)->tracker = NULL;
	}
}

static bool found_destroyed(const struct sampling *sampling)
{
	bool found = sampling->sampler->has_unserved;

	vec_for_each (sampled, &sampling->read) {
		found |= (*sampled)->proxy->destroyed;
		vec_for_each (comm, &(*sampled)->proxy->comms)
			found |= (*comm)->destroyed;
	}
	return found;
}

static int sample(struct sampling *sampling, bool all, bool searched)
{
	struct sampler *sampler = sampling->sampler;
	struct tracee *tracee = sampler->tracee;
	uint64_t time_ns = now_ns(), nominal = tracee->tracer->options.sample_ns;
	bool unserved = sampler->has_unserved |= searched;
	bool was_busy = sampler->sampled_ns &&
			sampler->sampled_ns < sampler->busy_ns + QUIET_AFTER_NS &&
			sampling->period_ns;

	choose_proxies(sampling, all, searched, time_ns);
	sampling->reads_posture = sampler->posture_wanted;
	sampling->posture = sampler->posture_wanted = 0;
	memcpy(sampling->callers, sampler->callers, sizeof(sampling->callers));
	if (choose_depths(sampling, all, time_ns) || unserved || sampling->reads_posture) {
		begin_reading(sampler);

		int error = end_reading(sampler, read_proxies(sampling, unserved));
		if (error)
			return error;
	} else {
		sampling->cost_ns *= 0.9;
	}
	if (tracee->phase == TRACEE_TRACED && !sampler->traced_ns)
		sampler->traced_ns = time_ns;
	if (was_busy && sampler->traced_ns && sampler->traced_ns <= sampler->sampled_ns) {
		sampler->busy_time_ns += time_ns - sampler->sampled_ns;
		sampler->busy_samples++;
	}
	vec_for_each (sampled, &sampling->read) {
		if (!(*sampled)->is_unchanged)
			notice_work(sampler, *sampled, time_ns);
	}
	if (!sampler->sampled_ns)
		wake_first_guesses(sampler);
	rest_the_idle(sampler, time_ns);
	if (searched)
		threads_scan(tracee->tracer);
	sampler->posture = sampling->posture;
	samples_take(sampler, &sampling->read, time_ns,
		     MAX_WEIGHT * MAX(sampling->period_ns, nominal));

	if (found_destroyed(sampling)) {
		let_go(sampling, false, time_ns);
		collector_prune(sampler->collector);
	}
	sampler->sampled_ns = time_ns;
	return 0;
}

static void choose_period(struct sampling *sampling, uint64_t now)
{
	const struct sampler *sampler = sampling->sampler;
	bool counted = sampling->state->comms.len || sampling->state->proxies.len;

	sampler_count += counted - sampling->counted;
	sampling->counted = counted;
	sampling->period_ns = counted ? sampler->tracee->tracer->options.sample_ns : 0;

	uint64_t least = SAMPLE_SHARE * sampler_count * sampling->cost_ns;
	if (now > sampler->busy_ns + QUIET_AFTER_NS || sampling->failed)
		least = MAX(least, QUIET_PERIOD_NS);
	/* In steps, so that ranks mostly share their instants. */
	while (counted && sampling->period_ns < least)
		sampling->period_ns *= 2;
}

static void wait_for_next(const struct sampling *sampling)
{
	const struct sampler *sampler = sampling->sampler;
	struct tracee *tracee = sampler->tracee;
	uint64_t wall = wall_ns(), period = sampling->period_ns;
	uint64_t due = period ? now_ns() + next_instant(wall, period) - wall : UINT64_MAX;

	while (tracee->process && !sampler->sample_wanted && !sampler->all_wanted &&
	       !sampler->hints.len && now_ns() < MIN(due, next_search(sampling)))
		tracer_wait(tracee->tracer, &tracee->wake_worker, MIN(due, next_search(sampling)));
}

/* False if there is to be no other. */
static bool take_turn(struct sampling *sampling)
{
	struct sampler *sampler = sampling->sampler;
	struct tracee *tracee = sampler->tracee;
	uint64_t began_ns = now_ns();
	bool all = sampler->all_wanted;
	bool searches = take_hints(sampler) || all || began_ns >= next_search(sampling);

	sampler->sample_wanted = false;

	int error = searches ? search(sampling) : 0;
	if (!error && sampling->state->layout_refuted)
		return false;
	error = error ?: sample(sampling, all, searches);
	if (!tracee->process)
		return false;
	if (!error && searches && sampling->state->complete)
		mark_unfound_ranks(sampler, began_ns);
	tracee->library->row.confirmed |= sampling->state->layout_confirmed;
	sampler->all_wanted &= !all;
	sampler->has_tried = true;

	if (sampling->failed && !error)
		notes_set(
			&tracee->notes,
			note_new(
				tracee_pid(tracee), "memory-unreadable",
				"its memory could not be read for a while, so samples are missing"));
	sampling->failed = error;
	/* A process that is exiting has no memory. */
	if (error && error != -ESRCH)
		notes_set(&tracee->notes, unreadable_note(tracee_pid(tracee), error));
	return !error || is_shortage(error);
}

void sampler_run(void *data)
{
	struct tracee *tracee = data;
	struct sampler *sampler = tracee->part;
	struct sampling sampling = { sampler, .state = collector_state(sampler->collector) };

	tracer_lock(tracee->tracer);
	sampler->busy_ns = now_ns();
	while (tracee->process && take_turn(&sampling)) {
		choose_period(&sampling, now_ns());
		wait_for_next(&sampling);
	}
	sampler_count -= sampling.counted;
	if (tracee->process && sampling.state->layout_refuted)
		set_offsets(tracee, false);
	let_go(&sampling, true, now_ns());
	sampler->has_stopped = true;
	tracer_unlock(tracee->tracer);
	collector_pause(sampler->collector);
	vec_free(&sampling.read);
}
