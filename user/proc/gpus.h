/* What the host says of a GPU. Each read asks the GPU or its driver, and so can block. */
#pragma once
#include "model/hardware.h"

/* Sets `pci` from NCCL's busId. False if that is no PCI address. */
bool gpu_set_address(struct gpu_state *gpu, uint64_t bus_id);
/* Each fills in its part of a GPU that has an address, and gives 0 or -errno. */
int gpu_read_uuid(struct gpu_state *gpu);
int gpu_read_width(struct gpu_state *gpu);
/* Sets `uuid` from the text of the driver's `information` file. False if that has none. */
bool gpu_parse_uuid(struct gpu_state *gpu, const char *information);
