/* The stand-in libcuda's devices, streams, events, launches and graphs, under CUDA's own names. */
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "cuda/gpu.h"
#include <cuda.h>
#include <string.h>

struct CUevent_st {
	struct mark mark;
};

/* A copy, or a fill if `from` is NULL. */
struct copy {
	void *to;
	const void *from;
	size_t size;
	int byte;
};

/* Devices: sm_80 GPUs with only the features that the options ask for */

CUresult cuDriverGetVersion(int *version)
{
	*version = 13000;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(UNUSED CUresult error, const char **text)
{
	*text = "not supported by the rig";
	return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **text)
{
	return cuGetErrorString(error, text);
}

CUresult cuDeviceGetCount(int *count)
{
	*count = options.gpus;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address)
{
	*device = gpu_at(address);
	return *device < 0 ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int size, CUdevice device)
{
	snprintf(text, size, "%s", pci_address(device, PCI_GPU).text);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	struct gpu_uuid own = gpu_uuid(node_index, device);

	memcpy(uuid->bytes, own.bytes, sizeof(uuid->bytes));
	return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
		return 8;
	case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
		return 108;
	case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
		return 163 << 10;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
		return options.nics && options.gdr;
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
		return options.cumem;
	case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
		return options.nvlink_domain > 0;
	default:
		return 0;
	}
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, UNUSED CUdevice device)
{
	*value = attribute_value(attribute);
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	*context = NULL;
	return CUDA_SUCCESS;
}

/* Streams and events. A wait sleeps, where CUDA's spins by default. */

CUresult cuStreamCreate(CUstream *stream, UNUSED unsigned flags)
{
	*stream = stream_create(true);
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	return mark_reached(stream_mark(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	mark_wait(stream_mark(stream));
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, UNUSED unsigned flags)
{
	stream_wait(stream, event->mark);
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, UNUSED unsigned flags)
{
	*event = xcalloc(1, sizeof(**event));
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	free(event);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	event->mark = stream_mark(stream);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	return mark_reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
	mark_wait(event->mark);
	return CUDA_SUCCESS;
}

/* Launches. NCCL's kernels come with their arguments in one block, and the job's with a list. */

static CUresult launch(CUstream stream, CUfunction function, void **parameters, void **extra)
{
	while (!parameters && options.launches_block)
		pause();
	if (parameters)
		stream_run(stream, (const struct job_kernel *)function, parameters[0]);
	else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
		 extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE)
		stream_launch(stream, function, extra[1], *(size_t *)extra[3]);
	else
		die("unexpected form of kernel arguments");
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
			  void **extra)
{
	return launch(config->hStream, function, parameters, extra);
}

CUresult cuLaunchKernel(CUfunction function, UNUSED unsigned grid_x, UNUSED unsigned grid_y,
			UNUSED unsigned grid_z, UNUSED unsigned block_x, UNUSED unsigned block_y,
			UNUSED unsigned block_z, UNUSED unsigned shared_bytes, CUstream stream,
			void **parameters, void **extra)
{
	return launch(stream, function, parameters, extra);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument)
{
	stream_call(stream, function, argument);
	return CUDA_SUCCESS;
}

static bool run_copy(void *argument)
{
	const struct copy *copy = argument;

	if (copy->from)
		memmove(copy->to, copy->from, copy->size);
	else
		memset(copy->to, copy->byte, copy->size);
	return true;
}

static const struct job_kernel copying = { run_copy, sizeof(struct copy) };

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	stream_run(stream, &copying, &(struct copy){ (void *)to, (void *)from, size, 0 });
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
	stream_run(stream, &copying, &(struct copy){ (void *)to, NULL, size, byte });
	return CUDA_SUCCESS;
}

/* Graphs. A process has only one, so any pointer will do for its handles. */

CUresult cuStreamBeginCapture(UNUSED CUstream stream, UNUSED CUstreamCaptureMode mode)
{
	graph_capture(true);
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	graph_capture(false);
	*graph = (CUgraph)stream;
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph,
				     UNUSED unsigned long long flags)
{
	*instance = (CUgraphExec)graph;
	return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(UNUSED CUgraph graph)
{
	return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(UNUSED CUgraphExec instance, CUstream stream)
{
	graph_replay(stream);
	return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(UNUSED CUgraphExec instance)
{
	graph_destroy();
	return CUDA_SUCCESS;
}
