/* The life of the builder, and what it takes from readings. */
#include "model/row_type.h"
#include "views/perfetto/tracks.h"

/* An event can reach the ring after its window has closed, if its thread is preempted. */
static const uint64_t STRAGGLE_NS = 200 * NS_PER_MS;
/* For how long edges are kept back, and a thread that only makes calls is remembered. */
static const uint64_t PATIENCE_NS = 2 * NS_PER_SEC;
/* The end of a process and that of its last window are stamped apart, by less than this. */
static const uint64_t MIN_GAP_NS = NS_PER_MS;
/* For how long a rank's last call waits for the next, which confirms its sequence number. */
static const uint64_t NEXT_CALL_NS = 60 * NS_PER_SEC;

static void write_call(void *packets, const struct sequenced_call *call)
{
	put_call(packets, call, true);
}

struct trace_builder *builder_new(struct packets *packets)
{
	struct trace_builder *builder = xcalloc(1, sizeof(*builder));

	builder->packets = packets;
	builder->sequences = (struct sequences){ write_call, .context = packets };
	return builder;
}

static void survey_row(struct process_tracks *process, const struct row *row)
{
	struct process_survey *survey = &process->survey;

	if (row->type == &library_rows) {
		survey->listed = true;
		survey->running |= !row->ended;
		survey->lost += row->seen[TOTAL_LOST];
		survey->lifetime_ns = MAX(survey->lifetime_ns, row->seen[TOTAL_LIFETIME]);
		process->trusted |= row->confirmed;
	}
}

void builder_survey(struct trace_builder *builder, const struct reading *reading)
{
	vec_for_each (process, &builder->processes)
		(*process)->survey = (struct process_survey){ 0 };
	vec_for_each (row, &reading->rows) {
		struct process_tracks *process = tracks_find_process(builder, row->who.pid);

		if (process)
			survey_row(process, row);
	}
	vec_for_each (process, &builder->processes) {
		const struct rank_timing *first =
			reading_job_rank(reading, (*process)->pid, NOT_KNOWN);

		if (first)
			tracks_name_process(builder, *process, leading_rank(&first->who));
	}
	sequences_name_groups(&builder->sequences, reading);
}

/* The one state in which the row's known time has grown, and by how much all its time has. */
static enum thread_state grown_state(struct thread_tracks *thread, const struct row *row,
				     uint64_t *grown_ns)
{
	enum thread_state found = STATE_UNKNOWN;
	int count = 0;

	for (enum thread_state state = 0; state <= STATE_UNKNOWN; state++) {
		if (row->seen[state] > thread->seen[state]) {
			*grown_ns += row->seen[state] - thread->seen[state];
			if (state != STATE_UNKNOWN && !count++)
				found = state;
		}
		thread->seen[state] = row->seen[state];
	}
	return count == 1 ? found : STATE_UNKNOWN;
}

/* Without an edge, the row's time has grown by what samples showed. */
static void follow_row(struct trace_builder *builder, const struct reading *reading,
		       struct thread_tracks *thread, const struct row *row, uint64_t time_ns)
{
	const struct rank_timing *numbering = reading_job_rank(reading, row->who.pid, row->who.gpu);
	const struct traced_window *window = NULL;
	uint64_t grown_ns = 0;
	enum thread_state state = grown_state(thread, row, &grown_ns);

	thread->has_states = true;
	thread->running = !row->ended;
	tracks_name_thread(builder, thread, row,
			   numbering ? leading_rank(&numbering->who) : NOT_KNOWN);
	if (row->who.comm) {
		if (!thread->process->shares_proxies)
			op_tracks_name(&thread->op_tracks, &row->who);
		tracks_release_ops(builder, thread);
	}
	vec_for_each (each, &thread->process->windows) {
		if (each->opened_ns < time_ns && (!window || !each->closed_ns || window->closed_ns))
			window = each;
	}
	if (!window || !grown_ns || thread->states.window || thread->exited)
		return;
	uint64_t from = MAX(window->opened_ns, builder->read_ns);
	uint64_t to = window->closed_ns ? MIN(window->closed_ns, time_ns) : time_ns;
	if (row->ended)
		to = MIN(to, from + grown_ns);
	else if (!thread->states.known_ns) /* it may have begun meanwhile */
		from = MAX(from, to - grown_ns);
	state_track_sample(&thread->states, state, from, to);
}

static void count_losses(struct trace_builder *builder, struct process_tracks *process,
			 uint64_t time_ns)
{
	if (process->survey.lost <= process->lost)
		return;
	struct details details = { { { "count", .number = process->survey.lost - process->lost } },
				   .count = 1 };
	packets_instant(builder->packets, process->track, time_ns, EVENTS_LOST, &details);
	process->lost = process->survey.lost;
	process->lost_ns = time_ns;
	sequences_lose(&builder->sequences);
}

/* Whether the thread can be forgotten. No more events will come from before `settled_ns`. */
static bool settle_thread(struct thread_tracks *thread, uint64_t settled_ns)
{
	const struct traced_window *window =
		tracks_find_window(thread->process, thread->states.window);
	uint64_t lost_ns = thread->process->lost_ns;

	state_track_release(&thread->states, settled_ns - MIN(settled_ns, PATIENCE_NS));
	/* Only its next event could tell whether its last ones were dropped. */
	if (window && window->closed_ns && window->closed_ns < settled_ns)
		state_track_end(&thread->states, window->closed_ns, lost_ns > thread->last_ns);
	else if (!window && thread->states.window && thread->last_ns < settled_ns)
		state_track_end(&thread->states, 0, false);
	return !thread->running && !thread->states.window &&
	       thread->last_ns + PATIENCE_NS < settled_ns;
}

static void settle_process(struct trace_builder *builder, struct process_tracks *process,
			   uint64_t settled_ns)
{
	size_t kept = 0;

	for (size_t i = process->threads.len; i--;) {
		struct thread_tracks *thread = process->threads.items[i];

		if (thread->early_ops.len && thread->early_ops.items[0].event.time_ns < settled_ns)
			tracks_release_ops(builder, thread);
		if (settle_thread(thread, settled_ns))
			tracks_drop_thread(builder, process, i);
	}
	vec_for_each (window, &process->windows) {
		if (!window->closed_ns || window->closed_ns >= settled_ns)
			process->windows.items[kept++] = *window;
	}
	process->windows.len = kept;
}

static void end_process(struct trace_builder *builder, size_t index)
{
	struct process_tracks *process = builder->processes.items[index];
	uint64_t end_ns = process->began_ns + process->survey.lifetime_ns;

	if (end_ns > process->changed_ns + MIN_GAP_NS)
		tracks_mark_gap(builder, process, end_ns);
	settle_process(builder, process, UINT64_MAX);
	tracks_drop_process(builder, index);
}

void builder_settle(struct trace_builder *builder, const struct reading *reading, uint64_t time_ns)
{
	vec_for_each (row, &reading->rows) {
		if (!row->type->has_states)
			continue;
		const struct process_tracks *process = tracks_find_process(builder, row->who.pid);
		if (process && (!row->ended || tracks_find_thread(process, row->tid)))
			follow_row(builder, reading,
				   tracks_for_thread(builder, row->who.pid, row->tid), row,
				   time_ns);
	}
	for (size_t i = builder->processes.len; i--;) {
		struct process_tracks *process = builder->processes.items[i];

		count_losses(builder, process, time_ns);
		if (process->survey.listed && !process->survey.running && !process->open)
			end_process(builder, i);
		else
			settle_process(builder, process, time_ns - STRAGGLE_NS);
	}
	sequences_expire(&builder->sequences, time_ns - MIN(time_ns, NEXT_CALL_NS));
	builder->read_ns = time_ns;
}

void builder_finish(struct trace_builder *builder)
{
	while (builder->processes.len)
		end_process(builder, 0);
	sequences_free(&builder->sequences);
	vec_free(&builder->processes);
	free(builder);
}
