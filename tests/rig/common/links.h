/*
 * Faults on the links that carry a rank's data. Nothing outside NCCL says which socket or queue
 * pair is which link, so the GPU marks the data, and a link is known by the data that it sends.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum link_fault { LINK_FINE, LINK_STALLED, LINK_DROPPING, LINK_FAILING };

/* The link that comes to send these bytes, in any process, has this fault from then on. */
void link_doom(const void *data, size_t bytes, enum link_fault fault);
/* The fault of a link that is about to send `data`. `link` tells it from the process's others. */
enum link_fault link_fault_of(intptr_t link, const void *data);
