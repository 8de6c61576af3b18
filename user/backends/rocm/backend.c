/* The life of a profiler and its tracees, and their rows. */
#include "backends/rocm/profiler.h"
#include "base/log.h"
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

struct rocm_settings rocm_settings;

static struct ring *ring;

static void take_event(struct tracer *tracer, const void *data)
{
	const struct rocm_event *event = data;
	const struct rocm_chunk *chunk = data;
	struct tracee *tracee = tracer->tracee_at[event->tracee % MAX_TRACEES];

	if (!tracee || !tracee->process || tracee->backend->run != worker_run)
		return;
	struct profiler *profiler = part_of(tracee)->profiler;
	if (event->type == ROCM_EVENT_RETURN)
		calls_take_return(profiler, data);
	else if (event->type == ROCM_EVENT_TEXT)
		calls_take_text(profiler, chunk);
	else if (event->type == ROCM_EVENT_AGENT)
		calls_take_agent(profiler, &chunk->agent);
	else
		values_take(tracee, chunk);
}

static int open_ring(struct tracer *tracer)
{
	ring = ring_open(tracer, tracer->kernel.bpf->maps.rocm_events, take_event);
	return ring ? 0 : -errno;
}

/* Its values come by the ring, and belong to the stretch that is being closed. */
static void collect(UNUSED struct tracee *tracee)
{
	ring_drain(ring);
}

void profiler_wake_worker(struct profiler *profiler)
{
	profiler->worker_idle = false;
	if (profiler->lead)
		pthread_cond_signal(&profiler->lead->wake_worker);
}

static void add_note(struct profiler *profiler, bool warns, const char *code, const char *format,
		     va_list args)
{
	char text[900];

	vsnprintf(text, sizeof(text), format, args);
	if (notes_add(&profiler->notes, note_new(profiler->pid, code, "%s", text)) && warns &&
	    profiler->tracer->options.warns)
		log_warning("pid %d: %s", profiler->pid, text);
}

void profiler_note(struct profiler *profiler, const char *code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_note(profiler, false, code, format, args);
	va_end(args);
}

void profiler_warn(struct profiler *profiler, const char *code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_note(profiler, true, code, format, args);
	va_end(args);
}

static void join(struct profiler *profiler, struct tracee *tracee)
{
	tracee->part = xcalloc(1, sizeof(struct rocm_part));
	tracee->auxiliary = tracee != profiler->lead;
	part_of(tracee)->profiler = profiler;
	tracee->control->rocm.lead = profiler->lead->index;
	tracee->control->rocm.abi = profiler->abi;
	profiler->users++;
}

struct tracee *profiler_add_auxiliary(struct profiler *profiler)
{
	struct tracee *tracee =
		tracee_new(profiler->tracer, profiler->lead->process, &profiler->lead->module);

	if (tracee)
		join(profiler, tracee);
	return tracee;
}

static bool adopt(struct tracee *lead)
{
	const struct image *image = lead->module.image;
	struct tracee *tracees[GROUP_COUNT] = { [GROUP_SAMPLES] = lead };

	struct profiler *profiler = xcalloc(1, sizeof(*profiler));
	*profiler = (struct profiler){ .tracer = lead->tracer,
				       .lead = lead,

				       .pid = lead->uprobes.pid,
				       .backend = image->backend,
				       .abi = image->version_code,
				       .library_row = lead->library->row.id };
	join(profiler, lead);

	lead->uprobes.sites.len = 0;
	for (const struct probe_site *site = image->sites; site < image->sites + image->site_count;
	     site++) {
		if (site->role != SITE_API)
			continue;
		struct tracee **tracee = &tracees[rocm_group_of(site->detail & API_FUNCTION)];
		if (*tracee || (*tracee = profiler_add_auxiliary(profiler)))
			*vec_push(&(*tracee)->uprobes.sites) = *site;
	}
	for (int group = GROUP_SAMPLES + 1; group < GROUP_COUNT; group++) {
		if (!tracees[group])
			continue;
		tracees[group]->keeps_probes_in = true;
		tracee_start(tracees[group]);
	}
	return true;
}

static void on_change(struct tracee *tracee, enum tracee_change change)
{
	struct profiler *profiler = part_of(tracee)->profiler;

	if (change == TRACEE_WINDOW_CLOSED && tracee->keeps_probes_in)
		profiler_note(
			profiler, "set-up-unseen",
			"the probes of its set-up calls were out at times, as some of those are made too often for the budget: a failure, name or callback may have been missed; --exact keeps them in");
	if (change != TRACEE_HAS_ENDED)
		return;
	part_of(tracee)->lost = tracee->control->rocm;
	vec_for_each (callback, &profiler->callbacks) {
		if (callback->tracee == tracee)
			callback->tracee = NULL;
	}
	if (profiler->lead == tracee)
		profiler->lead = NULL;
}

static void profiler_release(struct profiler *profiler)
{
	if (--profiler->users)
		return;
	for (size_t id = 0; profiler->names && id <= UINT16_MAX; id++)
		free(profiler->names[id]);
	free(profiler->names);
	notes_free(&profiler->notes);
	vec_free(&profiler->agents);
	vec_free(&profiler->buffers);
	vec_free(&profiler->services);
	vec_free(&profiler->callbacks);
	free(profiler->arriving.bytes);
	free(profiler->unchecked.bytes);
	free(profiler);
}

static void free_part(struct tracee *tracee)
{
	struct rocm_part *part = tracee->part;

	vec_for_each (series, &part->series) {
		vec_free(&(*series)->instances);
		hashmap_free(&(*series)->place_of_instance, NULL);
	}
	vec_free(&part->series);
	hashmap_free(&part->series_index, free);
	profiler_release(part->profiler);
	free(part);
}

static bool is_busy(const struct tracee *tracee)
{
	return !part_of(tracee)->profiler->worker_idle;
}

static struct account *open_keyed(struct tracee *tracee, const struct stats_key *key)
{
	struct account *account = account_new(tracee, key->kind == KEY_FAILURES ? &rocm_failure_rows
										: &rocm_call_rows);

	account->row.tags[ROCM_TAG_FUNCTION] = key->function;
	if (key->kind == KEY_FAILURES)
		account->row.tags[ROCM_TAG_STATUS] = key->status;
	return account;
}

static void collect_keyed(UNUSED struct tracee *tracee, struct account *account)
{
	account->row.seen[TOTAL_ACTIVE] = account->row.seen[TOTAL_DURATION];
	keyed_estimate_unknown(account, TOTAL_ACTIVE, TOTAL_TIMED);
}

static const struct rocm_control *losses(const struct tracee *tracee)
{
	return tracee->process ? &tracee->control->rocm : &part_of(tracee)->lost;
}

/* What all the profiler's tracees have lost, for the one library row that is shown. */
static uint64_t lost_by_all(const struct tracee *lead)
{
	uint64_t lost = 0;

	vec_for_each (each, &lead->tracer->tracees) {
		const struct tracee *tracee = *each;

		if (tracee->backend == lead->backend &&
		    part_of(tracee)->profiler == part_of(lead)->profiler)
			lost += tracee->library->row.seen[TOTAL_LOST] + losses(tracee)->lost_calls +
				losses(tracee)->lost_records;
	}
	return lost;
}

/* Gives the row the time of the very probes that feed it. */
static void set_time(const struct tracee *tracee, struct row *row)
{
	const struct rocm_part *part = part_of(tracee);

	row->has_own_time = true;
	for (int total = TOTAL_LIFETIME; total <= TOTAL_PERTURBED; total++)
		row->seen[total] = tracee->library->row.seen[total];
	if (row->type != &rocm_value_rows)
		return;
	/* Values that came before a callback's probe was in are missing too. */
	if (part->learned_ns && tracee->advanced_ns)
		row->seen[TOTAL_LIFETIME] = tracee->advanced_ns - part->learned_ns;
	row->seen[TOTAL_SIZED] = part->records;
	row->seen[TOTAL_LOST] = losses(tracee)->lost_records;
}

static void explain(const struct tracee *tracee, struct reading *reading, bool unnamed)
{
	const struct profiler *profiler = part_of(tracee)->profiler;
	const struct rocm_control *lost = losses(tracee);

	if (unnamed)
		NOTE(&reading->notes, profiler->pid, "counters-unnamed",
		     "counters shown as id:N have names that it did not ask for while traced; they can be seen only if the probes are in before the profiler sets itself up");
	if (part_of(tracee)->series.len && row_coverage(&tracee->library->row) < 1)
		NOTE(&reading->notes, profiler->pid, "values-estimated",
		     "counter values were seen only while the probes were in: sums and counts are estimates, and the least and greatest are of those seen; --exact sees all");
	if (part_of(tracee)->learned_ns && tracee->advanced_ns)
		NOTE(&reading->notes, profiler->pid, "callback-late",
		     "a callback's probe went in %.1f ms after it was configured; any values of that time are missing",
		     (double)(tracee->advanced_ns - part_of(tracee)->learned_ns -
			      tracee->library->row.seen[TOTAL_LIFETIME]) /
			     NS_PER_MS);
	if (lost->lost_records || lost->lost_calls)
		NOTE(&reading->notes, profiler->pid, "values-lost",
		     "up to %" PRIu64 " counter values, and the details of %" PRIu64
		     " calls, could not be copied out, so the values are incomplete: they came too fast, or over %d at once",
		     (uint64_t)lost->lost_records, (uint64_t)lost->lost_calls,
		     MAX_CHUNKS * CHUNK_RECORDS);
	if (tracee->auxiliary)
		return;
	callback_explain_rocprofv3(profiler, &reading->notes);
	notes_append_copies(&reading->notes, &profiler->notes);
}

static void read_tracee(const struct tracee *tracee, struct reading *reading, size_t first_row)
{
	const struct profiler *profiler = part_of(tracee)->profiler;
	bool unnamed = false;

	for (size_t i = first_row; i < reading->rows.len; i++) {
		struct row *row = &reading->rows.items[i];

		row->parent = profiler->library_row;
		if (row->type->keyed)
			set_time(tracee, row);
		if (row->type == &library_rows)
			row->seen[TOTAL_LOST] = lost_by_all(tracee);
		if (row->type == &rocm_value_rows)
			unnamed |= !values_label(profiler, row);
	}
	values_read_inputs(tracee, &reading->derivation);
	explain(tracee, reading, unnamed);
}

const struct backend rocm_backend = { .thread_rows = &rocm_thread_rows,
				      .open = open_ring,
				      .adopt = adopt,
				      .run = worker_run,
				      .is_busy = is_busy,
				      .free = free_part,
				      .on_change = on_change,
				      .open_keyed = open_keyed,
				      .collect_keyed = collect_keyed,
				      .collect = collect,
				      .read = read_tracee };
