#include "sysfs.h"
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "common/ports.h"
#include "topology.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

enum { KERN_WARNING = 4, KERN_INFO = 6 };

#define COUNTER(name, member, unit)                       \
	{                                                 \
		name, offsetof(struct port, member), unit \
	}

/* The counters that move. Data is counted in words of four bytes, and waits in ticks of 4 ns. */
static const struct counter {
	const char *name;
	size_t offset;
	int unit;
} counters[] = {
	COUNTER("counters/link_downed", times_down, 1),
	COUNTER("counters/port_xmit_data", sent_bytes, 4),
	COUNTER("counters/port_xmit_packets", sent_packets, 1),
	COUNTER("counters/port_rcv_data", received_bytes, 4),
	COUNTER("counters/port_rcv_packets", received_packets, 1),
	COUNTER("counters/port_xmit_wait", waited_to_send_ns, 4),
	COUNTER("hw_counters/local_ack_timeout_err", timeouts, 1),
	COUNTER("hw_counters/req_transport_retries_exceeded", retries_exceeded, 1),
	COUNTER("hw_counters/req_cqe_error", failed_sends, 1),
	COUNTER("hw_counters/req_cqe_flush_error", flushed_sends, 1),
	COUNTER("hw_counters/resp_cqe_error", flushed_receives, 1),
	COUNTER("hw_counters/resp_cqe_flush_error", flushed_receives, 1),
};

/* An mlx5 port's other error counters, which stay at 0. */
static const char *const quiet_counters[] = {
	"counters/VL15_dropped",
	"counters/excessive_buffer_overrun_errors",
	"counters/link_error_recovery",
	"counters/local_link_integrity_errors",
	"counters/port_rcv_constraint_errors",
	"counters/port_rcv_errors",
	"counters/port_rcv_remote_physical_errors",
	"counters/port_rcv_switch_relay_errors",
	"counters/port_xmit_constraint_errors",
	"counters/port_xmit_discards",
	"counters/symbol_error",
	"hw_counters/duplicate_request",
	"hw_counters/implied_nak_seq_err",
	"hw_counters/out_of_buffer",
	"hw_counters/out_of_sequence",
	"hw_counters/packet_seq_err",
	"hw_counters/req_remote_access_errors",
	"hw_counters/req_remote_invalid_request",
	"hw_counters/resp_local_length_error",
	"hw_counters/resp_remote_access_errors",
	"hw_counters/rnr_nak_retry_err",
};

/* What the files of each port say now. */
static struct shown {
	bool down;
	int64_t counts[ARRAY_LEN(counters)];
} shown[MAX_RANKS][MAX_GPUS];

struct path {
	char text[PATH_MAX];
};

PRINTF(2) static struct path path_in(const char *folder, const char *format, ...)
{
	struct path path;
	va_list arguments;
	size_t length = snprintf(path.text, sizeof(path.text), "%s/", folder);

	va_start(arguments, format);
	if (length >= sizeof(path.text) ||
	    (size_t)vsnprintf(path.text + length, sizeof(path.text) - length, format, arguments) >=
		    sizeof(path.text) - length)
		die("%s: the path is too long", folder);
	va_end(arguments);
	return path;
}

static struct path node_folder(int node)
{
	return path_in(options.state, "node%d", node);
}

static struct path adapter_folder(int node, int adapter)
{
	return path_in(node_folder(node).text, "sys/class/infiniband/" ADAPTER_NAME, adapter);
}

static void make_parents(struct path path)
{
	for (char *slash = path.text + strlen(options.state); (slash = strchr(slash + 1, '/'));) {
		*slash = 0;
		if (mkdir(path.text, 0755) && errno != EEXIST)
			die("%s: %m", path.text);
		*slash = '/';
	}
}

static int open_file(struct path path, int flags)
{
	int fd = open(path.text, O_WRONLY | O_CLOEXEC | flags);

	if (fd < 0 && errno == ENOENT) {
		make_parents(path);
		fd = open(path.text, O_WRONLY | O_CLOEXEC | O_CREAT, 0644);
	}
	if (fd < 0)
		die("%s: %m", path.text);
	return fd;
}

/* Writes in place, so a reader never finds the file empty. The text must not get shorter. */
PRINTF(3) static void put(const char *folder, const char *name, const char *format, ...)
{
	int fd = open_file(path_in(folder, "%s", name), 0);
	va_list arguments;

	va_start(arguments, format);
	vdprintf(fd, format, arguments);
	va_end(arguments);
	close(fd);
}

static void replace(const char *folder, const char *name, const char *text)
{
	put(folder, ".new", "%s", text);
	if (rename(path_in(folder, ".new").text, path_in(folder, "%s", name).text))
		die("%s: %m", folder);
}

/* Appends a record as /dev/kmsg gives it. */
PRINTF(3) static void log_record(int node, int level, const char *format, ...)
{
	static int sequence[MAX_RANKS];
	int fd = open_file(path_in(node_folder(node).text, "dev/kmsg"), O_APPEND);
	char text[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(fd, "%d,%d,%" PRIu64 ",-;%s\n", level, sequence[node]++, now_ns() / NS_PER_US,
		text);
	close(fd);
}

static char *uuid_text(int node, int gpu)
{
	static char text[sizeof("GPU-01234567-0123-0123-0123-0123456789ab")];
	struct gpu_uuid uuid = gpu_uuid(node, gpu);
	char *end = stpcpy(text, "GPU");

	for (size_t i = 0; i < sizeof(uuid.bytes); i++)
		end += sprintf(end, "%s%02x", !i || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
			       uuid.bytes[i]);
	return text;
}

static void create_pci(int node, int gpu, enum pci_slot slot)
{
	struct path folder = path_in(node_folder(node).text, "sys/bus/pci/devices/%s",
				     pci_address(gpu, slot).text);
	bool narrow = slot == PCI_GPU && options.narrow_pcie.rank == node * options.gpus + gpu;

	put(folder.text, "class", "%s\n", pci_identities[slot].class);
	put(folder.text, "vendor", "%s\n", pci_identities[slot].vendor);
	put(folder.text, "device", "%s\n", pci_identities[slot].device);
	put(folder.text, "max_link_width", "%d\n", PCI_WIDTH);
	put(folder.text, "current_link_width", "%ld\n",
	    narrow ? options.narrow_pcie.value : PCI_WIDTH);
	put(folder.text, "max_link_speed", "16.0 GT/s PCIe\n");
	put(folder.text, "current_link_speed", "16.0 GT/s PCIe\n");
}

static void create_gpu(int node, int gpu)
{
	struct pci_address address = pci_address(gpu, PCI_GPU);

	create_pci(node, gpu, PCI_GPU);
	put(path_in(node_folder(node).text, "proc/driver/nvidia/gpus/%s", address.text).text,
	    "information",
	    "Model: \t\t CPU stand-in\nIRQ:   \t\t %d\nGPU UUID: \t %s\n"
	    "Video BIOS: \t 92.00.36.00.01\nBus Type: \t PCIe\nDMA Size: \t 47 bits\n"
	    "DMA Mask: \t 0x7fffffffffff\nBus Location: \t %s\nDevice Minor: \t %d\n"
	    "GPU Excluded:\t No\n",
	    100 + gpu, uuid_text(node, gpu), address.text, gpu);
}

static void show_state(const char *folder, bool down)
{
	const char *dark = options.roce ? "3: Disabled\n" : "2: Polling\n";

	replace(folder, "state", down ? "1: DOWN\n" : "4: ACTIVE\n");
	replace(folder, "phys_state", down ? dark : "5: LinkUp\n");
}

static void create_adapter(int node, int adapter)
{
	struct path folder = adapter_folder(node, adapter), port = path_in(folder.text, "ports/1");
	struct pci_address address = pci_address(gpu_beside(adapter), PCI_ADAPTER);
	struct gid gid = port_gid(port_at(node, adapter));
	char gid_text[sizeof(gid.bytes) / 2 * 5 + 1];

	for (size_t i = 0; i < sizeof(gid.bytes); i += 2)
		sprintf(gid_text + i / 2 * 5, "%02x%02x:", gid.bytes[i], gid.bytes[i + 1]);
	put(port.text, "gids/0", "%.39s\n", gid_text);
	put(port.text, "lid", "0x%x\n", options.roce ? 0 : port_lid(port_at(node, adapter)));
	put(port.text, "link_layer", "%s\n", options.roce ? "Ethernet" : "InfiniBand");
	put(port.text, "rate", "%ld Gb/sec (%ldX HDR)\n", 2 * port_percent(port_at(node, adapter)),
	    port_percent(port_at(node, adapter)) / 25);
	show_state(port.text, false);
	for (size_t i = 0; i < ARRAY_LEN(counters); i++)
		put(port.text, counters[i].name, "0\n");
	for (size_t i = 0; i < ARRAY_LEN(quiet_counters); i++)
		put(port.text, quiet_counters[i], "0\n");

	create_pci(node, gpu_beside(adapter), PCI_ADAPTER);
	if (symlink(path_in("../../../bus/pci/devices", "%s", address.text).text,
		    path_in(folder.text, "device").text))
		die("%s: %m", folder.text);
}

void sysfs_create(void)
{
	for (int node = 0; node < node_count(); node++) {
		make_parents(path_in(node_folder(node).text, "sys/class/infiniband/"));
		log_record(node, KERN_WARNING, "NVRM: loading NVIDIA UNIX Open Kernel Module");
		for (int gpu = 0; gpu < options.gpus; gpu++)
			create_gpu(node, gpu);
		for (int adapter = 0; adapter < options.nics; adapter++)
			create_adapter(node, adapter);
	}
}

static void refresh_port(int node, int adapter)
{
	struct path folder = path_in(adapter_folder(node, adapter).text, "ports/1");
	const struct port *port = port_at(node, adapter);
	struct shown *last = &shown[node][adapter];

	if (port_is_down(port) != last->down) {
		struct pci_address address = pci_address(gpu_beside(adapter), PCI_ADAPTER);

		last->down = !last->down;
		show_state(folder.text, last->down);
		log_record(node, KERN_INFO,
			   "mlx5_core %s: Port module event: module 0, Cable %splugged\n"
			   " SUBSYSTEM=pci\n DEVICE=+pci:%s",
			   address.text, last->down ? "un" : "", address.text);
	}
	for (size_t i = 0; i < ARRAY_LEN(counters); i++) {
		const shared_int *source = (const void *)((const char *)port + counters[i].offset);
		int64_t count = *source / counters[i].unit;

		if (count != last->counts[i])
			put(folder.text, counters[i].name, "%" PRId64 "\n",
			    last->counts[i] = count);
	}
}

static const char *xid_text(long xid)
{
	switch (xid) {
	case 48:
		return "An uncorrectable double bit error (DBE) has been detected on GPU in the "
		       "framebuffer at partition 0, subpartition 0.";
	case 79:
		return "GPU has fallen off the bus.";
	default:
		return "Ch 00000008";
	}
}

/* The driver gives a GPU's UUID before its first Xid. Its addresses lack the final ".0". */
static void log_xid(int rank, long xid)
{
	int node = rank / options.gpus, gpu = rank % options.gpus;
	struct pci_address address = pci_address(gpu, PCI_GPU);

	log_record(node, KERN_WARNING, "NVRM: GPU at PCI:%.10s: %s", address.text,
		   uuid_text(node, gpu));
	log_record(node, KERN_WARNING, "NVRM: Xid (PCI:%.10s): %ld, pid=%" PRId64 ", name=rig, %s",
		   address.text, xid, control->ranks[rank].pid, xid_text(xid));
}

void sysfs_refresh(void)
{
	static bool xid_logged;

	for (int node = 0; node < node_count(); node++)
		for (int adapter = 0; adapter < options.nics; adapter++)
			refresh_port(node, adapter);
	if (options.xid.rank >= 0 && control->struck && !xid_logged) {
		log_xid(options.xid.rank, options.xid.value);
		xid_logged = true;
	}
}
