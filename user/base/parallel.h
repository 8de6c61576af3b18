/* Work on a large job's data, spread over the CPUs. */
#pragma once
#include "base/base.h"

/* How many threads are worth running: the CPUs that this process may use, up to a limit. */
size_t parallel_width(void);

/* Batches of about a tenth of a millisecond or more, and more than one node has. */
enum { RUNS_FOR_A_THREAD = 64, PROCESSES_FOR_A_THREAD = 512, COMMS_FOR_A_THREAD = 512 };

/*
 * Calls work() once for each index below `count`, in no fixed order, and returns when all have
 * returned. A thread takes `batch` indexes at a time, so up to that many need no other thread.
 */
void parallel_for(size_t count, size_t batch, void (*work)(void *context, size_t index),
		  void *context);
