/* The nodes of a job. All have the same GPUs and adapters, and ranks fill them in order. */
#pragma once
#include <stdint.h>

/* A GPU and the adapter beside it share a PCIe switch. These are their buses' last digits. */
enum pci_slot { PCI_SWITCH, PCI_GPU, PCI_ADAPTER };
#define ADAPTER_NAME "mlx5_%d"
#define NET_PLUGIN_NAME "Fabric"

struct pci_address {
	char text[sizeof("0000:81:00.0")];
};

struct gpu_uuid {
	uint8_t bytes[16];
};

/* This rank's node, and its GPU there. */
extern int node_index, node_gpu;

void node_join(int rank);
int node_count(void);

struct pci_address pci_address(int gpu, enum pci_slot slot);
/* The GPU with this PCI address, or -1. */
int gpu_at(const char *address);
struct gpu_uuid gpu_uuid(int node, int gpu);

/* With fewer adapters than GPUs, neighbouring GPUs share the one beside the first of them. */
int adapter_near(int gpu);
int gpu_beside(int adapter);
/* The adapter's folder in sysfs, which the caller frees. */
char *adapter_path(int adapter);
