/* The keys and values of the maps in launches.bpf.c. Ids are in the tracer's PID namespace. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif

enum { MAX_POLL_SITES = 8192, MAX_LAUNCHING_THREADS = 8192, MAX_POLLED = 16384 };

/* A probe on a function that launches nothing. Its first argument is an event or a stream. */
struct poll_site {
	__u64 address, pid;
};

enum poll_role { POLL_OF_EVENT = 1, POLL_OF_STREAM, RECORD_OF_EVENT, WAIT_FOR_GPU };
enum caller_deed { CALLER_LAUNCHED, CALLER_POLLED, CALLER_WAITED };

/* A thread that has hit a probe. */
struct caller {
	__u32 pid, tid;
	__u32 deed;
};

/* An event or a stream that has been asked about. Recording an event makes it a new one. */
struct polled {
	__u64 handle;
	__u32 pid;
	__u16 is_stream, by_main_thread;
};

/* Polls that come closer together count as one: cudaEventQuery() calls cuEventQuery(). */
enum { MIN_POLL_GAP_NS = 1000000 };

struct poll_times {
	__u64 first_ns, last_ns, longest_gap_ns;
	__u32 count;
	__u32 tid; /* of the last */
};
