/* Faults of the program itself: in its set-up, its use of communicators and its end. */
#pragma once
#include "comms.h"

/* Before the communicator's calls in this iteration. Most mishaps never return. */
void mishaps_plant(struct comm *comm, int world_rank, int64_t iteration);
/* Before NCCL is loaded: applies --set and --networks. */
void mishaps_prepare(int world_rank);
