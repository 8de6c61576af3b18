/* Linked in place of cudart, this runs job.c on the rig's stand-in GPU. */
#include "tests/rig/control.h"
#include "tests/rig/fail.h"
#include "tests/rig/gpu.h"
#include "tests/rig/rank.h"
#include "tests/rig/runtime.h"
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <string.h>

__attribute__((constructor)) static void start(void)
{
	Dl_info nccl;
	if (!dladdr(dlsym(RTLD_DEFAULT, "ncclAllReduce"), &nccl))
		die("NCCL is not loaded");

	struct library *library = library_read(&(struct library_files){ .path = nccl.dli_fname });
	control_open(NULL);
	self = &control->ranks[0];
	rank_confine_nccl();
	library_load(library);
	runtime_install(library);
	gpu_start();
}

cudaError_t cudaSetDevice(UNUSED int device)
{
	return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
	*memory = xcalloc(1, size);
	return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, UNUSED unsigned flags)
{
	*stream = stream_create(true);
	return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	mark_wait(stream_mark(stream));
	return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size,
			    UNUSED enum cudaMemcpyKind kind, cudaStream_t stream)
{
	mark_wait(stream_mark(stream));
	memcpy(to, from, size);
	return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t size, cudaStream_t stream)
{
	mark_wait(stream_mark(stream));
	memset(memory, byte, size);
	return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(UNUSED cudaStream_t stream,
				   UNUSED enum cudaStreamCaptureMode mode)
{
	graph_capture(true);
	return cudaSuccess;
}

/* There is only one graph, so any pointer will do for its handles. */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
	graph_capture(false);
	*graph = (cudaGraph_t)stream;
	return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *instance, cudaGraph_t graph,
					  UNUSED unsigned long long flags)
{
	*instance = (cudaGraphExec_t)graph;
	return cudaSuccess;
}

cudaError_t cudaGraphDestroy(UNUSED cudaGraph_t graph)
{
	return cudaSuccess;
}

cudaError_t cudaGraphLaunch(UNUSED cudaGraphExec_t instance, cudaStream_t stream)
{
	graph_replay(stream);
	return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(UNUSED cudaGraphExec_t instance)
{
	graph_destroy();
	return cudaSuccess;
}
