/* A stand-in libnvidia-ml.so.1. NCCL finds these by dlsym(). */
#include "common/control.h"
#include "common/node.h"
#include "common/options.h"

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum { FABRIC_COMPLETED = 3 };

/* nvmlGpuFabricInfo_v2_t */
struct fabric_info {
	unsigned version;
	unsigned char cluster_uuid[16];
	int status;
	unsigned clique;
	unsigned char state;
	unsigned health;
};

static int gpus[MAX_GPUS];

int nvmlInit_v2(void)
{
	return SUCCESS;
}

int nvmlShutdown(void)
{
	return SUCCESS;
}

const char *nvmlErrorString(void)
{
	return "not supported by the rig";
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = options.gpus;
	return SUCCESS;
}

int nvmlDeviceGetHandleByIndex(unsigned index, void **device)
{
	*device = &gpus[index];
	return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId(const char *id, void **device)
{
	int gpu = gpu_at(id);

	if (gpu < 0)
		return NOT_FOUND;
	*device = &gpus[gpu];
	return SUCCESS;
}

int nvmlDeviceGetIndex(const int *device, unsigned *index)
{
	*index = device - gpus;
	return SUCCESS;
}

int nvmlDeviceGetP2PStatus(UNUSED void *a, UNUSED void *b, UNUSED int what, int *status)
{
	*status = 0;
	return SUCCESS;
}

/* NCCL joins by NVLink the GPUs that have the same cluster and clique, whatever their hosts. */
int nvmlDeviceGetGpuFabricInfoV(UNUSED void *device, struct fabric_info *info)
{
	if (!options.nvlink_domain)
		return NOT_SUPPORTED;
	*info = (struct fabric_info){
		.version = info->version,
		.cluster_uuid = { 1 + node_index / options.nvlink_domain },
		.clique = 1,
		.state = FABRIC_COMPLETED,
	};
	return SUCCESS;
}

int nvmlDeviceGetNvLinkCapability(void)
{
	return NOT_SUPPORTED;
}

int nvmlDeviceGetFieldValues(void)
{
	return NOT_SUPPORTED;
}

int nvmlDeviceGetCudaComputeCapability(UNUSED void *device, int *major, int *minor)
{
	*major = 8;
	*minor = 0;
	return SUCCESS;
}
