/* The job's own work on its streams. It all goes through libcudart, as a real job's does. */
#pragma once
#include "cuda/gpu.h"
#include <cuda_runtime_api.h>

#define CUDA(call) cuda_check(#call, call)

void cuda_check(const char *call, cudaError_t result);

void stream_queue(cudaStream_t stream, const struct job_kernel *kernel, const void *argument);
void stream_compute(cudaStream_t stream, uint64_t duration_ns);
