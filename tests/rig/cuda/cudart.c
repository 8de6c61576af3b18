/* A stand-in libcudart, for the job's own calls. CUDA's two APIs number their errors alike. */
#include "base/base.h"
#include <cuda.h>
#include <cuda_runtime_api.h>

/* A process uses the one GPU that its rank gives it. */
cudaError_t cudaSetDevice(UNUSED int device)
{
	return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
	return (cudaError_t)cuMemAlloc((CUdeviceptr *)memory, size);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size,
			    UNUSED enum cudaMemcpyKind kind, cudaStream_t stream)
{
	return (cudaError_t)cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t size, cudaStream_t stream)
{
	return (cudaError_t)cuMemsetD8Async((CUdeviceptr)memory, byte, size, stream);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
			     size_t shared_bytes, cudaStream_t stream)
{
	return (cudaError_t)cuLaunchKernel((CUfunction)function, grid.x, grid.y, grid.z, block.x,
					   block.y, block.z, shared_bytes, stream, arguments, NULL);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
	return (cudaError_t)cuStreamCreate(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	return (cudaError_t)cuStreamSynchronize(stream);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
	return (cudaError_t)cuEventCreate(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
	return (cudaError_t)cuEventDestroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
	return (cudaError_t)cuEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
	return (cudaError_t)cuEventQuery(event);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
	return (cudaError_t)cuEventSynchronize(event);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
	return (cudaError_t)cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
	return (cudaError_t)cuStreamEndCapture(stream, graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph,
					  unsigned long long flags)
{
	return (cudaError_t)cuGraphInstantiateWithFlags(instance, graph, flags);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
	return (cudaError_t)cuGraphDestroy(graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream)
{
	return (cudaError_t)cuGraphLaunch(instance, stream);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance)
{
	return (cudaError_t)cuGraphExecDestroy(instance);
}
