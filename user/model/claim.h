/*
 * Which of a host's processes are ranks. An environment is inherited, so a rank's wrappers, data
 * loaders and compile workers all claim its number. This is the one rule that settles such claims.
 */
#pragma once
#include "model/trainer.h"
#include <sys/types.h>

/* What a process's environment, command line and ancestors say of it. */
struct told_rank {
	struct trainer trainer;
	pid_t launcher;	  /* with a rank: the nearest ancestor that was not told the same */
	bool by_torchrun; /* torchrun itself started it, or one of its ancestors */
	bool is_heir;	  /* an ancestor runs the same program, and was told the same */
	bool is_launcher; /* it is torchrun or the like, which loads NCCL and never uses it */
};

/* Of several processes with one number and no communicator, the likeliest to be the rank is last.
 */
enum claimant { CLAIMANT_OTHER, CLAIMANT_PYTHON, CLAIMANT_WITH_LIBRARY };

/* Why a process that uses NCCL does not get the number that it was told. */
enum refutation {
	REFUTED_BY_NOTHING,
	REFUTED_BY_SIZE,     /* a communicator has more ranks than the world */
	REFUTED_BY_GPUS,     /* it drives several */
	REFUTED_BY_TWIN,     /* another process that uses NCCL was told the same */
	REFUTED_BY_LAUNCHER, /* the number is that of the launcher that started it */
	REFUTED_BY_GROUP,    /* PyTorch gives another */
};

struct rank_claim {
	pid_t pid, parent;
	uint64_t start_ticks;
	bool is_fork; /* that has not called exec */
	enum claimant kind;
	struct told_rank told;
	struct trainer grouped; /* by its default process group, if that was read */
	/* Of all the communicators that it has been seen with. */
	int largest_comm; /* 0 if there was none */
	int gpus;	  /* counted up to 2 */
	int first_gpu;

	/* The result. A refutation stays, since its evidence may exit. */
	struct trainer trainer;
	enum refutation refutation;
	bool is_worker; /* a rank has started it, and it does not use NCCL */
};

/* Returns whether that may change the result. An unknown size is 0, and an unknown GPU -1. */
bool claim_add_comm(struct rank_claim *claim, int size, int gpu);
/* Takes all the processes that are seen on one host, and gives each its result. */
void claims_settle(struct rank_claim *const *claims, size_t count);
/* Completes "its environment says rank 0 of 2, but". */
const char *refutation_text(enum refutation refutation);
