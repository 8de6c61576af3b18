/* libstall.so makes a GPU look stalled, for both jobs. */
#pragma once
#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Queues a kernel that holds up the stream until the process gets SIGUSR1. The stream must be idle,
 * and every kernel that is to follow must have run before: CUDA loads a kernel at its first launch,
 * which may wait for those that run.
 */
cudaError_t stall_stream(int device, cudaStream_t stream);

/* Queues a kernel that runs for as long as `*held`, in pinned memory, is not 0. */
cudaError_t spin_launch(const volatile int *held, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
