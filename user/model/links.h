/*
 * A link is all that one rank sends to another of its communicator through one adapter. It is busy
 * while it has data at one end and a buffer at the other. Each end is sampled on its own host.
 */
#pragma once
#include "model/hardware.h"

enum network {
	/* NCCL's own InfiniBand takes a send only once the receiver has posted a buffer. */
	NETWORK_RDMA,
	/* A send ends once the kernel has the data, so the kernel is asked where it is. */
	NETWORK_TCP,
	/* A plugin may take a send before the receiver has a buffer. */
	NETWORK_PLUGIN,
	NETWORK_COUNT
};

/* What the kernel says of the hardware at one end. Each is 0 if it is not known. */
struct link_hardware {
	uint32_t port_mbps;
	uint8_t adapter_lanes, adapter_max_lanes; /* of PCIe */
	uint8_t gpu_lanes, gpu_max_lanes;
};

/* One end of a link over some stretch of time. Its totals are as in enum total. */
struct link_end {
	uint64_t parent; /* the id of its library's row */
	uint64_t comm;
	pid_t pid;	/* whose proxy has it, which with PXN is not the rank's own process */
	int rank, peer; /* the peer is NOT_KNOWN in the sum of a rank's further sends */
	bool send, p2p;
	enum network network;
	char adapter[24]; /* "mlx5_3" or "eth0", cut short; for a plugin, "device 3" */
	struct link_hardware hardware;
	bool has_exact_bytes;
	uint64_t samples, sampled_ns, busy_ns, busy_alone_ns, fifo_steps;
	uint64_t bytes; /* 0 if they are not known */
	uint64_t backlogged_ns, backlog_bytes, unready_ns;
	uint64_t retransmits, port_errors, port_congestion;
};

typedef VEC(struct link_end) link_end_list;
