#include "topology.h"
#include "common/node.h"
#include "common/options.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const struct pci_identity pci_identities[] = {
	[PCI_SWITCH] = { "0x060400", "0x10b5", "0x8796" },
	[PCI_GPU] = { "0x030200", "0x10de", "0x20b0" },
	[PCI_ADAPTER] = { "0x020700", "0x15b3", "0x101b" },
};

static void open_pci(int fd, int gpu, enum pci_slot slot)
{
	const struct pci_identity *identity = &pci_identities[slot];

	dprintf(fd,
		"<pci busid=\"%s\" class=\"%s\" vendor=\"%s\" device=\"%s\" "
		"subsystem_vendor=\"%s\" subsystem_device=\"0x0000\" link_speed=\"16 GT/s\" "
		"link_width=\"%d\">",
		pci_address(gpu, slot).text, identity->class, identity->vendor, identity->device,
		identity->vendor, PCI_WIDTH);
}

static void describe_switch(int fd, int gpu)
{
	open_pci(fd, gpu, PCI_SWITCH);
	open_pci(fd, gpu, PCI_GPU);
	/*
	 * Every NVLink ends at an NVSwitch. For sm 80, NCCL 2.26 to 2.28 finds no tree on this
	 * topology: it fails, or quietly puts all channels on the first adapter.
	 */
	if (options.gpus > 1 || options.nvlink_domain)
		dprintf(fd,
			"<gpu dev=\"%d\" sm=\"90\"><nvlink target=\"0000:70:00.0\" count=\"18\" "
			"tclass=\"0x068000\"/></gpu>",
			gpu);
	dprintf(fd, "</pci>");
	if (options.nics && gpu_beside(adapter_near(gpu)) == gpu) {
		open_pci(fd, gpu, PCI_ADAPTER);
		dprintf(fd, "<nic><net name=\"" ADAPTER_NAME "\"/></nic></pci>", adapter_near(gpu));
	}
	dprintf(fd, "</pci>");
}

/* The description is complete, since 2.30 asks NVML for whatever it leaves out. */
void topology_describe(const struct library *library)
{
	int fd = memfd_create("topology", 0);

	dprintf(fd, "<system version=\"1\"><cpu numaid=\"0\"");
	if (options.gpu_cpus)
		dprintf(fd, " affinity=\"%08lx\"", options.gpu_cpus);
	/* Before 2.27, NCCL takes the hosts of a domain for one unless each is named. */
	if (options.nvlink_domain)
		dprintf(fd, " host_hash=\"0x%" PRIx64 "\"", library_host_hash(library));
	dprintf(fd, ">");
	for (int gpu = 0; gpu < options.gpus; gpu++)
		describe_switch(fd, gpu);
	dprintf(fd, "</cpu></system>\n");

	char *path = xasprintf("/proc/self/fd/%d", fd);
	setenv("NCCL_TOPO_FILE", path, true);
	free(path);
}

/* NCCL's two looks at sysfs for its adapters come here, because the executable defines these. */

int access(const char *path, int mode)
{
	if (options.nics && !strcmp(path, "/sys/module/nvidia_peermem/version"))
		return options.gdr ? 0 : -1;
	return faccessat(AT_FDCWD, path, mode, 0);
}

char *realpath(const char *path, char *resolved)
{
	int adapter;

	if (options.nics && !resolved &&
	    sscanf(path, "/sys/class/infiniband/" ADAPTER_NAME, &adapter) == 1)
		return adapter_path(adapter);
	return ((typeof(realpath) *)dlsym(RTLD_NEXT, "realpath"))(path, resolved);
}
