/* Takes a snapshot: watches this node's ranks for long enough to tell stuck from moving. */
#pragma once
#include "model/fleet.h"
#include "proc/discovery/examination.h"

#define DEFAULT_WAIT_SECONDS 10
#define MAX_WAIT_SECONDS 86400

/*
 * The caller frees it with run_free(). It ends early once everything has been seen to move.
 * NULL, after saying why, if the processes could not be listed.
 */
struct run *watch_node(const struct target *target, uint64_t wait_ns);

/* `found` has all that the target selects, by pid. */
struct process_filter {
	bool (*keeps)(const void *context, const struct process *process,
		      const process_list *found);
	const void *context;
};

/* The same for one job. The filter must keep whatever may be a rank of it. */
struct run *watch_some(const struct target *target, uint64_t wait_ns,
		       const struct process_filter *filter);
/* The same with no wait, for stacks. `in_full` unwinds every thread, also of a plain Python
 * program. */
struct run *watch_stacks(const struct target *target, bool in_full);
