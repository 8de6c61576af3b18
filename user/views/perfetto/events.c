/* Takes each event of the ring to its thread's tracks. */
#include "views/perfetto/tracks.h"

enum { MAX_EARLY_OPS = 4096 };

/* An event of another window ends the thread's last. Returns when the event's window opened. */
static uint64_t follow_window(struct thread_tracks *thread, const struct timeline_event *event)
{
	const struct traced_window *last =
		tracks_find_window(thread->process, thread->states.window);
	const struct traced_window *window = tracks_find_window(thread->process, event->window);

	if (thread->states.window && thread->states.window != event->window)
		state_track_end(&thread->states, last ? last->closed_ns : 0, event->after_loss);
	return window ? window->opened_ns : event->time_ns;
}

static void take_exit(struct thread_tracks *thread, const struct timeline_event *event)
{
	const struct traced_window *window =
		tracks_find_window(thread->process, thread->states.window);
	uint64_t end_ns = event->time_ns;

	if (window && window->closed_ns)
		end_ns = MIN(end_ns, window->closed_ns);
	state_track_end(&thread->states, window ? end_ns : 0, event->after_loss);
	thread->exited = true;
}

static void mark_loss(struct trace_builder *builder, struct thread_tracks *thread,
		      const struct timeline_event *event, uint64_t opened_ns)
{
	sequences_lose(&builder->sequences);
	if (thread->has_states) {
		state_track_lose(&thread->states, event->window, opened_ns);
		return;
	}
	packets_begin(builder->packets, thread->calls, MAX(thread->last_ns, opened_ns), EVENTS_LOST,
		      NULL);
	packets_end(builder->packets, thread->calls, event->time_ns);
}

static void take_call(struct trace_builder *builder, const struct thread_tracks *thread,
		      const struct timeline_work *call)
{
	bool trusted = thread->process->trusted;

	thread->process->shares_proxies |= trusted && call->counts & COUNTS_SHARED;
	if (trusted && call->key.comm)
		sequences_add_call(&builder->sequences, call, thread->calls);
	else
		put_call(builder->packets,
			 &(struct sequenced_call){ *call, thread->calls, .sequence = NO_SEQUENCE },
			 trusted);
}

static void write_operation(struct trace_builder *builder, struct thread_tracks *thread,
			    const struct timeline_work *op)
{
	if (thread->process->shares_proxies && thread->op_tracks.comm)
		op_tracks_name(&thread->op_tracks, &(struct rank_id){ .rank = NOT_KNOWN });
	put_operation(builder->packets, &thread->op_tracks, op,
		      sequence_of_operation(&builder->sequences, thread->op_tracks.comm, op),
		      thread->process->trusted);
}

void tracks_release_ops(struct trace_builder *builder, struct thread_tracks *thread)
{
	vec_for_each (op, &thread->early_ops)
		write_operation(builder, thread, op);
	vec_free(&thread->early_ops);
	thread->has_waited = true;
}

static void take_operation(struct trace_builder *builder, struct thread_tracks *thread,
			   const struct timeline_work *op)
{
	if (thread->early_ops.len == MAX_EARLY_OPS)
		tracks_release_ops(builder, thread);
	if (thread->has_waited)
		write_operation(builder, thread, op);
	else
		*vec_push(&thread->early_ops) = *op;
}

void builder_event(struct trace_builder *builder, const struct timeline_event *event)
{
	struct thread_tracks *thread = tracks_for_thread(builder, event->pid, event->tid);
	const struct timeline_work *work = (const struct timeline_work *)event;
	uint64_t opened_ns = 0;

	if (event->type == TIMELINE_EXIT) {
		take_exit(thread, event);
		return;
	}
	if (event->type == TIMELINE_CALL)
		tracks_declare_calls(builder, thread);
	else
		tracks_declare_states(builder, thread);
	/* A thread can make calls of one library and have states in another. */
	if (event->after_loss ||
	    (event->window != thread->states.window && event->type != TIMELINE_CALL))
		opened_ns = follow_window(thread, event);
	if (event->after_loss)
		mark_loss(builder, thread, event, opened_ns);

	if (event->type == TIMELINE_EDGE)
		state_track_edge(&thread->states, event, opened_ns);
	else if (event->type == TIMELINE_CALL)
		take_call(builder, thread, work);
	else
		take_operation(builder, thread, work);
	if (event->window == thread->states.window)
		thread->states.known_ns = MAX(thread->states.known_ns, event->time_ns);
	thread->last_ns = event->time_ns;
}
