/* One copy of NCCL in one process, over successive readings: what has moved, and what has not. */
#pragma once
#include "backends/nccl/collector.h"

struct motion_log {
	pid_t pid;
	struct collector *collector; /* it owns this, and keeps the rest in its trackers */
	unsigned readings;
	bool moved;
	bool has_had_comms;
	bool remakes_comms; /* one has both come and gone since the first reading */
	/* Until when it must be watched, to see NCCL copy the progress counters once more; or 0. */
	uint64_t next_copy_ns;
	char warning[WARNING_SIZE]; /* NCCL's last */
	struct process_setup setup; /* what NCCL's memory tells of it */
};

/* Takes one more reading, without a search. 0 or -errno. */
int motion_read(struct motion_log *log);
/* Whether something has stood still since the first reading, though it has work to do. */
bool motion_has_standstill(const struct motion_log *log);
bool comm_has_moved(const struct nccl_comm *comm);
/*
 * Adds the last reading to a process's state, and does not block. Unless it was `watched` for some
 * time, nothing counts as stuck. False if pending operations had to be left out.
 */
bool motion_describe(const struct motion_log *log, bool watched, struct process_state *process);
void motion_free(struct motion_log *log);
