/* The test's only device code. Other processes get their time slices while it spins. */
#include "stall.h"

static __global__ void spin(const volatile int *held)
{
	while (*held)
		continue;
}

cudaError_t spin_launch(const volatile int *held, cudaStream_t stream)
{
	void *arguments[] = { &held };

	return cudaLaunchKernel((const void *)spin, dim3(1), dim3(1), arguments, 0, stream);
}
