/* Who a PyTorch process is, read from its memory. */
#pragma once
#include "model/trainer.h"
#include <sys/types.h>

struct group_name {
	char *name;	  /* as in struct process_group; cleaned */
	uint64_t address; /* of its ncclComm for collectives, as in struct comm_state */
};

struct torch_identity {
	int rank, world_size;	       /* in the default group */
	VEC(struct group_name) groups; /* those that have a communicator by now */
};

/*
 * False, with nothing to free, if the process has no PyTorch, no default group yet, or a build that
 * cannot be read. It reads the process's mappings and a few words for each group; each library's
 * symbols are looked up once. Any thread may call it, and it can block on a wedged process.
 */
bool torch_identify(pid_t pid, struct torch_identity *identity);
void torch_identity_free(struct torch_identity *identity);
