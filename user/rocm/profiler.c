/* The life of a profiler and its tracees, and their rows. */
#include "rocm/profiler.h"
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/epoll.h>

enum { MAX_REMARKS = 64 };

static const enum rocm_group groups[ROCM_FUNCTION_COUNT] = {
#define X(id, name, group, ...) GROUP_##group,
	ROCM_FUNCTIONS(X)
#undef X
};

static int on_event(void *context, void *data, UNUSED size_t size)
{
	const struct tracer *tracer = context;
	const struct rocm_event *event = data;
	const struct rocm_chunk *chunk = data;
	struct tracee *tracee = tracer->tracee_at[event->tracee % MAX_TRACEES];

	if (!tracee || !tracee->process || !tracee->rocm)
		return 0;
	struct profiler *profiler = tracee->rocm->profiler;
	if (event->type == ROCM_EVENT_RETURN)
		calls_take_return(profiler, data);
	else if (event->type == ROCM_EVENT_TEXT)
		calls_take_text(profiler, chunk);
	else if (event->type == ROCM_EVENT_AGENT)
		calls_take_agent(profiler, &chunk->agent);
	else
		values_take(tracee, chunk);
	return 0;
}

int rocm_open(struct tracer *tracer)
{
	struct epoll_event woken = { .events = EPOLLIN | EPOLLET };
	int ring = bpf_map__fd(tracer->kernel.bpf->maps.rocm_events);

	tracer->rocm_events = ring_buffer__new(ring, on_event, tracer, NULL);
	return !tracer->rocm_events || epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, ring, &woken)
		       ? -errno
		       : 0;
}

void rocm_drain(struct tracer *tracer)
{
	ring_buffer__consume(tracer->rocm_events);
}

void profiler_wake_clerk(struct profiler *profiler)
{
	profiler->clerk_idle = false;
	pthread_cond_signal(&profiler->wake_clerk);
}

static void add_remark(struct profiler *profiler, bool warns, const char *format, va_list args)
{
	char text[900];

	vsnprintf(text, sizeof(text), format, args);
	vec_for_each (known, &profiler->remarks) {
		if (!strcmp(known->text, text))
			return;
	}
	if (profiler->remarks.len > MAX_REMARKS)
		return;
	if (profiler->remarks.len == MAX_REMARKS)
		snprintf(text, sizeof(text), "more went wrong in its profiler than is listed here");
	warns &= profiler->tracer->options.warns;
	*vec_push(&profiler->remarks) = (struct remark){ xstrdup(text), warns };
	if (warns)
		profiler_wake_clerk(profiler);
}

void profiler_note(struct profiler *profiler, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_remark(profiler, false, format, args);
	va_end(args);
}

void profiler_warn(struct profiler *profiler, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_remark(profiler, true, format, args);
	va_end(args);
}

static void join(struct profiler *profiler, struct tracee *tracee)
{
	tracee->rocm = xcalloc(1, sizeof(*tracee->rocm));
	tracee->rocm->profiler = profiler;
	tracee->control->rocm.lead = profiler->lead->index;
	tracee->control->rocm.abi = profiler->abi;
	profiler->users++;
}

struct tracee *profiler_add_satellite(struct profiler *profiler)
{
	struct tracee *tracee =
		tracee_new(profiler->tracer, profiler->lead->process, &profiler->lead->module);

	if (tracee)
		join(profiler, tracee);
	return tracee;
}

void rocm_adopt(struct tracee *lead)
{
	const struct image *image = lead->module.image;
	struct tracee *tracees[GROUP_COUNT] = { [GROUP_SAMPLES] = lead };

	if (image->library != LIBRARY_ROCPROFILER)
		return;
	struct profiler *profiler = xcalloc(1, sizeof(*profiler));
	*profiler = (struct profiler){ .tracer = lead->tracer,
				       .lead = lead,
				       .users = 1,
				       .pid = lead->uprobes.pid,
				       .abi = image->version_code,
				       .library_row = lead->library->row.id,
				       .wake_clerk = PTHREAD_COND_INITIALIZER };
	join(profiler, lead);

	lead->uprobes.sites.len = 0;
	for (const struct probe_site *site = image->sites; site < image->sites + image->site_count;
	     site++) {
		if (site->role != SITE_API)
			continue;
		struct tracee **tracee = &tracees[groups[site->detail & API_FUNCTION]];
		if (*tracee || (*tracee = profiler_add_satellite(profiler)))
			*vec_push(&(*tracee)->uprobes.sites) = *site;
	}
	for (int group = GROUP_SAMPLES + 1; group < GROUP_COUNT; group++) {
		if (!tracees[group])
			continue;
		tracees[group]->phase = TRACEE_ARMING;
		tracees[group]->prober = task_start(standing_run, NULL, tracees[group]);
	}
	task_release(task_start(clerk_run, NULL, profiler));
}

void rocm_end(struct tracee *tracee)
{
	struct profiler *profiler = tracee->rocm ? tracee->rocm->profiler : NULL;

	if (!profiler)
		return;
	tracee->rocm->lost = tracee->control->rocm;
	vec_for_each (callback, &profiler->callbacks) {
		if (callback->tracee == tracee)
			callback->tracee = NULL;
	}
	if (profiler->lead == tracee) {
		profiler->lead = NULL;
		pthread_cond_signal(&profiler->wake_clerk);
	}
}

void profiler_release(struct profiler *profiler)
{
	if (--profiler->users)
		return;
	for (size_t id = 0; profiler->names && id <= UINT16_MAX; id++)
		free(profiler->names[id]);
	free(profiler->names);
	vec_for_each (remark, &profiler->remarks)
		free(remark->text);
	vec_free(&profiler->remarks);
	vec_free(&profiler->agents);
	vec_free(&profiler->buffers);
	vec_free(&profiler->services);
	vec_free(&profiler->callbacks);
	free(profiler->arriving.bytes);
	free(profiler->unchecked.bytes);
	free(profiler);
}

void rocm_free(struct tracee *tracee)
{
	if (!tracee->rocm)
		return;
	vec_for_each (series, &tracee->rocm->series)
		vec_free(&series->instances);
	vec_free(&tracee->rocm->series);
	profiler_release(tracee->rocm->profiler);
	free(tracee->rocm);
}

bool rocm_is_satellite(const struct tracee *tracee)
{
	return tracee->rocm && tracee->library->row.id != tracee->rocm->profiler->library_row;
}

bool rocm_is_busy(const struct tracee *tracee)
{
	return tracee->rocm && !tracee->rocm->profiler->clerk_idle;
}

static const struct rocm_control *losses(const struct tracee *tracee)
{
	return tracee->process ? &tracee->control->rocm : &tracee->rocm->lost;
}

/* What all the profiler's tracees have lost, for the one library row that is shown. */
static uint64_t lost_by_all(const struct tracee *lead)
{
	uint64_t lost = 0;

	vec_for_each (each, &lead->tracer->tracees) {
		const struct tracee *tracee = *each;

		if (tracee->rocm && tracee->rocm->profiler == lead->rocm->profiler)
			lost += tracee->library->row.seen[TOTAL_LOST] + losses(tracee)->lost_calls +
				losses(tracee)->lost_records;
	}
	return lost;
}

/* Gives the row the time of the very probes that feed it. */
static void set_time(const struct tracee *tracee, struct row *row)
{
	const struct rocm_part *part = tracee->rocm;

	row->has_own_time = true;
	for (int total = TOTAL_LIFETIME; total <= TOTAL_PERTURBED; total++)
		row->seen[total] = tracee->library->row.seen[total];
	if (row->kind != ROW_ROCM_VALUES)
		return;
	/* Values that came before a callback's probe was in are missing too. */
	if (part->learned_ns && tracee->advanced_ns)
		row->seen[TOTAL_LIFETIME] = tracee->advanced_ns - part->learned_ns;
	row->seen[TOTAL_SIZED] = part->records;
	row->seen[TOTAL_LOST] = losses(tracee)->lost_records;
}

static void explain(const struct tracee *tracee, struct reading *reading, bool unnamed)
{
	const struct profiler *profiler = tracee->rocm->profiler;
	const struct rocm_control *lost = losses(tracee);

	if (unnamed)
		reading_add_note(
			reading, profiler->pid,
			"counters shown as id:N have names that it did not ask for while traced; they can be seen only if the probes are in before the profiler sets itself up");
	if (tracee->rocm->series.len && row_coverage(&tracee->library->row) < 1)
		reading_add_note(
			reading, profiler->pid,
			"counter values were seen only while the probes were in: sums and counts are estimates, and the least and greatest are of those seen; --exact sees all");
	if (tracee->rocm->learned_ns && tracee->advanced_ns)
		reading_add_note(
			reading, profiler->pid,
			"a callback's probe went in %.1f ms after it was configured; any values of that time are missing",
			(double)(tracee->advanced_ns - tracee->rocm->learned_ns -
				 tracee->library->row.seen[TOTAL_LIFETIME]) /
				NS_PER_MS);
	if (lost->lost_records || lost->lost_calls)
		reading_add_note(
			reading, profiler->pid,
			"up to %" PRIu64 " counter values, and the details of %" PRIu64
			" calls, could not be copied out, so the values are incomplete: they came too fast, or over %d at once",
			(uint64_t)lost->lost_records, (uint64_t)lost->lost_calls,
			MAX_CHUNKS * CHUNK_RECORDS);
	if (rocm_is_satellite(tracee))
		return;
	vec_for_each (remark, &profiler->remarks)
		reading_add_note(reading, profiler->pid, "%s", remark->text);
}

void rocm_read(const struct tracee *tracee, struct reading *reading)
{
	const struct profiler *profiler = tracee->rocm->profiler;
	bool unnamed = false;

	vec_for_each (account, &tracee->accounts) {
		if (*account == tracee->library && rocm_is_satellite(tracee))
			continue;
		reading_add_row(reading, &(*account)->row);
		struct row *row = &reading->rows.items[reading->rows.len - 1];

		row->parent = profiler->library_row;
		if (row->key.kind)
			set_time(tracee, row);
		if (row->kind == ROW_LIBRARY)
			row->seen[TOTAL_LOST] = lost_by_all(tracee);
		if (row->kind == ROW_ROCM_VALUES)
			unnamed |= !values_label(profiler, row);
	}
	values_read_inputs(tracee, &reading->inputs);
	explain(tracee, reading, unnamed);
}
