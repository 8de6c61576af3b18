#include "stall.h"
#include <signal.h>

static volatile int *held;

/* A signal, because the rank's only thread is by then waiting for its GPU. */
static void release(int signal)
{
	(void)signal;
	*held = 0;
}

cudaError_t stall_stream(int device, cudaStream_t stream)
{
	cudaError_t error = cudaSetDevice(device);

	/* With unified addressing, the GPU sees pinned memory at the same address. */
	if (!error && !held)
		error = cudaHostAlloc((void **)&held, sizeof(*held), cudaHostAllocMapped);
	if (error)
		return error;
	*held = 1;
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = release, .sa_flags = SA_RESTART },
		  NULL);
	return spin_launch(held, stream);
}
