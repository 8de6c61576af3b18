/*
 * What PyTorch needs of libcudart beyond the rig's stand-in. Copies, streams and events are real.
 * PyTorch's own kernels take their turn on their stream, and compute nothing.
 */
#include "base/base.h"
#include "common/node.h"
#include "cuda/gpu.h"
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#define DEVICE_BYTES ((size_t)40 << 30)

/* The device */

cudaError_t cudaGetDevice(int *device)
{
	*device = node_gpu;
	return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
	return (cudaError_t)cuDeviceGetCount(count);
}

cudaError_t cudaDriverGetVersion(int *version)
{
	return (cudaError_t)cuDriverGetVersion(version);
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
	*version = CUDART_VERSION;
	return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
	return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device)
{
	return (cudaError_t)cuDeviceGetPCIBusId(text, size, device);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
	struct gpu_uuid uuid = gpu_uuid(node_index, device);

	*properties = (struct cudaDeviceProp){
		.name = "CPU stand-in",
		.major = 8,
		.totalGlobalMem = DEVICE_BYTES,
		.multiProcessorCount = 108,
		.warpSize = 32,
		.maxThreadsPerBlock = 1024,
		.maxThreadsPerMultiProcessor = 2048,
		.maxBlocksPerMultiProcessor = 32,
		.maxThreadsDim = { 1024, 1024, 64 },
		.maxGridSize = { INT32_MAX, 65535, 65535 },
		.sharedMemPerBlock = 48 << 10,
		.sharedMemPerMultiprocessor = 164 << 10,
		.regsPerMultiprocessor = 65536,
	};
	memcpy(&properties->uuid, uuid.bytes, sizeof(uuid.bytes));
	return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
	return (cudaError_t)cuCtxSynchronize();
}

cudaError_t cudaGetLastError(void)
{
	return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void)
{
	return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
	const char *text;

	cuGetErrorString((CUresult)error, &text);
	return text;
}

const char *cudaGetErrorName(cudaError_t error)
{
	return cudaGetErrorString(error);
}

static CUresult unsupported(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function,
					     UNUSED unsigned version,
					     UNUSED unsigned long long flags,
					     enum cudaDriverEntryPointQueryResult *status)
{
	*function = dlsym(RTLD_DEFAULT, name) ?: (void *)unsupported;
	if (status)
		*status = cudaDriverEntryPointSuccess;
	return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *status)
{
	return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}

/* Memory */

struct range {
	const char *start, *end;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct range) pinned;

static bool is_pinned(const char *memory)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	vec_for_each (range, &pinned)
		found |= memory >= range->start && memory < range->end;
	pthread_mutex_unlock(&lock);
	return found;
}

cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags)
{
	CUresult result = cuMemHostAlloc(memory, size, flags);

	pthread_mutex_lock(&lock);
	if (result == CUDA_SUCCESS)
		*vec_push(&pinned) = (struct range){ *memory, (char *)*memory + size };
	pthread_mutex_unlock(&lock);
	return (cudaError_t)result;
}

cudaError_t cudaFreeHost(void *memory)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < pinned.len; i++)
		if (pinned.items[i].start == memory)
			vec_swap_remove(&pinned, i);
	pthread_mutex_unlock(&lock);
	return (cudaError_t)cuMemFreeHost(memory);
}

/* As in CUDA, it first waits for the device. */
cudaError_t cudaFree(void *memory)
{
	if (memory)
		cuCtxSynchronize();
	return (cudaError_t)cuMemFree((CUdeviceptr)memory);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
	*available = *total = DEVICE_BYTES;
	return cudaSuccess;
}

/* PyTorch asks this only of host memory, to learn whether it is pinned. */
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *memory)
{
	*attributes = (struct cudaPointerAttributes){
		.type = is_pinned(memory) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered,
		.device = node_gpu,
	};
	return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
			    cudaStream_t stream)
{
	if (kind == cudaMemcpyHostToDevice && !is_pinned(from))
		return (cudaError_t)cuMemcpyHtoDAsync((CUdeviceptr)to, from, size, stream);
	if (kind == cudaMemcpyDeviceToHost && !is_pinned(to))
		return (cudaError_t)cuMemcpyDtoHAsync(to, (CUdeviceptr)from, size, stream);
	return (cudaError_t)cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

/* Streams and events. No stream is ever captured into a graph. */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	*least = 0;
	*greatest = -3;
	return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
	return (cudaError_t)cuStreamCreateWithPriority(stream, flags, priority);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
	return (cudaError_t)cuStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(UNUSED cudaStream_t stream)
{
	return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
	return (cudaError_t)cuStreamQuery(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
	return (cudaError_t)cuStreamWaitEvent(stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument)
{
	return (cudaError_t)cuLaunchHostFunc(stream, function, argument);
}

cudaError_t cudaStreamIsCapturing(UNUSED cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
	*status = cudaStreamCaptureStatusNone;
	return cudaSuccess;
}

/* CUDA 13 has added an argument before the last. */
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
				     UNUSED unsigned long long *id, UNUSED cudaGraph_t *graph,
				     UNUSED const cudaGraphNode_t **dependencies,
#if CUDART_VERSION >= 13000
				     UNUSED const cudaGraphEdgeData **edges,
#endif
				     UNUSED size_t *count)
{
	return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(UNUSED enum cudaStreamCaptureMode *mode)
{
	return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, UNUSED unsigned flags)
{
	return (cudaError_t)cuEventRecord(event, stream);
}

/* The rig's events have no clock. DDP times its first steps, for its log only. */
cudaError_t cudaEventElapsedTime(float *ms, UNUSED cudaEvent_t start, UNUSED cudaEvent_t end)
{
	*ms = 0;
	return cudaSuccess;
}

/* Kernels */

static bool end_at_once(UNUSED void *unused)
{
	return true;
}

cudaError_t cudaLaunchKernel(UNUSED const void *function, dim3 grid, dim3 block,
			     UNUSED void **arguments, size_t shared_bytes, cudaStream_t stream)
{
	static const struct job_kernel empty = { end_at_once, 0 };

	return (cudaError_t)cuLaunchKernel((CUfunction)&empty, grid.x, grid.y, grid.z, block.x,
					   block.y, block.z, shared_bytes, stream,
					   (void *[]){ NULL }, NULL);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function,
				void **arguments)
{
	return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments,
				config->dynamicSmemBytes, config->stream);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks,
								   UNUSED const void *function,
								   UNUSED int block_size,
								   UNUSED size_t shared_bytes,
								   UNUSED unsigned flags)
{
	*blocks = 1;
	return cudaSuccess;
}

/* nvcc turns <<<...>>> into a push, and a call of a stub that pops and launches. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */

static __thread cudaLaunchConfig_t pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
				     cudaStream_t stream)
{
	pushed = (cudaLaunchConfig_t){ grid, block, shared_bytes, stream, NULL, 0 };
	return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
				       cudaStream_t *stream)
{
	*grid = pushed.gridDim;
	*block = pushed.blockDim;
	*shared_bytes = pushed.dynamicSmemBytes;
	*stream = pushed.stream;
	return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function)
{
	*kernel = function;
	return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
			       size_t shared_bytes, cudaStream_t stream)
{
	return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

/* NOLINTEND(bugprone-reserved-identifier) */
