/* Communicators that a job has left behind by ncclCommShrink() with NCCL_SHRINK_ABORT. */
#pragma once
#include "model/fleet.h"

/*
 * Takes them and their links out of the snapshots, and marks the processes that had them. What
 * they still list are the remains of a fault from which the job has recovered.
 */
void drop_shrunk_comms(struct fleet *fleet);
