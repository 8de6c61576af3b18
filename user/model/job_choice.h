/*
 * Which stored processes `--job ID` means. On Kubernetes an id is that of one pod, and a job has
 * many. So the choice takes in every process that a communicator joins to a chosen one.
 */
#pragma once
#include "model/fleet.h"

/*
 * Adds to the set the address of what is chosen: each process of a snapshot, each library's row of
 * a trace, and each run of the recorder's.
 */
void choose_job(const struct fleet *fleet, const char *id, struct hashmap *chosen);
