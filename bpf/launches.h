/* The keys of the maps in launches.bpf.c. Ids are in the tracer's PID namespace. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif

enum { MAX_POLL_SITES = 4096, MAX_CALLERS = 8192 };

/* A probe on a function that only asks whether work has finished. */
struct poll_site {
	__u64 address, pid;
};

/* A thread that has hit a probe. */
struct caller {
	__u32 pid, tid;
	__u32 polled; /* 1 if that was a poll site, and 0 if it was any other */
};
