/* When the sampler searches and samples, and which proxies it reads. */
#include "backends/nccl/sampler.h"
#include "backends/nccl/waking.h"
#include "proc/run_state.h"
#include <errno.h>

enum {
	/* All samplers together use about one part in this of a core, and so does searching. */
	SAMPLE_SHARE = 10,
	SEARCH_SHARE = 50,
	MAX_WEIGHT = 4, /* a late sample stands for no more than this many periods */
	WATCHED_SWEEPS = 6,
	MAX_SWEPT = 64, /* resting proxies in one sample */
};

/* After a hint the search is repeated ever more rarely: a communicator takes a while to make. */
static const uint64_t FIRST_SEARCH_GAP_NS = 10 * NS_PER_MS, LAST_SEARCH_GAP_NS = 30 * NS_PER_SEC;
static const uint64_t QUIET_AFTER_NS = 2 * NS_PER_SEC, QUIET_PERIOD_NS = 40 * NS_PER_MS;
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

/* Once, when its first communicator is ready. */
static void note_network(struct sampler *sampler)
{
	struct process_setup setup = { 0 };
	note_list notes = { 0 };
	bool is_ready = false;

	vec_for_each (comm, &collector_state(sampler->collector)->comms)
		is_ready |= !(*comm)->initializing && (*comm)->proxy;
	if (sampler->has_network || !is_ready)
		return;
	sampler->has_network = true;
	begin_reading(sampler);
	collector_read_network(sampler->collector, &setup);
	if (!end_reading(sampler, 0) && setup.network) {
		const char *name = setup.interface.name;

		NOTE(&notes, tracee_pid(sampler->tracee), "network", "NCCL's network is %s",
		     network_phrase(setup.network, *name ? name : NULL).text);
		sampler->surroundings.network = xstrdup(setup.network);
		surroundings_step(sampler);
		collector_warn(sampler->collector, &setup, &notes);
		notes_append_copies(&sampler->tracee->notes, &notes);
	}
	notes_free(&notes);
	process_setup_free(&setup);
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
		wake_if_new(sampler, sampled);
	}
	note_free(&sampler->limitation);
	sampler->limitation = collector_limitation(sampler->collector);
	if (!error)
		note_network(sampler);
	return sampler->tracee->process ? error : -ESRCH;
}

/* ---- Sampling ---- */

/* False if none of them has to be read. */
static bool choose_depths(struct sampling *sampling, bool all, uint64_t now)
{
	bool any = false;

	vec_for_each (each, &sampling->read) {
		struct sampled_proxy *sampled = *each;

		sampled->depth = is_known_busy(sampled, now) ? READ_BUSY : READ_SAMPLE;
		sampled->is_unchanged =
			!all && has_slept_since_read(sampling->sampler->tracee, sampled, now);
		if (!sampled->is_unchanged)
			sampled->read_hits = hits_of(sampled);
		/* Its sockets work on while it sleeps. */
		any |= !sampled->is_unchanged || sampled->proxy->sockets.len;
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
		if (!error && !sampled->proxy->destroyed)
			collector_read_flows(collector, sampled->proxy, !sampled->is_unchanged);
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
		links_end(sampled, now);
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

static int read_warning(struct sampler *sampler, uint64_t time_ns)
{
	char warning[WARNING_SIZE];

	begin_reading(sampler);
	collector_last_warning(sampler->collector, warning);

	int error = end_reading(sampler, 0);
	if (!error && *warning)
		progress_note_warning(sampler, warning, time_ns);
	sampler->warning_read_ns = time_ns;
	return error;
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
	if (!error && searches && sampling->state->layout_refuted)
		return false;
	error = error ?: sample(sampling, all, searches);
	if (!error && tracee->process && progress_wants_warning(sampler, began_ns))
		error = read_warning(sampler, began_ns);
	if (!tracee->process)
		return false;
	if (!error && searches && sampling->state->complete)
		mark_unfound_ranks(sampler, began_ns);
	tracee->library->row.confirmed |= sampling->state->layout_confirmed;
	if (sampling->state->layout_has_shrunk)
		set_offsets(tracee, true);
	if (searches)
		identity_step(sampler, all);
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
	stack_profiler_join(&sampler->stacks);
	vec_free(&sampling.read);
}
