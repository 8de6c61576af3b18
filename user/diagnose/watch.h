/* Watches this node's ranks for long enough to tell stuck from moving. */
#pragma once
#include "diagnose/history.h"
#include "discover/target.h"

#define DEFAULT_WAIT_SECONDS 10
#define MAX_WAIT_SECONDS 86400

struct watched_library {
	const char *version;
	struct inspector *inspector;
	struct history history;
};

/* What a reading works on. One that never returns keeps it for good. */
struct reading {
	pid_t pid;
	VEC(struct watched_library) libraries;
	uint64_t first_ns, last_ns; /* when the first reading ended, and the last began */
	int error;
};

struct watched_process {
	const struct process *process;
	enum run_state state;
	thread_state_list threads;
	char *problem;		 /* what could not be seen, or NULL */
	struct reading *reading; /* NULL if there is nothing to show */
	struct task *task;
	uint64_t deadline_ns; /* of that task */
};

struct watch {
	bool whole_node; /* no option narrowed it */
	uint64_t wait_ns, watched_ns;
	process_list found;
	VEC(struct watched_process) processes;
};

void watch_run(struct watch *watch, const struct target *target, uint64_t wait_ns);
void watch_free(struct watch *watch);

/* Gives the snapshot's records, each of which `emit` must release. */
typedef void (*record_sink)(void *context, json_t *record);
void watch_emit(const struct watch *watch, record_sink emit, void *context);
