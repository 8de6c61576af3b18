#include "environment.h"
#include "common/node.h"
#include "common/options.h"
#include <string.h>

static void set_number(const char *name, const char *prefix, long value)
{
	char *text = xasprintf("%s%ld", prefix, value);
	setenv(name, text, true);
	free(text);
}

static void set_or_unset(const char *name, const char *value)
{
	if (value)
		setenv(name, value, true);
	else
		unsetenv(name);
}

static void choose_network(void)
{
	bool verbs = options.nics || options.real_verbs;

	setenv("NCCL_NET", options.net_plugin ? NET_PLUGIN_NAME : verbs ? "IB" : "Socket", true);
	set_or_unset("NCCL_NET_PLUGIN", options.net_plugin ? NULL : "none");
	set_number("NCCL_IB_DISABLE", "", !verbs);
	if (verbs) /* 2.28.9 crashes in choosing for itself, if libmlx5 knows no adapter */
		setenv("NCCL_GIN_TYPE", "2", false);
}

void environment_confine(void)
{
	static char *const fixed[] = {
		"NCCL_SOCKET_IFNAME=lo", "NCCL_SOCKET_FAMILY=AF_INET", "NCCL_SOCKET_INLINE=0",
		"NCCL_NVLS_ENABLE=0",	 "NCCL_PAT_ENABLE=0",	       "NCCL_GRAPH_REGISTER=0",
		"NCCL_COLLNET_ENABLE=0", "NCCL_MAX_P2P_NCHANNELS=2",
	};
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		putenv(fixed[i]);
	set_number("NCCL_RAS_ADDR", "127.0.0.1:", options.ras_port);
	unsetenv("NCCL_COMM_ID");
	choose_network();
	set_number("NCCL_CUMEM_ENABLE", "", options.cumem);
	set_number("NCCL_CUMEM_HOST_ENABLE", "", options.cumem);
	set_or_unset("NCCL_ALGO", options.algo);
	set_or_unset("NCCL_PROTO", options.proto);
	if (options.proto && !strstr(options.proto, "LL128"))
		set_number("NCCL_LL128_BUFFSIZE", "", 65536); /* slow to clear */
}

void environment_configure(void)
{
	setenv("NCCL_DEBUG", "WARN", false);
	set_number("NCCL_HOSTID", "node-", node_index);
	set_number("NCCL_RAS_ENABLE", "", options.ras);
	if (options.progress_counters)
		set_number("NCCL_PROGRESS_COUNTERS", "", 1);
	if (options.split_share)
		set_number("NCCL_COMM_SPLIT_SHARE_RESOURCES", "", 1);
	if (options.channels) {
		set_number("NCCL_MIN_NCHANNELS", "", options.channels);
		set_number("NCCL_MAX_NCHANNELS", "", options.channels);
	}
}
