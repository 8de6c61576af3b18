/* The hang rules: what is wrong with each job, from snapshots alone. */
#pragma once
#include "model/fleet.h"

/*
 * Adds one finding for each job, the faults first, and at least one. The fleet is of snapshots,
 * after fleet_finish(). The findings point into it.
 */
void find_hangs(const struct fleet *fleet, finding_list *findings);
