/* What the files of the trace builder share: the processes and threads, and their tracks. */
#pragma once
#include "views/perfetto/state_track.h"
#include "views/perfetto/trace_builder.h"
#include "views/perfetto/work.h"

enum { TRACK_NAME_SIZE = 192, RECENT_THREADS = 4096 };

struct traced_window {
	uint32_t id;
	uint64_t opened_ns, closed_ns; /* 0 while it is open */
};

struct thread_tracks {
	struct process_tracks *process;
	pid_t tid;
	char name[TRACK_NAME_SIZE];
	bool has_states, exited;
	bool running;			  /* by its row in the latest reading */
	uint64_t last_ns;		  /* of its latest event */
	uint64_t seen[STATE_UNKNOWN + 1]; /* in its row at the latest reading */
	struct state_track states;
	struct op_tracks op_tracks;
	/* Operations wait here for a reading to tell their communicator, which names their tracks.
	 */
	VEC(struct timeline_work) early_ops;
	bool has_waited;
	uint64_t calls; /* their track; 0 before the first */
};

/* What a process's rows have in the latest reading. */
struct process_survey {
	uint64_t lost, lifetime_ns;
	bool listed, running;
};

struct process_tracks {
	pid_t pid;
	uint64_t track;
	char name[TRACK_NAME_SIZE];
	VEC(struct thread_tracks *) threads;
	VEC(struct traced_window) windows;
	/* A window for each library can be open. There is a gap while fewer are than have been. */
	unsigned open, most_open;
	uint64_t began_ns, changed_ns;
	uint64_t lost, lost_ns; /* the count, and the reading at which it last grew */
	bool trusted;		/* what the probes read from NCCL's structures may be shown */
	bool shares_proxies;	/* among communicators, so no operation is known to be of one */
	struct process_survey survey;
};

struct trace_builder {
	struct packets *packets;
	VEC(struct process_tracks *) processes;
	struct thread_tracks *recent[RECENT_THREADS]; /* by tid */
	struct sequences sequences;
	uint64_t process_count;
	uint64_t read_ns;
};

/* ---- tracks.c: finding, naming and dropping them ---- */

/* These two give NULL if there is none, and the next two make one. */
struct process_tracks *tracks_find_process(const struct trace_builder *builder, pid_t pid);
struct thread_tracks *tracks_find_thread(const struct process_tracks *process, pid_t tid);
struct process_tracks *tracks_for_process(struct trace_builder *builder, pid_t pid);
struct thread_tracks *tracks_for_thread(struct trace_builder *builder, pid_t pid, pid_t tid);

/* `rank` is the GPU's number in the job. `row` is NULL until a reading has it. */
void tracks_name_process(struct trace_builder *builder, struct process_tracks *process, int rank);
void tracks_name_thread(struct trace_builder *builder, struct thread_tracks *thread,
			const struct row *row, int rank);
void tracks_declare_states(struct trace_builder *builder, struct thread_tracks *thread);
void tracks_declare_calls(struct trace_builder *builder, struct thread_tracks *thread);

void tracks_drop_thread(struct trace_builder *builder, struct process_tracks *process,
			size_t index);
void tracks_drop_process(struct trace_builder *builder, size_t index);

/* ---- gaps.c: windows, and the time between them ---- */

struct traced_window *tracks_find_window(const struct process_tracks *process, uint32_t id);
/* Marks the time since the number of open windows last changed, if it was a gap. */
void tracks_mark_gap(struct trace_builder *builder, struct process_tracks *process,
		     uint64_t until_ns);

/* ---- events.c ---- */

/* Writes the thread's early operations, and lets no later one wait. */
void tracks_release_ops(struct trace_builder *builder, struct thread_tracks *thread);
