/* Linked with the rig's libcudart, this runs job.c on the rig's stand-in GPU. */
#include "common/control.h"
#include "common/fail.h"
#include "common/options.h"
#include "cuda/gpu.h"
#include "cuda/runtime.h"
#include "environment.h"
#include "topology.h"
#include <dlfcn.h>

__attribute__((constructor)) static void start(void)
{
	Dl_info nccl;
	if (!dladdr(dlsym(RTLD_DEFAULT, "ncclAllReduce"), &nccl))
		die("NCCL is not loaded");

	struct library *library = library_read(&(struct library_files){ .path = nccl.dli_fname });
	control_open(NULL);
	self = &control->ranks[0];
	/* run.py makes each rank a node with one GPU, and checks counts that hold for a ring. */
	options.gpus = 1;
	options.nics = 0;
	options.algo = "Ring";
	options.proto = "Simple";
	environment_confine();
	library_load(library);
	runtime_install(library);
	topology_describe(library);
	gpu_start();
}
