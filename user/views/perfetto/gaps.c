/* The windows of each process, and the marks for the time in which its probes were out. */
#include "views/perfetto/tracks.h"

struct traced_window *tracks_find_window(const struct process_tracks *process, uint32_t id)
{
	vec_for_each (window, &process->windows) {
		if (window->id == id)
			return window;
	}
	return NULL;
}

void tracks_mark_gap(struct trace_builder *builder, struct process_tracks *process,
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
	*vec_push(&process->windows) = (struct traced_window){ id, time_ns, 0 };
	tracks_mark_gap(builder, process, time_ns);
	process->open++;
	process->most_open = MAX(process->most_open, process->open);
	process->began_ns = process->began_ns ? process->began_ns : time_ns;
}

static void close_window(struct trace_builder *builder, struct process_tracks *process,
			 struct traced_window *window, uint64_t time_ns)
{
	if (!window || window->closed_ns)
		return;
	window->closed_ns = time_ns;
	sequences_close_window(&builder->sequences, window->id, time_ns);
	tracks_mark_gap(builder, process, time_ns);
	process->open--;
}

void builder_window(struct trace_builder *builder, const struct window_event *event)
{
	struct process_tracks *process = tracks_for_process(builder, event->pid);
	struct traced_window *window = tracks_find_window(process, event->window);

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
