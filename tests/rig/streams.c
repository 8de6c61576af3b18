#include "streams.h"
#include "base/base.h"
#include "common/fail.h"

struct computation {
	uint64_t duration_ns, end_ns;
};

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

static bool compute(void *argument)
{
	struct computation *computation = argument;

	computation->end_ns = computation->end_ns ?: now_ns() + computation->duration_ns;
	return now_ns() >= computation->end_ns;
}

void stream_compute(cudaStream_t stream, uint64_t duration_ns)
{
	static const struct job_kernel computing = { compute, sizeof(struct computation) };

	if (duration_ns)
		stream_queue(stream, &computing,
			     &(struct computation){ .duration_ns = duration_ns });
}
