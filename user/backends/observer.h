/*
 * A reader of one more side of a process during a snapshot, beside NCCL's own structures. Its
 * functions never run at the same time for one process.
 */
#pragma once
#include "model/process_state.h"
#include "proc/discovery/process.h"

struct observer {
	/* Gives its log of this process, or NULL to leave it alone. It must not block. */
	void *(*start)(const struct process *process);
	/* Optional: the same for a loader of a rank that stands still. It is given no `read`. */
	void *(*start_loader)(const struct process *process);
	/*
	 * These two run on the process's own thread, so they may block. `read` is optional, and is
	 * called in every round of the watch. `finish` is called once, after the last round, and is
	 * told whether the process was seen to move, with no work of it standing still. A launcher,
	 * and a process that a rank has started, count as such.
	 */
	void (*read)(void *log);
	void (*finish)(void *log, bool moved);
	/* Optional: in place of `finish`, if the snapshot had no wait and found no work pending. */
	void (*glance)(void *log);
	/* Optional: whether it has seen progress; whether work has stood still since the start. */
	bool (*has_moved)(const void *log);
	bool (*has_standstill)(const void *log);
	/* Adds to the state, which has NCCL's part already. `finish` may not have been called. */
	void (*describe)(void *log, struct process_state *state);
	void (*free)(void *log);
};

/* Ends with NULL. */
extern const struct observer *const observers[];
