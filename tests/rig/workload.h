/* A rank's training loop, with its delays and planted faults. */
#pragma once
#include "cuda/library.h"

/* Makes communicators, runs every iteration and destroys them. */
void workload_run(int world_rank, struct library *const *libraries);
