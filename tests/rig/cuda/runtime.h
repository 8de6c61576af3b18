/* CPU stand-ins for the CUDA calls that NCCL makes. */
#pragma once
#include "cuda/library.h"

/* Redirects a loaded library's static cudart to the stand-ins. */
void runtime_install(const struct library *library);
