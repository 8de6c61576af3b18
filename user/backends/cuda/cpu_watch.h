/*
 * Watches the CPU of one rank's process during a snapshot: where its threads are, and whether they
 * launch anything. The work is done on threads of its own, and none of these functions blocks.
 */
#pragma once
#include "model/process_state.h"

struct cpu_watch;

struct cpu_watch_request {
	pid_t pid;
	uint64_t wait_ns, end_ns; /* of the snapshot's watch */
	int local_ranks;	  /* about so many processes are watched at once */
	/*
	 * Setting a probe takes the memory lock of every process that maps the file, and holds up
	 * every fork on the node meanwhile. So none is set while some process may be wedged.
	 */
	bool may_probe;
};

struct cpu_watch *cpu_watch_start(const struct cpu_watch_request *request);
/* Adds the notes for a process whose watch should have started, had there been time. */
void cpu_watch_describe_missed(struct process_state *process);

/* These accept NULL. */
bool cpu_watch_saw_launch(struct cpu_watch *watch);
/* Sets the process's `cpu` and adds to its `cpu_notes`. */
void cpu_watch_describe(struct cpu_watch *watch, struct process_state *process);
/* Its threads then take the probes out and end. */
void cpu_watch_release(struct cpu_watch *watch);
