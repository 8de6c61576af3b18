/* An adapter's queue pairs, from RDMA netlink, as `rdma resource show qp` lists them. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

struct queue_pair {
	pid_t tid; /* of the thread that made it, in our PID namespace */
	int port;
	unsigned state; /* below QUEUE_PAIR_STATE_COUNT */
};

typedef VEC(struct queue_pair) queue_pair_list;

/* What the kernel's replies have held. Set `adapter`, and leave the rest zero. */
struct rdma_replies {
	const char *adapter;
	bool has_index;
	uint32_t index; /* the kernel's number for that adapter */
	queue_pair_list pairs;
};

/* Takes one datagram of a dump. Gives 1 if more are to come, 0 after the last, or -errno. */
int rdma_replies_add(struct rdma_replies *replies, const void *datagram, size_t size);

/*
 * Gives those of user processes, and 0 or -errno. The kernel asks the adapter about each, so this
 * can be slow, and can block. Opening the socket would load ib_core, so call it only for an adapter
 * that sysfs shows.
 */
int queue_pairs_read(const char *adapter, queue_pair_list *pairs);
