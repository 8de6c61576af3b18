/* Adds to a snapshot what the host says of its processes' ports and GPUs. */
#pragma once
#include "model/fleet.h"

/*
 * The processes come with their communicators and links, and with the adapters that NCCL's memory
 * names. A source that is missing or does not answer costs only its own part. This returns
 * within three seconds.
 */
void hardware_read(struct run *snapshot);
