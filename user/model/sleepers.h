/* Where a CPU is, if the watch of it could not tell and a sleeping thread's stack can. */
#pragma once
#include "model/fleet.h"

/* A thread that never ran during the watch was inside the same call of NCCL's or CUDA's throughout.
 */
void place_sleepers(struct fleet *fleet);
