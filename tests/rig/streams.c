#include "streams.h"
#include "base/base.h"
#include "common/fail.h"

void cuda_check(const char *call, cudaError_t result)
{
	if (result != cudaSuccess)
		die("%s returned %d", call, result);
}

void stream_queue(cudaStream_t stream, const struct job_kernel *kernel, const void *argument)
{
	dim3 one = { 1, 1, 1 };

	CUDA(cudaLaunchKernel(kernel, one, one, (void *[]){ (void *)argument }, 0, stream));
}

void stream_compute(cudaStream_t stream, uint64_t duration_ns)
{
	if (duration_ns)
		stream_queue(stream, &computing_kernel,
			     &(struct computation){ .duration_ns = duration_ns });
}
