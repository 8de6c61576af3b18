/* The readings of one process during a snapshot: of each NCCL in it, and by the observers. */
#pragma once
#include "backends/nccl/motion.h"
#include "backends/observations.h"

/* A search through memory comes before the first reading, in turns of this length. */
#define SEARCH_TURN_NS NS_PER_SEC

/* What the task that reads a process works on. One that never returns keeps it for good. */
struct process_reader {
	VEC(struct motion_log) libraries;
	struct observations *observations; /* or NULL */
	uint64_t search_until_ns;
	bool has_searched;
	uint64_t first_ns, last_ns; /* when the first reading ended, and the last began */
	int error;		    /* of the last */
};

/* It has no observations yet. Sets the state's `version`, and its `problem` if there is one. */
struct process_reader *process_reader_new(const struct process *process, uint64_t wait_ns,
					  struct process_state *state);
/* Takes one reading, which can block for good. */
void process_reader_run(void *reader);
/* Accepts NULL. */
void process_reader_free(struct process_reader *reader);

/* None of the following blocks. They are for a reader that no task is using. */

/* Until when it is to be watched, once it has been read. */
uint64_t process_reader_end_ns(const struct process_reader *reader, uint64_t wait_ns);

/* What the readings so far say of NCCL. */
struct nccl_summary {
	bool has_had_comms, has_ready_comm;
	bool remakes_comms;
	bool in_transition; /* a communicator is being set up or torn down */
	bool moved, has_standstill;
	int local_ranks; /* the most that a communicator has on its node */
};

struct nccl_summary process_reader_summary(const struct process_reader *reader);
/*
 * Whether each communicator that has not moved has the same count as on the processes that were
 * asked before. `counts` starts empty.
 */
bool process_reader_is_level(const struct process_reader *reader, struct hashmap *counts);
/* Adds NCCL's part to the state. Unless it has `waited`, nothing counts as stuck. */
void process_reader_describe(const struct process_reader *reader, bool waited,
			     struct process_state *state);

/* The first problem is the one that is kept. Takes the note over. */
void set_problem(struct process_state *state, struct note problem);
