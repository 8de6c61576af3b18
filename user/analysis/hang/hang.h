/* The hang rules: what is wrong with each job, from snapshots alone. rules.h has an example. */
#pragma once
#include "model/fleet.h"

/*
 * Adds one finding for each job, the faults first, or an inconclusive one if there is no job. The
 * fleet must hold snapshots, and have been through fleet_finish(). The findings point into it.
 */
void find_hangs(const struct fleet *fleet, finding_list *findings);
