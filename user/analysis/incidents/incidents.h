/*
 * From the recorder's files to a verdict for each incident. docs/recorder.md has the rules.
 *
 *   joining.c    puts each host's files together, and those of one job's hosts
 *   deaths.c     says which rank ended first, and whether that is a cause or an effect
 *   verdicts.c   weighs that against what the hang rules make of the snapshots
 */
#pragma once
#include "model/fleet.h"

/*
 * The verdicts on all that a finished fleet of snapshots holds: first those of find_hangs() on its
 * plain snapshots, and then one for each incident, the latest first. They point into the fleet.
 */
void find_verdicts(const struct fleet *fleet, finding_list *findings);

/*
 * For `stacks`: the snapshots of the latest incident that has any, as a fleet that borrows them.
 * Free only its `runs`. Gives how many incidents have snapshots, and when that one began.
 */
size_t borrow_latest_incident(const struct fleet *fleet, struct fleet *snapshots,
			      uint64_t *time_ns);
