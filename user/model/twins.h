/* Ranks of different hosts that were told the same number, which no one host can notice. */
#pragma once
#include "model/fleet.h"

/*
 * Forgets the numbers that their environments gave to processes with the same number and the same
 * largest communicator. A variable that is set alike on all hosts is no rank.
 */
void drop_twin_ranks(struct fleet *fleet);
