/*
 * Stand-ins for the cudart that NCCL links statically. Like the real one, they call libcuda and
 * never libcudart.so. They declare only the leading arguments that they use, and return 0 for
 * success.
 */
#include "cuda/runtime.h"
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "cuda/gpu.h"
#include "cuda/memory.h"
#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

/* Streams */

static int create_stream(cudaStream_t *stream)
{
	*stream = stream_create(false);
	return 0;
}

static int get_stream_id(cudaStream_t stream, uint64_t *id)
{
	*id = (uintptr_t)stream;
	return 0;
}

/* Graphs. A captured graph is one sequence, so dependencies need no stand-in. */

static int get_capture_status(UNUSED cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
	*status = graph_capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
	return 0;
}

static int get_capture_info(cudaStream_t stream, enum cudaStreamCaptureStatus *status, uint64_t *id,
			    void **graph)
{
	static char the_graph;
	if (id)
		*id = 1;
	if (graph)
		*graph = &the_graph;
	return get_capture_status(stream, status);
}

/* Before 2.26, NCCL adds its nodes itself. */
static int add_host_node(UNUSED void *node, UNUSED void *graph, UNUSED void *after,
			 UNUSED size_t count, const struct cudaHostNodeParams *call)
{
	return cuLaunchHostFunc(NULL, call->fn, call->userData);
}

/* NCCL's only user objects are destructors for the graph being captured. */
static int create_user_object(void **object, void *argument, cudaHostFn_t destroy)
{
	*object = argument;
	graph_on_destroy(destroy, argument);
	return 0;
}

/* Memory */

static int copy_now(void *to, const void *from, size_t size)
{
	memmove(to, from, size);
	return 0;
}

/* Users' data is copied in stream order. NCCL's own uploads happen at once. */
static int copy_async(void *to, const void *from, size_t size, UNUSED int kind, cudaStream_t stream)
{
	if (!stream_is_users(stream))
		return copy_now(to, from, size);
	return cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

static int fill(void *memory, int byte, size_t size)
{
	memory_note_cleared(memory, size);
	memset(memory, byte, size);
	return 0;
}

static int same_pointer(const void **out, const void *in)
{
	*out = in;
	return 0;
}

static int get_pointer_attributes(struct cudaPointerAttributes *attributes, void *memory)
{
	attributes->type = cudaMemoryTypeDevice;
	attributes->device = node_gpu;
	attributes->devicePointer = memory;
	attributes->hostPointer = NULL;
	return 0;
}

/* The device */

static int succeed(void)
{
	return 0;
}

static int unsupported(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

static int get_device(int *device)
{
	*device = node_gpu;
	return 0;
}

static int get_one(int *value)
{
	*value = 1;
	return 0;
}

static int get_null(void **pointer)
{
	*pointer = NULL;
	return 0;
}

static int get_properties(void *properties)
{
	static const char name[] = "CPU stand-in";
	const struct layout *l = &library_at(__builtin_return_address(0))->layout;

	memset(properties, 0, l->device.size);
	memcpy(field_address(properties, l->device.name), name, sizeof(name));
	*(size_t *)field_address(properties, l->device.memory) = (size_t)40 << 30;
	*(int *)field_address(properties, l->device.major) = 8;
	return cuDeviceGetUuid(field_address(properties, l->device.uuid), node_gpu);
}

/* Wiring */

struct stand_in {
	const char *name;
	void *function;
};

/*
 * Gives the latest version of a function of this libcuda. One that it lacks shows as "Cuda failure
 * 801", with NCCL's file and line.
 */
static int get_entry_point_11(const char *name, void **function)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	char *latest = xasprintf("%s_v2", name);

	*function = dlsym(driver, latest) ?: dlsym(driver, name) ?: (void *)unsupported;
	free(latest);
	return 0;
}

static int get_entry_point_12(const char *name, void **function, UNUSED uint64_t flags, int *status)
{
	if (status)
		*status = cudaDriverEntryPointSuccess;
	return get_entry_point_11(name, function);
}

static int get_entry_point_13(const char *name, void **function, UNUSED unsigned version,
			      uint64_t flags, int *status)
{
	return get_entry_point_12(name, function, flags, status);
}

/* Any other reaches the real cudart, which finds no driver. */
static const struct stand_in runtime[] = {
	{ "cudaGetDriverEntryPointByVersion", get_entry_point_13 },
	{ "cudaDriverGetVersion", cuDriverGetVersion },
	{ "cudaRuntimeGetVersion", cuDriverGetVersion },
	{ "cudaGetLastError", succeed },
	{ "cudaGetDevice", get_device },
	{ "cudaGetDeviceCount", cuDeviceGetCount },
	{ "cudaDeviceCanAccessPeer", get_one },
	{ "cudaSetDevice", succeed },
	{ "cudaDeviceGetAttribute", cuDeviceGetAttribute },
	{ "cudaDeviceGetPCIBusId", cuDeviceGetPCIBusId },
	{ "cudaDeviceGetByPCIBusId", cuDeviceGetByPCIBusId },
	{ "cudaGetDeviceProperties", get_properties },
	{ "cudaGetDeviceProperties_v2", get_properties },
	{ "cudaDeviceSetLimit", succeed },
	{ "cudaDeviceSynchronize", succeed }, /* ranks drain their streams before they destroy */
	{ "cudaFuncGetAttributes", succeed },
	{ "cudaFuncSetAttribute", succeed },
	{ "cudaGetFuncBySymbol", same_pointer },

	{ "cudaMalloc", cuMemAlloc },
	{ "cudaMallocAsync", cuMemAlloc },
	{ "cudaMallocFromPoolAsync", cuMemAlloc },
	{ "cudaHostAlloc", cuMemHostAlloc },
	{ "cudaFree", cuMemFree },
	{ "cudaFreeHost", cuMemFreeHost },
	{ "cudaIpcGetMemHandle", cuIpcGetMemHandle },
	{ "cudaIpcOpenMemHandle", cuIpcOpenMemHandle },
	{ "cudaIpcCloseMemHandle", cuIpcCloseMemHandle },
	{ "cudaHostRegister", succeed },
	{ "cudaHostUnregister", succeed },
	{ "cudaHostGetDevicePointer", same_pointer },
	{ "cudaPointerGetAttributes", get_pointer_attributes },
	{ "cudaMemcpy", copy_now },
	{ "cudaMemcpyAsync", copy_async },
	{ "cudaMemset", fill },
	{ "cudaMemsetAsync", fill },
	{ "cudaMemPoolCreate", get_null },
	{ "cudaMemPoolSetAttribute", succeed },
	{ "cudaMemPoolDestroy", succeed },

	{ "cudaStreamCreateWithFlags", create_stream },
	{ "cudaStreamDestroy", succeed },
	{ "cudaStreamSynchronize", cuStreamSynchronize },
	{ "cudaStreamQuery", cuStreamQuery },
	{ "cudaStreamWaitEvent", cuStreamWaitEvent },
	{ "cudaStreamGetId", get_stream_id },
	{ "cudaLaunchHostFunc", cuLaunchHostFunc },
	{ "cudaEventCreate", cuEventCreate },
	{ "cudaEventCreateWithFlags", cuEventCreate },
	{ "cudaEventDestroy", cuEventDestroy },
	{ "cudaEventRecord", cuEventRecord },
	{ "cudaEventQuery", cuEventQuery },
	{ "cudaEventSynchronize", cuEventSynchronize },

	{ "cudaStreamIsCapturing", get_capture_status },
	{ "cudaStreamGetCaptureInfo", get_capture_info },
	{ "cudaStreamGetCaptureInfo_v2", get_capture_info },
	{ "cudaStreamGetCaptureInfo_v3", get_capture_info },
	{ "cudaStreamUpdateCaptureDependencies", succeed },
	{ "cudaStreamUpdateCaptureDependencies_v2", succeed },
	{ "cudaThreadExchangeStreamCaptureMode", succeed },
	{ "cudaGraphAddHostNode", add_host_node },
	{ "cudaGraphAddEventWaitNode", succeed },
	{ "cudaGraphAddEventRecordNode", succeed },
	{ "cudaGraphAddDependencies", succeed },
	{ "cudaGraphAddDependencies_v2", succeed },
	{ "cudaGraphRetainUserObject", succeed },
	{ "cudaUserObjectCreate", create_user_object },
};

void runtime_install(const struct library *library)
{
	for (size_t i = 0; i < ARRAY_LEN(runtime); i++)
		library_redirect(library, runtime[i].name, runtime[i].function);
	library_redirect(library, "cudaGetDriverEntryPoint",
			 library->layout.device.since_cuda_12.bits ? (void *)get_entry_point_12
								   : (void *)get_entry_point_11);
}
