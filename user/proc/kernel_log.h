/* The Xids, which are the errors of NVIDIA's driver, in the kernel's log. */
#pragma once
#include "model/hardware.h"

struct logged_xid {
	char slot[sizeof("ffffffff:ff:ff.")]; /* the GPU's PCI address, less its function */
	struct xid xid;
};

/* The latest of each GPU and code, the oldest first. */
typedef VEC(struct logged_xid) logged_xid_list;

/* Takes one line of /dev/kmsg, and adds it if it is a recent Xid. `now` is as of now_ns(). */
void kernel_log_add(logged_xid_list *xids, const char *line, uint64_t now);
/* Reads the whole log, without consuming it. 0 or -errno. */
int kernel_log_read(logged_xid_list *xids);
/* Gives the GPU the latest of those that are its own. */
void gpu_take_xids(struct gpu_state *gpu, const logged_xid_list *xids);
