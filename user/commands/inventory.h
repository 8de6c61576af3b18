/* What `list` finds in the processes that a target selects. It sets no probe. */
#pragma once
#include "model/process_state.h"
#include "proc/discovery/examination.h"

#define INVENTORY_TIMEOUT_NS (3 * NS_PER_SEC)

struct listed_comm {
	struct comm_key key;
	int rank, gpu;
	pid_t proxy_tid; /* or 0 */
	char *group;	 /* or NULL */
};

/* One library in one process, or a rank that has yet to load one. */
struct listed_library {
	const struct process *process;
	const struct module *module; /* NULL for such a rank */
	struct trainer trainer;
	bool is_worker; /* as in struct rank_claim */
	bool was_read;	/* so `comms` has them all */
	bool is_loader; /* a fork of a process that has a communicator */
	/* Those that are initialised, with the one that numbers its rank in the job first. */
	VEC(struct listed_comm) comms;
	size_t initializing;
	char *network; /* as NCCL names it; or NULL */
	struct interface interface;
};

struct inventory {
	VEC(struct listed_library) libraries; /* by pid */
	note_list notes;
};

/* It points into `processes`. */
void inventory_take(struct inventory *inventory, const process_list *processes);
void inventory_free(struct inventory *inventory);
