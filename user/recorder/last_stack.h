/* Reads a rank's Python stack now and then, so that one is at hand if the rank dies. */
#pragma once
#include "model/history.h"

/* All zeros is one that has read nothing. None of these functions blocks. */
struct stack_sampler {
	struct task *task;
	struct python_sample *sample; /* the task's, while that runs */
	uint64_t taken_ns;
	uint64_t paid_ns; /* when their share of the CPU will have covered the samples so far */
};

/* Puts a finished sample into the history, and starts another if one is due. */
void stack_sampler_step(struct stack_sampler *sampler, struct rank_history *history, uint64_t now);
/* The name of the file that had code at this address at the last sample, or "". */
const char *stack_sampler_module(const struct stack_sampler *sampler, uint64_t address);
void stack_sampler_free(struct stack_sampler *sampler);
