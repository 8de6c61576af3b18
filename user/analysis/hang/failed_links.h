/* Which connections a proxy's error may be of. NCCL records only the error's code. */
#pragma once
#include "analysis/hang/broken_links.h"

/* Whether a call into the network has failed. An abort can fail them too, and proves nothing. */
static inline bool is_reporter(const struct member *member)
{
	return member && member_failed(member) && member->state->phase != PHASE_ABORTED;
}

/* Adds at least one link for each member of the communicator that has such an error. */
void add_failed_links(broken_link_list *links, const struct communicator *comm);
