/* This host's IP addresses. They tell a host whose ranks have all died from one that sent nothing.
 */
#pragma once
#include "model/fleet.h"

/* Adds the first few that other hosts can reach to the snapshot's `ips`. */
void host_ips_read(struct run *snapshot);
