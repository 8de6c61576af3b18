/* The maps' keys and values, for the BPF programs and the tracer alike. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif
#include "bpf/rocm_api.h"
#include "bpf/states.h"

enum {
	MAX_TRACEES = 1024, /* libraries in processes, traced at once */
	MAX_THREADS = 4096,
	MAX_KEYS = 8192,
	MAX_SITE_ENTRIES = 32768,
	MAX_PENDING_OPS = 32768,
	MAX_PREEMPTORS = 1024,
};

/* ---- What the tracer tells the programs ---- */

/* The pid, like every id outside a map's own key, is in the tracer's PID namespace. */
struct site_key {
	__u64 address;
	__u64 pid;
};

struct site {
	__u16 tracee;
	__u16 role, detail;
	__u32 cost_ns; /* of one hit */
};

/*
 * The tracer also puts each site at a place that follows from its key, unless another is there.
 * That saves most hits the look-up in a hash map.
 */
enum { QUICK_SITE_BITS = 13 };

struct quick_site {
	struct site_key key; /* its pid is set last, and is 0 while the place is free */
	struct site site;
};

static inline __u32 quick_place(const struct site_key *key)
{
	return (key->address + (key->pid << 32)) * 0x9e3779b97f4a7c15ULL >> (64 - QUICK_SITE_BITS);
}

/* The members of NCCL's structures that the programs read; each is a FIELD_ of its backend. */
#define PROBED_FIELDS(X)        \
	X(COMM_HASH)            \
	X(COMM_RANK)            \
	X(COMM_RANKS)           \
	X(COMM_SEQUENCE)        \
	X(COMM_SHARED)          \
	X(COMM_PROXY)           \
	X(SHARED_GRAPH_PLANS)   \
	X(SHARED_COLL_OP_COUNT) \
	X(PROXY_USERS)          \
	X(POST_CONNECTION)      \
	X(POST_CHANNEL_SIZE)    \
	X(POST_CHUNK_SIZE)      \
	X(POST_LOOP_SIZE)       \
	X(ARGS_SUBS)            \
	X(ARGS_OP_COUNT)        \
	X(ARGS_PATTERN)         \
	X(ARGS_FUNCTION)        \
	X(ARGS_PROTOCOL)        \
	X(ARGS_ALGORITHM)       \
	X(SUB_CONNECTION)       \
	X(SUB_REGISTERED)       \
	X(SUB_CHANNEL)          \
	X(SUB_STEPS)            \
	X(SUB_BYTES)            \
	X(SUB_PEER)             \
	X(SUB_RANK)             \
	X(SUB_TRANSFERRED)      \
	X(CONNECTION_SEND)

enum probed_field {
#define X(id) AT_##id,
	PROBED_FIELDS(X)
#undef X
		AT_COUNT
};

#define NO_OFFSET 0xffffffffU

/* The bytes of a structure that hold the members which one kind of hit always reads. */
enum probed_span { SPAN_COMM, SPAN_POST, SPAN_ARGS, SPAN_SUB, SPAN_COUNT };
enum { MAX_SPAN = 504 };

struct span_of_members {
	__u32 start, size;
};

/* Why a hit, or some of what it would have told, is not counted. */
enum loss {
	LOSS_RING,	 /* a ring was full; counts stay exact */
	LOSS_THREADS,	 /* there was no slot for its thread */
	LOSS_KEYS,	 /* there was no room for its key, even a summed one */
	LOSS_UNREADABLE, /* its structures were not mapped at that instant, as while a page is
			    copied */
	LOSS_COUNT
};

/* One tracee: a library in a process. */
struct control {
	/* Names the open window, uniquely. While it is 0, hits are only charged for. */
	__u32 window;
	__u32 offsets[AT_COUNT];
	struct span_of_members spans[SPAN_COUNT];
	__u32 sub_size;		 /* of ncclProxySubArgs; 0 where operations cannot be read */
	__u32 transferred_grows; /* before 2.27 transSize sums all steps; then it is the last */
	__u64 own_code, own_code_size; /* calls from there are the library's, and not counted */
	__s64 key_share;	       /* how many of the MAX_KEYS it may hold */

	/* Written by the programs. */
	__s64 keys_held; /* the tracer takes off those that it gives back */
	__u64 summed;	 /* hits that were counted without their peer or communicator */
	__u64 lost[LOSS_COUNT];
	__u64 own_spent_ns; /* on its SITE_API sites, by all threads */
	__u64 unslotted_ns; /* cost of the hits of threads past MAX_THREADS */
	struct rocm_control rocm;
};

/* ---- What the programs keep ---- */

/*
 * One thread that has hit a probe. Only that thread writes it. `sequence` is odd while it does, so
 * that the tracer can take a consistent copy without ever making the thread wait.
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
	__u32 calls;	   /* that were sent out */
	__u32 kernel_tid;  /* 0 once it has exited */
	__u32 pid, tid;	   /* tid is set last: non-zero marks a slot in use */
	__u16 owner;	   /* 1 + the tracee whose edges drive the clock, or 0 */
	__u8 dropped;	   /* a timeline event of it was lost since the last */
	__u8 watched;	   /* set by the tracer: find who takes its CPU */
	__u32 switched_in; /* counts, while watched */
} __attribute__((aligned(64)));

enum key_kind {
	KEY_CALLS = 1,
	KEY_PEER,
	KEY_API,
	KEY_FAILURES,

};

/* What a struct keyed_stats counts. It has no padding, being a hash key. */
struct stats_key {
	__u64 comm; /* its hash; 0 if not known */
	__u32 tid;
	__s32 rank, peer; /* -1 if not known */
	__u16 tracee;
	__u8 kind;
	__u8 send;
	__u8 collective, type;
	__u8 algorithm, protocol;
	__u8 function, status; /* of a call at a SITE_API */
	__u16 unused;
};

enum { CALL_PAUSE_NS = 8000000 };

/* Totals for one key. They only grow; the buckets wrap. */
struct keyed_stats {
	struct stats_key key;
	__u64 count;
	__u64 sized, bytes;		  /* how many had a known size, and their sum */
	__u64 timed, duration_ns, max_ns; /* likewise for durations */
	__u64 tail_calls, empty; /* calls without a known result; samples without records */
	/* Of sends and receives: the latest, and the latest that came after CALL_PAUSE_NS without
	 * one. */
	__u64 called_ns, resumed_ns;
	__u64 comm, shared; /* of calls: the latest ncclComm, and its shared resources */
	__u64 ready;	    /* set once the key is */
	__u32 buckets[BUCKETS];
};

/* Who ran on a CPU while a watched thread waited for it. */
struct preemptor_key {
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

/* Which of NCCL's counts a struct timeline_work has. Sequence numbers are worked out from them. */
enum {
	COUNTS_LAUNCHES = 1,
	COUNTS_OPERATIONS = 2,
	COUNTS_GRAPHED = 4, /* as in struct call_event */
	COUNTS_SHARED = 8,  /* several communicators have this call's proxy */
};

/* A call, or an operation that has finished. */
struct timeline_work {
	struct timeline_event event;
	struct stats_key key;
	__u64 bytes; /* NO_SIZE if not known */
	union {
		__u64 posted_ns; /* of an operation; 0 if that was before the window */
		__u64 launched;	 /* of a call: as in struct call_event */
	};
	/* The proxy's count of collectives: an operation's own, or what it was before a call. */
	__u32 op_count;
	__u16 channel;
	__u8 function; /* ncclFunc_t */
	__u8 counts;
};

#define NO_SIZE (~0ULL)
