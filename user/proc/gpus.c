#include "proc/gpus.h"
#include "base/file.h"
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool gpu_set_address(struct gpu_state *gpu, uint64_t bus_id)
{
	/* NCCL reads the digits of "0000:3b:00.0" as one hexadecimal number. */
	if (!bus_id || bus_id >> 20 > UINT32_MAX)
		return false;
	snprintf(gpu->pci, sizeof(gpu->pci), "%04" PRIx32 ":%02x:%02x.%x", (uint32_t)(bus_id >> 20),
		 (unsigned)(bus_id >> 12 & 0xff), (unsigned)(bus_id >> 4 & 0xff),
		 (unsigned)(bus_id & 0xf));
	return true;
}

bool gpu_parse_uuid(struct gpu_state *gpu, const char *information)
{
	const char *uuid = file_value(information, "GPU UUID:"), *prefix = "GPU-";
	const size_t length = sizeof(gpu->uuid) - 1;

	/* The driver prints question marks for the digits when it cannot reach the GPU. */
	if (!uuid || strncmp(uuid, prefix, strlen(prefix)) != 0 ||
	    strlen(prefix) + strspn(uuid + strlen(prefix), "0123456789abcdef-") != length)
		return false;
	memcpy(gpu->uuid, uuid, length);
	return true;
}

int gpu_read_uuid(struct gpu_state *gpu)
{
	char text[1024];
	ssize_t length =
		file_read(text, sizeof(text), "/proc/driver/nvidia/gpus/%s/information", gpu->pci);

	if (length < 0)
		return length;
	return gpu_parse_uuid(gpu, text) ? 0 : -ENODATA;
}

/* Or -errno. */
static int read_lanes(const struct gpu_state *gpu, const char *name)
{
	char text[16];
	ssize_t length =
		file_read(text, sizeof(text), "/sys/bus/pci/devices/%s/%s", gpu->pci, name);

	if (length < 0)
		return length;

	unsigned long lanes = strtoul(text, NULL, 10);
	return isdigit((unsigned char)*text) && lanes <= UINT8_MAX ? (int)lanes : -ENODATA;
}

int gpu_read_width(struct gpu_state *gpu)
{
	int width = read_lanes(gpu, "current_link_width"), most = read_lanes(gpu, "max_link_width");

	if (width < 0 || most < 0)
		return MIN(width, most);
	/* A virtual machine, or a GPU that is not on PCIe, may show no link at all. */
	if (!most || (most > MAX_PCIE_LANES && width != WIDTH_NO_ANSWER))
		return -ENODATA;
	gpu->width = width;
	gpu->max_width = most;
	return 0;
}
