/* What PyTorch needs of libcuda beyond the rig's stand-in, under CUDA's own names. */
#include "base/base.h"
#include "common/fail.h"
#include "common/node.h"
#include "cuda/gpu.h"
#include <cuda.h>
#include <pthread.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(CUstream) streams;

/* Contexts. A process has one, on its rank's GPU, and every thread uses it. */

CUresult cuCtxGetCurrent(CUcontext *context)
{
	*context = (CUcontext)&streams;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	*flags = 0;
	*active = device == node_gpu;
	return CUDA_SUCCESS;
}

/* Waits for what the default stream and PyTorch's own streams hold now. */
CUresult cuCtxSynchronize(void)
{
	VEC(struct mark) marks = { 0 };

	*vec_push(&marks) = stream_mark(NULL);
	pthread_mutex_lock(&lock);
	vec_for_each (stream, &streams)
		*vec_push(&marks) = stream_mark(*stream);
	pthread_mutex_unlock(&lock);
	vec_for_each (mark, &marks)
		mark_wait(*mark);
	vec_free(&marks);
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, UNUSED int priority)
{
	CUresult result = cuStreamCreate(stream, flags);

	pthread_mutex_lock(&lock);
	*vec_push(&streams) = *stream;
	pthread_mutex_unlock(&lock);
	return result;
}

/* Copies to and from pageable memory. */

/* The caller may free its buffer as soon as the upload is queued. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	void *staged = memcpy(xcalloc(1, size + 1), from, size);

	cuMemcpyAsync(to, (CUdeviceptr)staged, size, stream);
	return cuLaunchHostFunc(stream, free, staged);
}

/* In spite of its name, this returns only when the data has arrived. */
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	cuMemcpyAsync((CUdeviceptr)to, from, size, stream);
	mark_wait(stream_mark(stream));
	return CUDA_SUCCESS;
}
