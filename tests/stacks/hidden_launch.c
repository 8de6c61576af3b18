/*
 * Preloaded into a job, it looks like an application's library with a stripped copy of cudart: it
 * calls NCCL, and asks the driver for cuGraphLaunch by name.
 */
#include <dlfcn.h>
#include <stddef.h>

int ncclGetUniqueId(void *id) __attribute__((weak));

void *find_graph_launch(void *id)
{
	return ncclGetUniqueId(id) ? NULL
				   : dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGraphLaunch");
}
