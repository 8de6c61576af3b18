#include "proc/adapter_health.h"
#include "base/file.h"
#include "proc/ports.h"
#include <ctype.h>
#include <string.h>

/* Ticks in which InfiniBand had no credit to send; RoCE's notices of congestion, sent and got. */
static const char *const rdma_congestion[] = { "counters/port_xmit_wait", "hw_counters/np_cnp_sent",
					       "hw_counters/rp_cnp_handled", NULL };
static const char *const interface_errors[] = { "statistics/rx_errors", "statistics/tx_errors",
						NULL };
static const char *const interface_congestion[] = { "statistics/rx_missed_errors",
						    "statistics/tx_dropped", NULL };

/* The number that a file starts with, as in "200 Gb/sec (4X HDR)"; or 0. */
static double read_number(const char *folder, const char *name)
{
	char text[64];

	return file_read(text, sizeof(text), "%s/%s", folder, name) > 0 &&
			       isdigit((unsigned char)*text)
		       ? MIN(strtod(text, NULL), 0x1p60)
		       : 0;
}

static uint64_t read_sum(const char *folder, const char *const *names)
{
	uint64_t sum = 0;

	for (; *names; names++)
		sum += read_number(folder, *names);
	return sum;
}

static uint8_t read_lanes(const char *folder, const char *name)
{
	double lanes = read_number(folder, name);

	return lanes <= MAX_PCIE_LANES ? lanes : 0;
}

struct adapter_health adapter_health_read(const char *name, bool is_rdma)
{
	struct phrase folder = phrase("/sys/class/%s/%s", is_rdma ? "infiniband" : "net", name);
	struct phrase of_port = phrase("%s/ports/1", folder.text);
	struct adapter_health health = { 0 };
	struct port_state port = { .number = 1 };

	if (!is_adapter_name(name))
		return health;
	health.hardware.adapter_lanes = read_lanes(folder.text, "device/current_link_width");
	health.hardware.adapter_max_lanes = read_lanes(folder.text, "device/max_link_width");
	if (!is_rdma) {
		health.hardware.port_mbps = MIN(read_number(folder.text, "speed"), INT32_MAX);
		health.errors = read_sum(folder.text, interface_errors);
		health.congestion = read_sum(folder.text, interface_congestion);
		health.has_counters = true;
		return health;
	}
	health.hardware.port_mbps = MIN(1000 * read_number(of_port.text, "rate"), INT32_MAX);
	memcpy(port.adapter, name, strlen(name));
	health.has_counters = !port_read_counters(&port);
	for (size_t i = 0; i < PORT_COUNTER_COUNT; i++)
		health.errors += port.counters[i];
	health.congestion = read_sum(of_port.text, rdma_congestion);
	return health;
}
