/* Turns the last reading of a watch into a process's state. */
#pragma once
#include "backends/torch/groups.h"
#include "model/process_state.h"

/*
 * The times are those of the first reading and of this one, which it empties. The state has NCCL's
 * part already.
 */
void reading_summarize(struct group_reading *reading, uint64_t first_ns, uint64_t last_ns,
		       struct process_state *state);
