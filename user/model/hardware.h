/* What the host says of the ports and GPUs that a process uses. docs/hardware.md has the sources.
 */
#pragma once
#include "model/rank.h"

enum {
	MAX_PORTS = 32,		/* of a process, since a set of them is a 32-bit mask */
	ADAPTER_NAME_SIZE = 64, /* the kernel's limit */
	MAX_GPUS = 64,		/* of a process */
	MAX_PORT_NUMBER = 255,
	MAX_ERRNO = 4095,
	MAX_XIDS = 3,
	XID_TEXT_SIZE = 96,
	WARNING_SIZE = 400,
};

/* These three have the kernel's numbers. */
enum logical_state {
	LOGICAL_UNKNOWN,
	LOGICAL_DOWN,
	LOGICAL_INIT,
	LOGICAL_ARMED,
	LOGICAL_ACTIVE,
	LOGICAL_ACTIVE_DEFER,
	LOGICAL_STATE_COUNT
};
enum { PHYSICAL_STATE_COUNT = 8 };
enum { QUEUE_PAIR_STATE_COUNT = 7 };

/* InfiniBand's own counters come first, and then those of particular drivers. */
enum { STANDARD_COUNTERS = 8, PORT_COUNTER_COUNT = 16 };

extern const char *const logical_state_names[LOGICAL_STATE_COUNT];
extern const char *const physical_state_names[PHYSICAL_STATE_COUNT];
extern const char *const queue_pair_state_names[QUEUE_PAIR_STATE_COUNT];
/* The error counters that are read, as files of sysfs. */
extern const char *const port_counter_names[PORT_COUNTER_COUNT];

/* A port of an RDMA adapter. Each `_error` is the errno for which that part was not read, or 0. */
struct port_state {
	char adapter[ADAPTER_NAME_SIZE]; /* "mlx5_3"; "" if its record was lost */
	int number;			 /* from 1; 0 if it is not known */
	enum logical_state logical;
	unsigned physical; /* 0 if it is not known */
	int state_error, counters_error, queue_pairs_error;
	bool has_counters, has_queue_pairs;
	uint32_t counters[PORT_COUNTER_COUNT];	      /* of all jobs, since the driver was loaded */
	uint32_t queue_pairs[QUEUE_PAIR_STATE_COUNT]; /* of the process's proxies, by state */
};

typedef VEC(struct port_state) port_list;

/* An error that NVIDIA's driver has logged for a GPU. */
struct xid {
	int code;
	uint64_t age_ns; /* when the snapshot was taken */
	char text[XID_TEXT_SIZE];
};

/* What a PCIe device that has dropped off the bus gives as its width: all bits set. */
enum { WIDTH_NO_ANSWER = 63, MAX_PCIE_LANES = 32 };

struct gpu_state {
	int gpu; /* as in struct comm_state */
	char pci[sizeof("ffffffff:ff:ff.f")];
	char uuid[sizeof("GPU-01234567-0123-0123-0123-0123456789ab")]; /* or "" */
	int width, max_width; /* lanes of its PCIe link; max_width is 0 if they are not known */
	int uuid_error, width_error, xids_error; /* as in struct port_state */
	VEC(struct xid) xids;			 /* the latest of each code, the oldest first */
};

/* NCCL's last warning as it is kept, from the text in its memory, which this changes. */
void warning_clean(char warning[WARNING_SIZE], char *raw);

/* Whether the text could be an adapter's name, and so is safe as a part of a path. */
bool is_adapter_name(const char *text);
/* Finds or adds the port, and gives the bit of its place; 0 if the list is full. */
uint32_t port_list_add(port_list *ports, const char *adapter, int number);
/* "mlx5_3:1", or "mlx5_3" if the port's number is not known. */
struct phrase port_phrase(const struct port_state *port);

/* Whether sysfs says that it carries no data. */
static inline bool port_is_down(const struct port_state *port)
{
	return port->logical != LOGICAL_UNKNOWN && port->logical < LOGICAL_ACTIVE;
}
