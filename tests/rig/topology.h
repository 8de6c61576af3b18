/* What NCCL learns of a node's hardware. */
#pragma once
#include "cuda/library.h"

enum { PCI_WIDTH = 16 };

/* By enum pci_slot: a PLX switch, an A100 and a ConnectX-6. */
extern const struct pci_identity {
	const char *class, *vendor, *device;
} pci_identities[];

/* Writes the node's description for a loaded library, and names it in NCCL_TOPO_FILE. */
void topology_describe(const struct library *library);
