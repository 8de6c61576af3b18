/* Names the hosts of ranks that sent nothing, by the errors of the tool that asked them. */
#pragma once
#include "model/fleet.h"

/*
 * The finding's culprits are such ranks, and it has no conclusion yet. If the tool could not reach
 * just as many hosts as it takes to hold them, this concludes that those are down, and returns
 * true.
 */
bool blame_silent_hosts(const struct fleet *fleet, struct finding *finding, size_t ranks_per_host);
