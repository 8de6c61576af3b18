/* The maps' keys and values, for the BPF programs and the loader alike. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif
#include "bpf/rocm_api.h"
#include "bpf/states.h"

enum {
	MAX_TRACEES = 1024, /* libraries in processes, traced at once */
	MAX_THREADS = 4096,
	MAX_CELLS = 8192,
	MAX_SITE_ENTRIES = 65536,
	MAX_PENDING_OPS = 32768,
	MAX_RIVALS = 1024,
};

/* ---- What the loader tells the programs ---- */

/* The pid, like every id outside a map's own key, is in the loader's PID namespace. */
struct site_key {
	__u64 address;
	__u64 pid;
};

struct site {
	__u16 tracee;
	__u16 role, detail;
	__u32 cost_ns; /* of one hit */
};

/* The members of NCCL's structures that the programs read; each is a FIELD_ of image/layout.h. */
#define PROBED_FIELDS(X)      \
	X(COMM_HASH)          \
	X(COMM_RANK)          \
	X(COMM_RANKS)         \
	X(COMM_SEQUENCE)      \
	X(COMM_SHARED)        \
	X(SHARED_GRAPH_PLANS) \
	X(POST_CONNECTION)    \
	X(POST_CHANNEL_SIZE)  \
	X(POST_CHUNK_SIZE)    \
	X(POST_LOOP_SIZE)     \
	X(ARGS_SUBS)          \
	X(ARGS_OP_COUNT)      \
	X(ARGS_PATTERN)       \
	X(ARGS_FUNCTION)      \
	X(ARGS_PROTOCOL)      \
	X(ARGS_ALGORITHM)     \
	X(SUB_CONNECTION)     \
	X(SUB_REGISTERED)     \
	X(SUB_CHANNEL)        \
	X(SUB_STEPS)          \
	X(SUB_BYTES)          \
	X(SUB_PEER)           \
	X(SUB_RANK)           \
	X(SUB_TRANSFERRED)    \
	X(CONNECTION_SEND)

enum probed_field {
#define X(id) AT_##id,
	PROBED_FIELDS(X)
#undef X
		AT_COUNT
};

#define NO_OFFSET 0xffffffffU

/* One tracee: a library in a process. */
struct control {
	/* Names the open window, uniquely. While it is 0, hits are only charged for. */
	__u32 window;
	__u32 offsets[AT_COUNT];
	__u32 sub_size;		 /* of ncclProxySubArgs; 0 where operations cannot be read */
	__u32 transferred_grows; /* before 2.27 transSize sums all steps; then it is the last */
	__u64 own_code, own_code_size; /* calls from there are the library's, and not counted */
	/* Written by the programs. */
	__u64 lost;	    /* events and details for which there was no room */
	__u64 unslotted_ns; /* cost of the hits of threads past MAX_THREADS */
	struct rocm_control rocm;
};

/* ---- What the programs keep ---- */

/*
 * One thread that has hit a probe. Only that thread writes it. `sequence` is odd while it does, so
 * that the loader can take a consistent copy without ever making the thread wait.
 */
struct thread_slot {
	__u64 sequence;
	__u64 spent_ns; /* the cost of all its hits */
	__u64 alarm_ns; /* the spent_ns at which to wake the governor */
	__u64 ops;
	struct state_clock clock;
	__u64 started_ns, exited_ns;
	/* The scheduler's totals, which vanish with the thread. */
	__u64 exit_cpu_ns, exit_runnable_ns, exit_timeslices;
	__u32 pid, tid;	   /* tid is set last: non-zero marks a slot in use */
	__u16 owner;	   /* 1 + the tracee whose edges drive the clock, or 0 */
	__u8 dropped;	   /* a timeline event of it was lost since the last */
	__u8 watched;	   /* set by the loader: find who takes its CPU */
	__u32 switched_in; /* counts, while watched */
} __attribute__((aligned(64)));

enum cell_kind {
	CELL_CALLS = 1,
	CELL_PEER,
	CELL_API,
	CELL_FAILURES,
	CELL_VALUES, /* only ever the key of a row: BPF cannot add doubles */
};

/* What a cell counts. It has no padding, being a hash key. */
struct cell_key {
	__u64 comm; /* its hash; 0 if not known */
	__u32 tid;
	__s32 rank, peer; /* -1 if not known */
	__u16 tracee;
	__u8 kind;
	__u8 send;
	__u8 collective, type;
	__u8 algorithm, protocol;
	__u8 function, status; /* of rocprofiler-sdk */
	__u8 source;	       /* of values: an enum rocm_event_type */
	__u8 unused;
};

enum { ALGORITHM_SEND_RECV = 254, NOT_KNOWN = 255 };

/*
 * Durations fall in 8 buckets a doubling, from 2^8 ns; sizes in one a doubling, where bucket i
 * holds those up to 2^i bytes. The last bucket takes the rest.
 */
enum { BUCKETS = 240, DURATION_SHIFT = 8, DURATION_STEPS = 8, SIZE_BUCKETS = 48 };

/* Totals for one key. They only grow; the buckets wrap. */
struct cell {
	struct cell_key key;
	__u64 count;
	__u64 sized, bytes;		  /* how many had a known size, and their sum */
	__u64 timed, duration_ns, max_ns; /* likewise for durations */
	__u64 tail_calls, empty; /* calls without a known result; samples without records */
	__u64 ready;		 /* set once the key is */
	__u32 buckets[BUCKETS];
};

/* Who ran on a CPU while a watched thread waited for it. */
struct rival_key {
	__u32 victim_tid;
	__u32 pid; /* 0 outside our PID namespace */
	char name[16];
};

/* A receive reorders its sub-operations, so they are paired by connection, not by index. */
struct pending_key {
	__u64 args, connection;
	__u64 tracee;
};

/* ---- What the rings carry ---- */

enum event_type {
	EVENT_THREAD,	   /* a thread has appeared or exited; the value is its slot */
	EVENT_ALARM,	   /* a thread has spent another ALARM_NS; the value is its slot */
	EVENT_PROXY_START, /* the value is its ncclProxyState */
	EVENT_COMM,	   /* a communicator's first call of some kind; the value is its address */
	EVENT_CALL,	   /* a struct call_event */
};

enum { ALARM_NS = 1000000 };

struct event {
	__u32 type, tracee;
	__u64 value;
};

/* One collective call. The value is the communicator's hash. */
struct call_event {
	struct event event;
	__u64 launched; /* NCCL's count for this collective, before the call */
	__u64 count;
	__s32 rank;
	__u8 function, type; /* ncclFunc_t, ncclDataType_t */
	__u8 graphed; /* a CUDA graph has captured the communicator, or one that shares its proxy */
};

enum timeline_type { TIMELINE_EDGE, TIMELINE_CALL, TIMELINE_OP, TIMELINE_EXIT };

/* Starts every record of the timeline ring. */
struct timeline_event {
	__u64 time_ns;
	__u32 pid, tid;
	__u8 type;
	__u8 after_loss; /* events of this thread were dropped just before this one */
	__u8 state;	 /* of an edge: the one that begins */
	__u8 resolved;	 /* of an edge: what STATE_UNRESOLVED has been found to be in this window */
	__u32 window;
};

/* A call, or an operation that has finished. */
struct timeline_work {
	struct timeline_event event;
	struct cell_key key;
	__u64 bytes;	 /* NO_SIZE if not known */
	__u64 posted_ns; /* of an operation; 0 if that was before the window */
	__u32 channel;
	__u32 function; /* of an operation: ncclFunc_t */
};

#define NO_SIZE (~0ULL)
