/* NCCL and RCCL in the tracer: what their probes' events and keyed stats mean. */
#include "backends/nccl/fields.h"
#include "backends/nccl/sampler.h"
#include "model/nccl_rows.h"

enum { MAX_WAITING_HINTS = 256, MAX_UNPLACED = 64, LAST_STEP_VERSION = 22700 };

static const uint64_t BLOCKED_NS = 3 * NS_PER_SEC;
/* Samples that come this many times more rarely than they should, for long enough, get a note. */
static const double COARSE = 1.8;
static const uint64_t COARSE_FOR_NS = NS_PER_SEC / 2;

struct call_log node_calls;

/* From the first of these members to the last that is within reach. */
static struct span_of_members span_of(const struct field *fields, const enum nccl_field *ids,
				      size_t count)
{
	uint32_t start = UINT32_MAX, size = 0;

	for (size_t i = 0; i < count; i++)
		start = fields[ids[i]].size ? MIN(start, fields[ids[i]].offset) : start;
	for (size_t i = 0; i < count; i++) {
		const struct field *field = &fields[ids[i]];

		if (field->size && field->offset + field->size - start <= MAX_SPAN)
			size = MAX(size, field->offset + field->size - start);
	}
	return (struct span_of_members){ size ? start : 0, size };
}

#define SPAN_OF(fields, ...)                                      \
	span_of(fields, (const enum nccl_field[]){ __VA_ARGS__ }, \
		ARRAY_LEN(((const enum nccl_field[]){ __VA_ARGS__ })))

static void set_spans(struct span_of_members *spans, const struct field *fields)
{
	spans[SPAN_COMM] = SPAN_OF(fields, FIELD_COMM_HASH, FIELD_COMM_RANK, FIELD_COMM_RANKS);
	spans[SPAN_POST] = SPAN_OF(fields, FIELD_POST_CONNECTION, FIELD_POST_CHANNEL_SIZE,
				   FIELD_POST_CHUNK_SIZE, FIELD_POST_LOOP_SIZE);
	spans[SPAN_ARGS] = SPAN_OF(fields, FIELD_ARGS_OP_COUNT, FIELD_ARGS_PATTERN,
				   FIELD_ARGS_FUNCTION, FIELD_ARGS_PROTOCOL, FIELD_ARGS_ALGORITHM);
	spans[SPAN_SUB] = SPAN_OF(fields, FIELD_SUB_CONNECTION, FIELD_SUB_PEER, FIELD_SUB_RANK,
				  FIELD_SUB_STEPS, FIELD_SUB_BYTES);
}

void set_offsets(struct tracee *tracee, bool usable)
{
	static const enum nccl_field ids[AT_COUNT] = {
#define X(id) FIELD_##id,
		PROBED_FIELDS(X)
#undef X
	};
	const struct image *image = tracee->module.image;
	const struct collector *collector = ((struct sampler *)tracee->part)->collector;
	const struct field *fields =
		(usable ? collector_layout(collector) : &image->layout)->fields;
	struct control *control = tracee->control;

	notes_drop(&tracee->notes, tracee_pid(tracee), "layout-derived");
	if (usable)
		notes_append(&tracee->notes, collector_derivation(collector));
	control->sub_size = usable && fields[FIELD_ARGS_SUBS].size ? fields[FIELD_SUB].size : 0;
	control->transferred_grows = image->version_code < LAST_STEP_VERSION;
	set_spans(control->spans, fields);
	for (int i = 0; i < AT_COUNT; i++)
		control->offsets[i] =
			usable && fields[ids[i]].size ? fields[ids[i]].offset : NO_OFFSET;
}

static bool adopt(struct tracee *tracee)
{
	const struct image *image = tracee->module.image;
	struct sampler *sampler = tracee->part = xcalloc(1, sizeof(*sampler));

	sampler->tracee = tracee;
	sampler->collector = collector_new(tracee_pid(tracee), &tracee->module);
	set_offsets(tracee, sampler->collector);
	if (image->globals[GLOBAL_LAST_WARNING])
		tracee->process->progress.warning_address =
			tracee->module.bias + image->globals[GLOBAL_LAST_WARNING];
	if (sampler->collector && !image->layout.fields[FIELD_SHARED_GRAPH_PLANS].size)
		TRACEE_NOTE(
			tracee, "calls-unnumbered",
			"calls are not compared across ranks: that needs NCCL 2.26 or later, which numbers them");
	return sampler->collector;
}

static bool is_busy(const struct tracee *tracee)
{
	const struct sampler *sampler = tracee->part;

	return !sampler->has_stopped && !tracee->library->row.blocked_ns &&
	       (!sampler->has_tried || sampler->all_wanted || identity_is_busy(sampler) ||
		surroundings_are_awaited(&sampler->surroundings));
}

static void free_sampler(struct tracee *tracee)
{
	struct sampler *sampler = tracee->part;

	collector_free(sampler->collector);
	hashmap_free(&sampler->ranks, free);
	vec_free(&sampler->unsampled);
	vec_free(&sampler->proxies);
	vec_free(&sampler->awake);
	vec_free(&sampler->hints);
	vec_free(&sampler->taken);
	vec_free(&sampler->unplaced);
	note_free(&sampler->limitation);
	identity_free(&sampler->identity);
	surroundings_free(&sampler->surroundings);
	stack_profiler_free(&sampler->stacks);
	for (size_t i = 0; i < GPU_PLACES; i++)
		step_log_free(&sampler->gpus[i].steps);
	free(sampler);
}

/* ---- Calls ---- */

static struct rank *hear_of_call(struct sampler *sampler, uint64_t comm, int number)
{
	struct rank *rank = rank_find_or_add(sampler, comm, number);

	rank->called_ns = now_ns();
	rank->has_unsettled_calls = true;
	if (rank->proxy)
		sampler_wake(sampler, rank->proxy);
	return rank;
}

static void on_call(struct tracee *tracee, const struct call_event *call)
{
	const struct rank *rank = hear_of_call(tracee->part, call->event.value, call->rank);

	if (tracee->tracer->options.is_recorded)
		progress_note_event(rank, call);
	step_counts_note_call(rank, call);
	if (!call_log_add(&node_calls,
			  &(struct call){ rank->who, call->function, call->type, call->count,
					  call->launched, call->graphed }))
		TRACEE_NOTE(
			tracee, "calls-limit",
			"some calls were not compared across ranks: a group had over 256 calls of one collective, or a communicator over 256 ranks on this node");
}

static void on_event(struct tracee *tracee, const struct event *event)
{
	struct sampler *sampler = tracee->part;
	const struct call_event *call = (const struct call_event *)event;

	if (event->type != EVENT_CALL) {
		if (sampler->collector && sampler->hints.len < MAX_WAITING_HINTS)
			*vec_push(&sampler->hints) = *event;
		pthread_cond_signal(&tracee->wake_worker);
	} else if (call->function < FUNC_COLLECTIVE_COUNT) {
		on_call(tracee, call);
	}
}

static void leave(struct sampler *sampler, const struct rank *rank, bool all_seen)
{
	uint64_t keep_ns = sampler->tracee->tracer->options.keep_ended_ns, now = now_ns();

	call_log_leave(&node_calls, &rank->who, all_seen, now);
	if (keep_ns && now > keep_ns)
		call_log_expire(&node_calls, now - keep_ns);
}

/* Frees what is kept for the communicators that are gone, once their last events are in. */
static void retire_ranks(struct sampler *sampler, uint64_t drained_ns)
{
	struct tracee *tracee = sampler->tracee;

	for (size_t i = sampler->unsampled.len; i--;) {
		struct rank *rank = sampler->unsampled.items[i];
		uint64_t key[] = { rank->who.comm, rank->who.rank };

		if (!rank->gone_ns || rank->gone_ns >= drained_ns)
			continue;
		leave(sampler, rank,
		      tracee->window && tracee->opened_ns < rank->called_ns &&
			      !tracee->control->lost[LOSS_RING]);
		keyed_retire_comm(tracee, rank->who.comm);
		hashmap_remove(&sampler->ranks, KEY(key));
		vec_swap_remove(&sampler->unsampled, i);
		free(rank);
	}
}

static void leave_all(struct sampler *sampler)
{
	const struct tracee *tracee = sampler->tracee;

	vec_for_each (rank, &sampler->unsampled)
		leave(sampler, *rank, false);
	vec_for_each (account, &tracee->accounts) {
		const struct row *row = &(*account)->row;
		const struct rank *rank = row->type == &rank_rows
						  ? rank_find(sampler, row->who.comm, row->who.rank)
						  : NULL;

		if (rank)
			leave(sampler, rank, false);
	}
}

static void on_change(struct tracee *tracee, enum tracee_change change)
{
	struct sampler *sampler = tracee->part;

	sampler->search_wanted |= change == TRACEE_THREADS_CHANGED;
	/* For the state of the threads that have no edge in the window. */
	sampler->sample_wanted |= change == TRACEE_WINDOW_OPENED;
	sampler->all_wanted |= change == TRACEE_LAST_READING;
	sampler->is_last_reading |= change == TRACEE_LAST_READING;
	if (change == TRACEE_HAS_ENDED)
		leave_all(sampler);
	pthread_cond_signal(&tracee->wake_worker);
}

static void place_stats(struct sampler *sampler)
{
	for (size_t i = sampler->unplaced.len; i--;) {
		if (exchanges_watch(sampler, &sampler->unplaced.items[i]))
			vec_swap_remove(&sampler->unplaced, i);
	}
}

static void tick(struct tracee *tracee, uint64_t drained_ns)
{
	struct sampler *sampler = tracee->part;
	uint64_t now = now_ns(), reading = sampler->reading_ns ? now - sampler->reading_ns : 0;

	tracee->library->row.blocked_ns = reading >= BLOCKED_NS ? reading : 0;
	if (reading >= BLOCKED_NS)
		TRACEE_NOTE(
			tracee, "sampler-blocked",
			"a read of its memory has been blocked for over 3 s, so samples are missing and a hang would not show; it may be stuck in the kernel or in a driver");
	sampler_check_edges(sampler, now);
	retire_ranks(sampler, drained_ns);
	place_stats(sampler);
	identity_step(sampler, false);
	surroundings_step(sampler);
}

/* ---- Rows ---- */

static void add_caller(struct sampler *sampler, pid_t tid)
{
	for (size_t i = 0; i < MAX_CALLERS; i++) {
		if (sampler->callers[i] == tid)
			return;
	}
	memmove(sampler->callers + 1, sampler->callers, (MAX_CALLERS - 1) * sizeof(tid));
	sampler->callers[0] = sampler->stacks.caller = tid;
}

static void watch_stats(struct sampler *sampler, const struct stats_key *key)
{
	_Static_assert(offsetof(struct keyed_stats, key) == 0, "a key leads to its stats");
	struct watched_stats watched = { (const struct keyed_stats *)key, .key = *key };

	if (key->kind == KEY_CALLS && (pid_t)key->tid != tracee_pid(sampler->tracee))
		add_caller(sampler, key->tid);
	if (exchanges_want(key) && !exchanges_watch(sampler, &watched) &&
	    sampler->unplaced.len < MAX_UNPLACED)
		*vec_push(&sampler->unplaced) = watched;
}

static struct account *open_keyed(struct tracee *tracee, const struct stats_key *key)
{
	struct account *account =
		account_new(tracee, key->kind == KEY_PEER ? &peer_rows : &call_rows);
	struct row *row = &account->row;

	watch_stats(tracee->part, key);
	row->who.comm = key->comm;
	row->who.rank = key->rank;
	if (key->kind == KEY_PEER) {
		row->tags[PEER_DIRECTION] = key->send;
		row->tags[PEER_RANK] = key->peer;
		row->tags[PEER_ALGORITHM] = key->algorithm;
		row->tags[PEER_PROTOCOL] = key->protocol;
		return account;
	}
	row->tags[CALL_OP] = key->collective;
	row->tags[CALL_DATATYPE] = key->type;
	if (key->comm)
		hear_of_call(tracee->part, key->comm, key->rank);
	return account;
}

/* Whose communicator and GPU it is, where the key does not say. */
static void identify(struct tracee *tracee, struct row *row)
{
	const struct thread *thread =
		row->type == &peer_rows ? thread_find(tracee->process, row->tid) : NULL;

	if (thread && thread->account) {
		row->who.comm = thread->account->row.who.comm;
		row->who.rank = row->who.rank < 0 ? thread->account->row.who.rank : row->who.rank;
	}

	const struct rank *rank = rank_find(tracee->part, row->who.comm, row->who.rank);
	if (rank && rank->account)
		row->who.gpu = rank->who.gpu;
}

static void collect_keyed(struct tracee *tracee, struct account *account)
{
	if (account->row.who.gpu == NOT_KNOWN && tracee->process)
		identify(tracee, &account->row);
	keyed_estimate_unknown(account, TOTAL_BYTES, TOTAL_SIZED);
}

/* A layout from the table is only a claim: until memory confirms it, counts stand alone. */
static void keep_only_counts(struct reading *reading, size_t first_row)
{
	size_t kept = first_row;

	for (struct row *row = reading->rows.items + first_row;
	     row < reading->rows.items + reading->rows.len; row++) {
		if (row->type == &peer_rows || (row->type == &call_rows && row->who.rank >= 0)) {
			row_free(row);
			row->who.rank = NOT_KNOWN;
			row->who.comm = row->seen[TOTAL_SIZED] = row->seen[TOTAL_BYTES] =
				row->filled[TOTAL_BYTES] = 0;
		}
		if (row->type != &peer_rows)
			reading->rows.items[kept++] = *row;
	}
	reading->rows.len = kept;
}

static void read_tracee(const struct tracee *tracee, struct reading *reading, size_t first_row)
{
	struct sampler *sampler = tracee->part;
	uint64_t nominal = tracee->tracer->options.sample_ns;
	double period = (double)sampler->busy_time_ns / MAX(sampler->busy_samples, 1);

	if (!tracee->library->row.confirmed)
		keep_only_counts(reading, first_row);
	step_counts_read(sampler, reading);
	stack_profiler_read(&sampler->stacks, reading);
	if (sampler->surroundings.settings)
		*vec_push(&reading->settings) =
			(struct traced_settings){ tracee_pid(tracee),
						  settings_share(sampler->surroundings.settings) };
	notes_append(&reading->notes, note_copy(&sampler->limitation));
	if (sampler->busy_time_ns >= COARSE_FOR_NS && period > COARSE * nominal)
		NOTE(&reading->notes, tracee_pid(tracee), "sampling-coarse",
		     "its memory was sampled every %.1f ms, not every %g, as many communicators are in use or the tracer is short of CPU; a straggler that is late by under %.0f ms may be missed",
		     period / NS_PER_MS, (double)nominal / NS_PER_MS, 3 * period / NS_PER_MS);
}

static void read_calls(struct tracer *tracer, struct reading *reading)
{
	uint64_t keep_ns = tracer->options.keep_ended_ns;

	if (keep_ns && tracer->read_ns > keep_ns)
		call_log_expire(&node_calls, tracer->read_ns - keep_ns);
	call_log_read(&node_calls, reading);
}

static const struct row_type *const rows[] = { &step_figures, &proxy_rows, &call_rows,
					       &bus_figures,  &peer_rows,  &link_figures,
					       &rank_rows,    &link_rows,  NULL };

const struct library_type nccl_library = { "NCCL", .has_ranks = true, .rows = rows };
const struct library_type rccl_library = { "RCCL", .has_ranks = true, .rows = rows };

#define SHARED_HOOKS                                                                        \
	.thread_rows = &proxy_rows, .adopt = adopt, .run = sampler_run, .is_busy = is_busy, \
	.free = free_sampler, .on_event = on_event, .on_change = on_change, .tick = tick,   \
	.open_keyed = open_keyed, .collect_keyed = collect_keyed, .read = read_tracee

/* The two have one log of calls, which is read once. */
const struct backend nccl_backend = { SHARED_HOOKS, .read_host = read_calls };
const struct backend rccl_backend = { SHARED_HOOKS };
