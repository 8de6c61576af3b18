#include "common/node.h"
#include "common/control.h"
#include "common/options.h"
#include <stdio.h>
#include <string.h>

enum { FIRST_BUS = 0x80, BUSES_OF_GPU = 0x10 };

int node_index, node_gpu;

void node_join(int rank)
{
	node_index = rank / options.gpus;
	node_gpu = rank % options.gpus;
}

int node_count(void)
{
	return howmany(options.ranks, options.gpus);
}

struct pci_address pci_address(int gpu, enum pci_slot slot)
{
	uint8_t bus = FIRST_BUS + gpu * BUSES_OF_GPU + slot;
	struct pci_address address;

	snprintf(address.text, sizeof(address.text), "0000:%02x:00.0", bus);
	return address;
}

int gpu_at(const char *address)
{
	unsigned bus;

	if (sscanf(address, "%*x:%x", &bus) != 1 || bus < FIRST_BUS)
		return -1;
	int gpu = (bus - FIRST_BUS) / BUSES_OF_GPU;
	return gpu < options.gpus ? gpu : -1;
}

struct gpu_uuid gpu_uuid(int node, int gpu)
{
	uint64_t first = scramble((control->launcher_pid * MAX_RANKS + node) * MAX_GPUS + gpu);
	struct gpu_uuid uuid;

	memcpy(uuid.bytes, (uint64_t[]){ first, scramble(first) }, sizeof(uuid.bytes));
	return uuid;
}

int adapter_near(int gpu)
{
	return gpu * options.nics / options.gpus;
}

int gpu_beside(int adapter)
{
	return howmany(adapter * options.gpus, options.nics);
}

char *adapter_path(int adapter)
{
	return xasprintf("/sys/devices/pci0000:00/%s",
			 pci_address(gpu_beside(adapter), PCI_ADAPTER).text);
}
