#include "model/settings.h"
#include "model/process_state.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
	TUNING = AFFECTS_ALGORITHM | AFFECTS_PROTOCOL,
	CHANNELS = AFFECTS_STEPS | AFFECTS_CONNECTIONS,
	ANYTHING = TUNING | CHANNELS,
};

/*
 * Left out are the variables that rightly differ by host or rank: names of interfaces and adapters,
 * GID indexes, CPU sets, paths and logging.
 */
const struct setting_type setting_types[] = {
	{ "network", AFFECTS_CONNECTIONS, NULL },
	{ "nccl", ANYTHING, NULL },
	{ "torch", 0, NULL },
	{ "net-plugin", AFFECTS_NETWORK, NULL },
	{ "tuner-plugin", ANYTHING, NULL },
	{ "cuda-runtime", 0, NULL },
	{ "cuda-driver", 0, NULL },
	{ "kernel-driver", 0, NULL },
	{ "libibverbs", AFFECTS_NETWORK, NULL },
	{ "libfabric", 0, NULL },
	{ "cpu", 0, NULL },
	{ "mtu", 0, NULL },
#define VARIABLE(name, effects) { name, effects, NULL },
#define DEFAULTS(name, effects, fallback) { name, effects, fallback },
	/* clang-format off */
	VARIABLE("NCCL_ALGO", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS)
	VARIABLE("NCCL_PROTO", AFFECTS_PROTOCOL)
	VARIABLE("NCCL_TUNER_PLUGIN", TUNING)
	VARIABLE("NCCL_NET_OVERHEAD", TUNING)
	DEFAULTS("NCCL_NVLS_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS, "2")
	DEFAULTS("NCCL_PAT_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS, "2")
	DEFAULTS("NCCL_COLLNET_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS, "0")
	DEFAULTS("NCCL_BUFFSIZE", AFFECTS_STEPS, "4194304")
	VARIABLE("NCCL_LL_BUFFSIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_LL128_BUFFSIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_CHUNK_SIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_NTHREADS", AFFECTS_STEPS)
	VARIABLE("NCCL_LL128_NTHREADS", AFFECTS_STEPS)
	VARIABLE("NCCL_THREAD_THRESHOLDS", AFFECTS_STEPS)
	VARIABLE("NCCL_NVLS_CHUNKSIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_NVLSTREE_MAX_CHUNKSIZE", AFFECTS_STEPS)
	DEFAULTS("NCCL_P2P_NET_CHUNKSIZE", AFFECTS_STEPS, "131072")
	VARIABLE("NCCL_P2P_NVL_CHUNKSIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_P2P_PCI_CHUNKSIZE", AFFECTS_STEPS)
	VARIABLE("NCCL_P2P_LL_THRESHOLD", AFFECTS_PROTOCOL)
	VARIABLE("NCCL_ALLOC_P2P_NET_LL_BUFFERS", AFFECTS_PROTOCOL)
	VARIABLE("NCCL_MIN_NCHANNELS", CHANNELS)
	VARIABLE("NCCL_MAX_NCHANNELS", CHANNELS)
	VARIABLE("NCCL_MIN_NRINGS", CHANNELS)
	VARIABLE("NCCL_MAX_NRINGS", CHANNELS)
	VARIABLE("NCCL_MIN_CTAS", CHANNELS)
	VARIABLE("NCCL_MAX_CTAS", CHANNELS)
	VARIABLE("NCCL_MIN_P2P_NCHANNELS", CHANNELS)
	VARIABLE("NCCL_MAX_P2P_NCHANNELS", CHANNELS)
	VARIABLE("NCCL_NCHANNELS_PER_NET_PEER", CHANNELS)
	VARIABLE("NCCL_NVLS_NCHANNELS", CHANNELS)
	DEFAULTS("NCCL_P2P_DISABLE", AFFECTS_CONNECTIONS, "0")
	VARIABLE("NCCL_P2P_LEVEL", AFFECTS_CONNECTIONS)
	DEFAULTS("NCCL_SHM_DISABLE", AFFECTS_CONNECTIONS, "0")
	DEFAULTS("NCCL_PXN_DISABLE", AFFECTS_CONNECTIONS, "0")
	DEFAULTS("NCCL_CROSS_NIC", AFFECTS_CONNECTIONS, "2")
	VARIABLE("NCCL_CUMEM_ENABLE", AFFECTS_CONNECTIONS)
	VARIABLE("NCCL_MNNVL_ENABLE", AFFECTS_CONNECTIONS)
	DEFAULTS("NCCL_RUNTIME_CONNECT", AFFECTS_CONNECTIONS, "1")
	DEFAULTS("NCCL_OOB_NET_ENABLE", AFFECTS_CONNECTIONS, "0")
	VARIABLE("NCCL_SOCKET_FAMILY", AFFECTS_CONNECTIONS)
	VARIABLE("NCCL_SOCKET_NTHREADS", AFFECTS_CONNECTIONS)
	VARIABLE("NCCL_NSOCKS_PERTHREAD", AFFECTS_CONNECTIONS)
	DEFAULTS("NCCL_IB_QPS_PER_CONNECTION", AFFECTS_CONNECTIONS, "1")
	DEFAULTS("NCCL_COMM_SPLIT_SHARE_RESOURCES", AFFECTS_CONNECTIONS, "0")
	VARIABLE("NCCL_NET", AFFECTS_NETWORK)
	VARIABLE("NCCL_NET_PLUGIN", AFFECTS_NETWORK)
	DEFAULTS("NCCL_IB_DISABLE", AFFECTS_NETWORK, "0")
	VARIABLE("NCCL_NET_GDR_LEVEL", 0)
	VARIABLE("NCCL_NET_GDR_READ", 0)
	VARIABLE("NCCL_IB_TIMEOUT", 0)
	DEFAULTS("NCCL_IB_RETRY_CNT", 0, "7")
	VARIABLE("NCCL_IB_SL", 0)
	VARIABLE("NCCL_IB_TC", 0)
	VARIABLE("NCCL_IB_ADAPTIVE_ROUTING", 0)
	VARIABLE("NCCL_IB_PCI_RELAXED_ORDERING", 0)
	VARIABLE("NCCL_IB_SPLIT_DATA_ON_QPS", 0)
	VARIABLE("NCCL_CTA_POLICY", 0)
	VARIABLE("NCCL_COMM_BLOCKING", 0)
	VARIABLE("NCCL_LAUNCH_MODE", 0)
	VARIABLE("NCCL_LAUNCH_ORDER_IMPLICIT", 0)
	VARIABLE("NCCL_GRAPH_MIXING_SUPPORT", 0)
	DEFAULTS("CUDA_LAUNCH_BLOCKING", 0, "0")
	VARIABLE("CUDA_DEVICE_MAX_CONNECTIONS", 0)
	VARIABLE("FI_PROVIDER", 0)
	VARIABLE("TORCH_NCCL_BLOCKING_WAIT", 0)
	VARIABLE("TORCH_NCCL_ASYNC_ERROR_HANDLING", 0)
	VARIABLE("RCCL_OVERRIDE_ALGO", AFFECTS_ALGORITHM)
	VARIABLE("RCCL_OVERRIDE_PROTO", AFFECTS_PROTOCOL)
	DEFAULTS("RCCL_LL128_FORCE_ENABLE", AFFECTS_PROTOCOL, "0")
	VARIABLE("RCCL_MSCCL_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS)
	DEFAULTS("RCCL_MSCCL_FORCE_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS, "0")
	VARIABLE("RCCL_MSCCLPP_ENABLE", AFFECTS_ALGORITHM | AFFECTS_CONNECTIONS)
	VARIABLE("RCCL_MSCCLPP_THRESHOLD", AFFECTS_ALGORITHM)
	VARIABLE("RCCL_PIVOT_ALLTOALL_ENABLE", AFFECTS_ALGORITHM)
	VARIABLE("RCCL_DIRECT_ALLGATHER_THRESHOLD", AFFECTS_ALGORITHM)
	DEFAULTS("RCCL_MODEL_MATCHING_DISABLE", AFFECTS_CONNECTIONS, "0")
	VARIABLE("RCCL_DISABLE_RAIL_TREES", AFFECTS_CONNECTIONS)
	VARIABLE("RCCL_ENABLE_INTRANET", AFFECTS_CONNECTIONS)
	VARIABLE("RCCL_INTRANET_THRESHOLD", AFFECTS_STEPS)
	VARIABLE("RCCL_P2P_NET_DISABLE", AFFECTS_CONNECTIONS)
	VARIABLE("RCCL_P2P_NET_THRESHOLD", AFFECTS_STEPS)
	VARIABLE("RCCL_P2P_BATCH_ENABLE", AFFECTS_STEPS)
	VARIABLE("RCCL_FORCE_ENABLE_GDRDMA", 0)
	VARIABLE("HSA_NO_SCRATCH_RECLAIM", 0)
	VARIABLE("HSA_FORCE_FINE_GRAIN_PCIE", 0)
	VARIABLE("HSA_ENABLE_IPC_MODE_LEGACY", 0)
	DEFAULTS("HIP_LAUNCH_BLOCKING", 0, "0")
	VARIABLE("GPU_MAX_HW_QUEUES", 0)
	VARIABLE("ROCR_VISIBLE_DEVICES", 0)
	VARIABLE("HIP_VISIBLE_DEVICES", 0)
	/* clang-format on */
};

struct settings *settings_new(void)
{
	struct settings *settings = xcalloc(1, sizeof(*settings));

	settings->owners = 1;
	return settings;
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = scramble(hash ^ (unsigned char)*text);
	while (*text++);
	return hash;
}

void settings_put(struct settings *settings, enum setting setting, const char *value)
{
	char *clean = text_clean(value), start[SETTING_VALUE_SIZE - sizeof("...01234567")];

	free(settings->values[setting]);
	settings->values[setting] = clean;
	if (strlen(clean) < SETTING_VALUE_SIZE)
		return;
	text_clean_into(start, sizeof(start), clean);
	settings->values[setting] = xasprintf("%s...%08" PRIx64, start, hash_text(0, clean) >> 32);
	free(clean);
}

void settings_seal(struct settings *settings)
{
	uint64_t id = settings->has_variables;

	for (enum setting i = 0; i < SETTING_COUNT; i++) {
		if (settings->values[i])
			id = hash_text(hash_text(id, setting_types[i].name), settings->values[i]);
	}
	settings->id = id;
	settings->parts = settings->parts_seen = 1;
}

struct settings *settings_share(struct settings *settings)
{
	settings->owners++;
	return settings;
}

void settings_release(void *shared)
{
	struct settings *settings = shared;

	if (!settings || --settings->owners)
		return;
	for (enum setting i = 0; i < SETTING_COUNT; i++)
		free(settings->values[i]);
	free(settings);
}

enum setting setting_named(const char *name)
{
	enum setting setting = 0;

	while (setting < SETTING_COUNT && strcmp(setting_types[setting].name, name) != 0)
		setting++;
	return setting;
}

const char *process_setting(const struct process_state *process, enum setting setting)
{
	const struct settings *settings = process->setup.settings;

	if (setting == SETTING_NCCL)
		return process->version;
	if (setting == SETTING_TORCH)
		return process->torch.version;
	if (!settings || !settings->parts || settings->parts != settings->parts_seen)
		return NULL;
	if (setting >= FIRST_VARIABLE && settings->has_variables)
		return settings->values[setting] ?: "";
	/* NCCL has tried to load these by the time that it has a network, or has had one. */
	if ((setting == SETTING_NET_PLUGIN || setting == SETTING_VERBS) &&
	    (settings->values[SETTING_NETWORK] ||
	     (process->setup.has_had_comms && !process->comms.len)))
		return settings->values[setting] ?: "";
	/* A tuner comes last in an initialisation. */
	if (setting == SETTING_TUNER_PLUGIN && process->comms.len &&
	    process->comms.items[process->comms.len - 1].local_ranks)
		return settings->values[setting] ?: "";
	return settings->values[setting];
}
