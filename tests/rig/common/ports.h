/* The adapters' ports and the fabric between them, for the stand-in verbs and the net plugin. */
#pragma once
#include "common/control.h"
#include <sys/uio.h>

enum { PORT_MTU = 4096 };

struct gid {
	uint8_t bytes[16];
};

/* One direction of a reliable connection. */
struct route {
	struct port *from, *to;
	uint64_t silent_since_ns; /* when the oldest transfer first got no answer, or 0 */
	int timeouts;		  /* since then */
	uint64_t due_ns,
		last_due_ns; /* when the oldest transfer has crossed, or 0; the one before */
};

enum delivery {
	DELIVERY_POSSIBLE, /* the far end answers, so the caller may copy the data */
	DELIVERY_LOST,	   /* acknowledged, but it never arrives */
	DELIVERY_PENDING,  /* no answer yet */
	DELIVERY_FAILED,   /* no answer after the last retry */
};

struct port *port_at(int node, int adapter);
int port_lid(const struct port *port);
/* Only a name: fe80::LID, or for RoCE ::ffff:127.ADAPTER.NODE.1. No packet goes to it. */
struct gid port_gid(const struct port *port);
bool port_is_down(const struct port *port);
/* Takes down the port nearest to this rank's GPU, until healed. */
void port_take_down(void);

/* Tries the route's oldest transfer, which starts at `data`. `peer` is 0 if its end is closed. */
enum delivery route_try(struct route *route, const void *data, pid_t peer);
/*
 * Whether the oldest transfer has had the time to cross, under --link-mbps. That counts from its
 * posting, since an adapter works on whether or not it is polled.
 */
bool route_has_crossed(struct route *route, size_t bytes, uint64_t posted_ns);
/* The part of the full rate that sysfs shows for the port, in percent. */
long port_percent(const struct port *port);
/* Writes to the peer's memory, or reads it. Fails with errno set; ESRCH means no answer. */
bool route_copy(struct route *route, struct iovec local, pid_t peer, void *remote, bool reads);
/* Counts the time for which a transfer has had no answer: it is pending, or has failed. */
enum delivery route_wait(struct route *route);
