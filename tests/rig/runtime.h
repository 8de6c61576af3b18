/* CPU stand-ins for the CUDA calls that NCCL makes. */
#pragma once
#include "library.h"

#define GPU_BUS_ID "0000:f1:00.0"

/* Redirects a loaded library's static cudart to the stand-ins. */
void runtime_install(const struct library *library);
