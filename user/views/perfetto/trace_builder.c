#include "views/perfetto/trace_builder.h"
#include "base/text.h"
#include "model/row_type.h"
#include "views/perfetto/state_track.h"
#include "views/perfetto/work.h"
#include <stdio.h>
#include <string.h>

enum { NAME_SIZE = 192, RECENT_THREADS = 4096 };
/* An event can reach the ring after its window has closed, if its thread is preempted. */
static const uint64_t STRAGGLE_NS = 200 * NS_PER_MS;
/* For how long edges are kept back, and a thread that only makes calls is remembered. */
static const uint64_t PATIENCE_NS = 2 * NS_PER_SEC;
/* The end of a process and that of its last window are stamped apart, by less than this. */
static const uint64_t MIN_GAP_NS = NS_PER_MS;

struct window {
	uint32_t id;
	uint64_t opened_ns, closed_ns; /* 0 while it is open */
};

struct thread_tracks {
	struct process_tracks *process;
	pid_t tid;
	char name[NAME_SIZE];
	bool has_states, exited;
	bool running;			  /* by its row in the latest reading */
	uint64_t last_ns;		  /* of its latest event */
	uint64_t seen[STATE_UNKNOWN + 1]; /* in its row at the latest reading */
	struct state_track states;
	struct op_tracks op_tracks;
	uint64_t calls; /* their track; 0 before the first */
};

struct process_tracks {
	pid_t pid;
	uint64_t track;
	char name[NAME_SIZE];
	VEC(struct thread_tracks *) threads;
	VEC(struct window) windows;
	/* A window for each library can be open. There is a gap while fewer are than have been. */
	unsigned open, most_open;
	uint64_t began_ns, changed_ns;
	uint64_t lost, lost_ns; /* the count, and the reading at which it last grew */
	bool trusted;		/* what the probes read from NCCL's structures may be shown */
	struct survey {

		uint64_t lost, lifetime_ns;
		bool listed, running;
	} survey; /* of its rows in the latest reading */
};

struct trace_builder {
	struct packets *packets;
	VEC(struct process_tracks *) processes;
	struct thread_tracks *recent[RECENT_THREADS]; /* by tid */
	uint64_t process_count;
	uint64_t read_ns;
};

struct trace_builder *builder_new(struct packets *packets)
{
	struct trace_builder *builder = xcalloc(1, sizeof(*builder));

	builder->packets = packets;
	return builder;
}

/* ---- Tracks ---- */

static void declare(struct trace_builder *builder, const struct track *track, char name[NAME_SIZE])
{
	if (strcmp(name, track->name) != 0)
		packets_track(builder->packets, track);
	snprintf(name, NAME_SIZE, "%s", track->name);
}

static void name_process(struct trace_builder *builder, struct process_tracks *process, int rank)
{
	char name[NAME_SIZE];
	struct track track = {
		.id = process->track,
		.name = name,
		.description =
			"While the probes are out, to keep to --budget, nothing is seen: the "
			"tracks below are empty whatever the job did.",
	};

	if (rank < 0)
		snprintf(name, sizeof(name), "pid %d (%.128s)", process->pid, host_name());
	else
		snprintf(name, sizeof(name), "rank %d (%.128s, pid %d)", rank, host_name(),
			 process->pid);
	declare(builder, &track, process->name);
}

/* `row` is NULL until a reading has it. `rank` is its GPU's number in the job. */
static void name_thread(struct trace_builder *builder, struct thread_tracks *thread,
			const struct row *row, int rank)
{
	char name[NAME_SIZE];
	struct track track = { thread->states.track, thread->process->track, name, NULL, false };
	struct label role = text_label("thread");

	if (row && !row->library->type->has_ranks)
		role = text_label("%s thread", row->library->type->name);
	else if (row)
		role = rank < 0 ? text_label("proxy") : text_label("rank %d proxy", rank);
	const char *group = row ? row->who.group : NULL;
	snprintf(name, sizeof(name), "%s%s%.64s (tid %d)", role.text, group ? " of " : "",
		 group ?: "", thread->tid);
	declare(builder, &track, thread->name);
}

static struct process_tracks *find_process(const struct trace_builder *builder, pid_t pid)
{
	vec_for_each (process, &builder->processes) {
		if ((*process)->pid == pid)
			return *process;
	}
	return NULL;
}

static struct process_tracks *process_for(struct trace_builder *builder, pid_t pid)
{
	struct process_tracks *process = find_process(builder, pid);

	if (!process) {
		process = *vec_push(&builder->processes) = xcalloc(1, sizeof(*process));
		process->pid = pid;
		process->track = track_id(builder->packets->run, ++builder->process_count);
		name_process(builder, process, -1);
	}
	return process;
}

static struct thread_tracks *find_thread(const struct process_tracks *process, pid_t tid)
{
	vec_for_each (thread, &process->threads) {
		if ((*thread)->tid == tid)
			return *thread;
	}
	return NULL;
}

static struct thread_tracks *thread_for(struct trace_builder *builder, pid_t pid, pid_t tid)
{
	struct thread_tracks **recent = &builder->recent[tid % RECENT_THREADS];

	if (*recent && (*recent)->tid == tid && (*recent)->process->pid == pid)
		return *recent;
	struct process_tracks *process = process_for(builder, pid);
	struct thread_tracks *thread = find_thread(process, tid);
	if (!thread) {
		thread = *vec_push(&process->threads) = xcalloc(1, sizeof(*thread));
		thread->process = process;
		thread->tid = tid;
		thread->states.packets = builder->packets;
		thread->states.track = thread->op_tracks.parent = track_id(process->track, 2 * tid);
	}
	return *recent = thread;
}

static void declare_thread(struct trace_builder *builder, struct thread_tracks *thread)
{
	thread->has_states = true;
	if (!*thread->name)
		name_thread(builder, thread, NULL, NOT_KNOWN);
}

static void declare_calls(struct trace_builder *builder, struct thread_tracks *thread)
{
	if (thread->calls)
		return;
	struct label name = text_label("calls (tid %d)", thread->tid);
	struct track track = {
		.id = thread->calls = track_id(thread->process->track, 2 * thread->tid + 1),
		.parent = thread->process->track,
		.name = name.text,
		.description = "A call only enqueues its collective, so it has no duration here.",
	};
	packets_track(builder->packets, &track);
}

static void drop_thread(struct trace_builder *builder, struct process_tracks *process, size_t index)
{
	struct thread_tracks *thread = process->threads.items[index];

	state_track_end(&thread->states, 0, false);
	if (builder->recent[thread->tid % RECENT_THREADS] == thread)
		builder->recent[thread->tid % RECENT_THREADS] = NULL;
	vec_free(&thread->op_tracks.busy_until_ns);
	free(thread);
	vec_swap_remove(&process->threads, index);
}

static void drop_process(struct trace_builder *builder, size_t index)
{
	struct process_tracks *process = builder->processes.items[index];

	while (process->threads.len)
		drop_thread(builder, process, 0);
	vec_free(&process->threads);
	vec_free(&process->windows);
	free(process);
	vec_swap_remove(&builder->processes, index);
}

/* ---- Windows ---- */

static struct window *find_window(const struct process_tracks *process, uint32_t id)
{
	vec_for_each (window, &process->windows) {
		if (window->id == id)
			return window;
	}
	return NULL;
}

/* Marks the time since the number of open windows last changed, if it was a gap. */
static void mark_gap(struct trace_builder *builder, struct process_tracks *process,
		     uint64_t until_ns)
{
	if (process->open < process->most_open && until_ns > process->changed_ns) {
		packets_begin(builder->packets, process->track, process->changed_ns,
			      process->open ? "some probes out" : "probes out", NULL);
		packets_end(builder->packets, process->track, until_ns);
	}
	process->changed_ns = MAX(process->changed_ns, until_ns);
}

static void open_window(struct trace_builder *builder, struct process_tracks *process, uint32_t id,
			uint64_t time_ns)
{
	*vec_push(&process->windows) = (struct window){ id, time_ns, 0 };
	mark_gap(builder, process, time_ns);
	process->open++;
	process->most_open = MAX(process->most_open, process->open);
	process->began_ns = process->began_ns ? process->began_ns : time_ns;
}

static void close_window(struct trace_builder *builder, struct process_tracks *process,
			 struct window *window, uint64_t time_ns)
{
	if (!window || window->closed_ns)
		return;
	window->closed_ns = time_ns;
	mark_gap(builder, process, time_ns);
	process->open--;
}

void builder_window(struct trace_builder *builder, const struct window_event *event)
{
	struct process_tracks *process = process_for(builder, event->pid);
	struct window *window = find_window(process, event->window);

	if (!event->open)
		close_window(builder, process, window, event->time_ns);
	else if (!window)
		open_window(builder, process, event->window, event->time_ns);
}

void builder_miss_windows(struct trace_builder *builder, uint64_t time_ns)
{
	vec_for_each (process, &builder->processes) {
		packets_instant(builder->packets, (*process)->track, time_ns, EVENTS_LOST, NULL);
		vec_for_each (window, &(*process)->windows)
			close_window(builder, *process, window, time_ns);
	}
}

/* ---- Events ---- */

/* An event of another window ends the thread's last. Returns when the event's window opened. */
static uint64_t follow_window(struct thread_tracks *thread, const struct timeline_event *event)
{
	const struct window *last = find_window(thread->process, thread->states.window);
	const struct window *window = find_window(thread->process, event->window);

	if (thread->states.window && thread->states.window != event->window)
		state_track_end(&thread->states, last ? last->closed_ns : 0, event->after_loss);
	return window ? window->opened_ns : event->time_ns;
}

static void take_exit(struct thread_tracks *thread, const struct timeline_event *event)
{
	const struct window *window = find_window(thread->process, thread->states.window);
	uint64_t end_ns = event->time_ns;

	if (window && window->closed_ns)
		end_ns = MIN(end_ns, window->closed_ns);
	state_track_end(&thread->states, window ? end_ns : 0, event->after_loss);
	thread->exited = true;
}

static void mark_loss(struct trace_builder *builder, struct thread_tracks *thread,
		      const struct timeline_event *event, uint64_t opened_ns)
{
	if (thread->has_states) {
		state_track_lose(&thread->states, event->window, opened_ns);
		return;
	}
	packets_begin(builder->packets, thread->calls, MAX(thread->last_ns, opened_ns), EVENTS_LOST,
		      NULL);
	packets_end(builder->packets, thread->calls, event->time_ns);
}

void builder_event(struct trace_builder *builder, const struct timeline_event *event)
{
	struct thread_tracks *thread = thread_for(builder, event->pid, event->tid);
	const struct timeline_work *work = (const struct timeline_work *)event;
	bool trusted = thread->process->trusted;
	uint64_t opened_ns = 0;

	if (event->type == TIMELINE_EXIT) {
		take_exit(thread, event);
		return;
	}
	if (event->type == TIMELINE_CALL)
		declare_calls(builder, thread);
	else
		declare_thread(builder, thread);
	/* A thread can make calls of one library and have states in another. */
	if (event->after_loss ||
	    (event->window != thread->states.window && event->type != TIMELINE_CALL))
		opened_ns = follow_window(thread, event);
	if (event->after_loss)
		mark_loss(builder, thread, event, opened_ns);

	if (event->type == TIMELINE_EDGE)
		state_track_edge(&thread->states, event, opened_ns);
	else if (event->type == TIMELINE_CALL)
		put_call(builder->packets, thread->calls, work, trusted);
	else
		put_operation(builder->packets, &thread->op_tracks, work, trusted);
	if (event->window == thread->states.window)
		thread->states.known_ns = MAX(thread->states.known_ns, event->time_ns);
	thread->last_ns = event->time_ns;
}

/* ---- Readings ---- */

static void survey_row(struct process_tracks *process, const struct row *row)
{
	struct survey *survey = &process->survey;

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
		(*process)->survey = (struct survey){ 0 };
	vec_for_each (row, &reading->rows) {
		struct process_tracks *process = find_process(builder, row->who.pid);

		if (process)
			survey_row(process, row);
	}
	vec_for_each (process, &builder->processes) {
		const struct rank_timing *first =
			reading_job_rank(reading, (*process)->pid, NOT_KNOWN);

		if (first)
			name_process(builder, *process, leading_rank(&first->who));
	}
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
	const struct window *window = NULL;
	uint64_t grown_ns = 0;
	enum thread_state state = grown_state(thread, row, &grown_ns);

	thread->has_states = true;
	thread->running = !row->ended;
	name_thread(builder, thread, row, numbering ? leading_rank(&numbering->who) : NOT_KNOWN);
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
				   1 };
	packets_instant(builder->packets, process->track, time_ns, EVENTS_LOST, &details);
	process->lost = process->survey.lost;
	process->lost_ns = time_ns;
}

/* Whether the thread can be forgotten. No more events will come from before `settled_ns`. */
static bool settle_thread(struct thread_tracks *thread, uint64_t settled_ns)
{
	const struct window *window = find_window(thread->process, thread->states.window);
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
		if (settle_thread(process->threads.items[i], settled_ns))
			drop_thread(builder, process, i);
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
		mark_gap(builder, process, end_ns);
	settle_process(builder, process, UINT64_MAX);
	drop_process(builder, index);
}

void builder_settle(struct trace_builder *builder, const struct reading *reading, uint64_t time_ns)
{
	vec_for_each (row, &reading->rows) {
		if (!row->type->has_states)
			continue;
		const struct process_tracks *process = find_process(builder, row->who.pid);
		if (process && (!row->ended || find_thread(process, row->tid)))
			follow_row(builder, reading, thread_for(builder, row->who.pid, row->tid),
				   row, time_ns);
	}
	for (size_t i = builder->processes.len; i--;) {
		struct process_tracks *process = builder->processes.items[i];

		count_losses(builder, process, time_ns);
		if (process->survey.listed && !process->survey.running && !process->open)
			end_process(builder, i);
		else
			settle_process(builder, process, time_ns - STRAGGLE_NS);
	}
	builder->read_ns = time_ns;
}

void builder_finish(struct trace_builder *builder)
{
	while (builder->processes.len)
		end_process(builder, 0);
	vec_free(&builder->processes);
	free(builder);
}
