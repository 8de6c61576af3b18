/*
 * Who a traced process is to its trainer: its rank, and the names of its communicators' groups.
 * PyTorch has these only some time after NCCL has the communicator. So they are read, on a task of
 * their own, after each new communicator and then ever more rarely while one has no name.
 *
 * The tracer's lock guards this.
 */
#pragma once
#include "model/process_state.h"

struct rank;
struct sampler;

struct identity_search {
	struct task *task;
	struct identity_lookup *lookup; /* the task's */
	VEC(struct unnamed_comm) unnamed;
	unsigned tries;	  /* since the latest new communicator */
	uint64_t due_ns;  /* of the next */
	uint64_t paid_ns; /* when their share of the CPU will have covered the lookups so far */
};

/* For a rank that has just been given its account. */
void identity_add_comm(struct sampler *sampler, const struct rank *rank, uint64_t address);
/* Takes in a lookup that has finished, and starts one if it is due, or `at_once`. */
void identity_step(struct sampler *sampler, bool at_once);
bool identity_is_busy(const struct sampler *sampler);
void identity_free(struct identity_search *search);
