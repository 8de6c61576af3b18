#include "views/perfetto/tracks.h"
#include "base/text.h"
#include <stdio.h>
#include <string.h>

static void declare(struct trace_builder *builder, const struct track *track,
		    char name[TRACK_NAME_SIZE])
{
	if (strcmp(name, track->name) != 0)
		packets_track(builder->packets, track);
	snprintf(name, TRACK_NAME_SIZE, "%s", track->name);
}

void tracks_name_process(struct trace_builder *builder, struct process_tracks *process, int rank)
{
	char name[TRACK_NAME_SIZE];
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

void tracks_name_thread(struct trace_builder *builder, struct thread_tracks *thread,
			const struct row *row, int rank)
{
	char name[TRACK_NAME_SIZE];
	struct track track = { thread->states.track, thread->process->track, name, NULL, false };
	struct label role = text_label("thread");

	if (row && !row->library->type->has_ranks)
		role = text_label("%s thread", row->library->type->name);
	else if (row)
		role = rank < 0 ? text_label("proxy") : text_label("rank %d proxy", rank);
	struct phrase comm = row ? comm_name_of(&row->who) : (struct phrase){ "" };
	snprintf(name, sizeof(name), "%s%s%.64s (tid %d)", role.text, *comm.text ? " of " : "",
		 comm.text, thread->tid);
	declare(builder, &track, thread->name);
}

struct process_tracks *tracks_find_process(const struct trace_builder *builder, pid_t pid)
{
	vec_for_each (process, &builder->processes) {
		if ((*process)->pid == pid)
			return *process;
	}
	return NULL;
}

struct process_tracks *tracks_for_process(struct trace_builder *builder, pid_t pid)
{
	struct process_tracks *process = tracks_find_process(builder, pid);

	if (!process) {
		process = *vec_push(&builder->processes) = xcalloc(1, sizeof(*process));
		process->pid = pid;
		process->track = track_id(builder->packets->run, ++builder->process_count);
		tracks_name_process(builder, process, -1);
	}
	return process;
}

struct thread_tracks *tracks_find_thread(const struct process_tracks *process, pid_t tid)
{
	vec_for_each (thread, &process->threads) {
		if ((*thread)->tid == tid)
			return *thread;
	}
	return NULL;
}

struct thread_tracks *tracks_for_thread(struct trace_builder *builder, pid_t pid, pid_t tid)
{
	struct thread_tracks **recent = &builder->recent[tid % RECENT_THREADS];

	if (*recent && (*recent)->tid == tid && (*recent)->process->pid == pid)
		return *recent;
	struct process_tracks *process = tracks_for_process(builder, pid);
	struct thread_tracks *thread = tracks_find_thread(process, tid);
	if (!thread) {
		thread = *vec_push(&process->threads) = xcalloc(1, sizeof(*thread));
		thread->process = process;
		thread->tid = tid;
		thread->op_tracks.rank = NOT_KNOWN;
		thread->states.packets = builder->packets;
		thread->states.track = thread->op_tracks.parent = track_id(process->track, 2 * tid);
	}
	return *recent = thread;
}

void tracks_declare_states(struct trace_builder *builder, struct thread_tracks *thread)
{
	thread->has_states = true;
	if (!*thread->name)
		tracks_name_thread(builder, thread, NULL, NOT_KNOWN);
}

void tracks_declare_calls(struct trace_builder *builder, struct thread_tracks *thread)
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

void tracks_drop_thread(struct trace_builder *builder, struct process_tracks *process, size_t index)
{
	struct thread_tracks *thread = process->threads.items[index];

	state_track_end(&thread->states, 0, false);
	if (builder->recent[thread->tid % RECENT_THREADS] == thread)
		builder->recent[thread->tid % RECENT_THREADS] = NULL;
	op_tracks_free(&thread->op_tracks);
	vec_free(&thread->early_ops);
	free(thread);
	vec_swap_remove(&process->threads, index);
}

void tracks_drop_process(struct trace_builder *builder, size_t index)
{
	struct process_tracks *process = builder->processes.items[index];

	while (process->threads.len)
		tracks_drop_thread(builder, process, 0);
	vec_free(&process->threads);
	vec_free(&process->windows);
	free(process);
	vec_swap_remove(&builder->processes, index);
}
