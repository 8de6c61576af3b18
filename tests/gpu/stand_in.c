/*
 * Takes the place of spin.cu in libstall.so, and puts whatever rank loads that on the rig's
 * stand-in GPU. Both jobs then run unchanged.
 */
#include "base/base.h"
#include "common/fail.h"
#include "cuda/gpu.h"
#include "stall.h"
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sched.h>

void rank_join(int rank, int argc, char **argv); /* tests/torch/rank.c */

__attribute__((constructor)) static void join_rig(void)
{
	static char *arguments[] = { "rig",	    "--state=.", "--nics=0", "--cumem", "--sparse",
				     "--algo=Ring", NULL,	 NULL,	     NULL };
	const char *rank = getenv("RANK");
	struct link_map *nccl;

	if (!rank)
		return;
	unsetenv("LD_PRELOAD"); /* what a rank starts is no rank */

	void *handle = dlopen("libnccl.so.2", RTLD_NOW);
	if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &nccl))
		die("%s", dlerror());
	arguments[6] = xasprintf("--gpus=%s", getenv("LOCAL_WORLD_SIZE"));
	arguments[7] = xasprintf("--proto=%s", getenv("NCCL_PROTO"));
	arguments[8] = nccl->l_name;
	rank_join(strtol(rank, NULL, 10), ARRAY_LEN(arguments), arguments);
}

static bool is_released(void *held)
{
	return !**(const volatile int **)held;
}

cudaError_t spin_launch(const volatile int *held, cudaStream_t stream)
{
	static const struct job_kernel spin = { is_released, sizeof(held) };

	return (cudaError_t)cuLaunchKernel((CUfunction)&spin, 1, 1, 1, 1, 1, 1, 0, stream,
					   (void *[]){ &held }, NULL);
}

/* The rig's waits sleep. With STAND_IN_SPINS they spin, through the vDSO, as NVIDIA's do. */
void mark_wait(struct mark mark)
{
	if (!getenv("STAND_IN_SPINS"))
		((typeof(mark_wait) *)dlsym(RTLD_NEXT, "mark_wait"))(mark);
	while (!mark_reached(mark)) {
		for (uint64_t end_ns = now_ns() + 20 * NS_PER_US; now_ns() < end_ns;)
			continue;
		sched_yield();
	}
}

/* What PyTorch asks about graphs. The rig has one graph, which takes the tasks of every stream. */

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
	*status = stream && graph_capturing() ? cudaStreamCaptureStatusActive
					      : cudaStreamCaptureStatusNone;
	return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
				     unsigned long long *id, cudaGraph_t *graph,
				     UNUSED const cudaGraphNode_t **dependencies,
				     UNUSED const cudaGraphEdgeData **edges, size_t *count)
{
	if (id)
		*id = 1;
	if (graph)
		*graph = (cudaGraph_t)stream;
	if (count)
		*count = 0;
	return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(UNUSED cudaGraph_t graph, UNUSED cudaGraphNode_t *nodes,
			      size_t *count)
{
	*count = 1;
	return cudaSuccess;
}

/* The new backend's only user objects are destructors for the graph being captured. */
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *argument, cudaHostFn_t destroy,
				 UNUSED unsigned references, UNUSED unsigned flags)
{
	*object = argument;
	graph_on_destroy(destroy, argument);
	return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(UNUSED cudaGraph_t graph, UNUSED cudaUserObject_t object,
				      UNUSED unsigned count, UNUSED unsigned flags)
{
	return cudaSuccess;
}
