/*
 * Reads NCCL's own structures from outside, without any probe. The memory is untrusted and changes
 * while it is read: every walk is bounded and validated. A read can block on a wedged process, so
 * callers run these in a task.
 */
#pragma once
#include "discover/process.h"

/* Collectives that NCCL numbers, in the order of ncclFunc_t. */
enum {
	FUNC_BROADCAST,
	FUNC_REDUCE,
	FUNC_ALL_GATHER,
	FUNC_REDUCE_SCATTER,
	FUNC_ALL_REDUCE,
	FUNC_COLLECTIVE_COUNT
};

enum comm_phase { PHASE_READY, PHASE_INITIALIZING, PHASE_CLOSING, PHASE_ABORTED, PHASE_COUNT };

enum { MAX_CONNECTING = 16, MAX_RANKS = 1 << 22, MAX_CHANNELS = 64 };

/* A ring of this many slots lies between a GPU and its proxy (NCCL_STEPS). */
enum { FIFO_STEPS = 8 };

struct nccl_comm {
	uint64_t address, hash;
	uint64_t proxy; /* address of its ncclProxyState, which split communicators may share */
	int rank, size;
	int gpu; /* NVML's index, as nvidia-smi shows it */
	int nodes;
	bool ring_sends_by_net; /* on some channel the next rank of the ring is on another node */
	bool has_launched;	/* false where this version does not count launches */
	uint64_t launched[FUNC_COLLECTIVE_COUNT];
	uint64_t proxied; /* collectives handed to the proxy: the next one's op_count / 2 */

	/* The rest comes only from inspector_read_all(). */
	int node, local_ranks; /* its node's number, and how many ranks are on it */
	bool shares_proxy;
	enum comm_phase phase;
	int error; /* an ncclResult_t, or 0 */
	/* The first peers that it has yet to connect to, in the order in which NCCL tries them. */
	int connecting[MAX_CONNECTING], connecting_count;
};

/* One direction of one channel with one peer: the operation that its connection is working on. */
struct nccl_op {
	int rank, peer; /* with PXN, `rank` is not the proxy's own */
	int channel;
	bool send;
	bool idle;			       /* the proxy's last pass advanced no step of it */
	bool data_ready;		       /* a send whose next FIFO slot the GPU has filled */
	uint8_t function, algorithm, protocol; /* NCCL's numbers; the algorithm may be unknown */
	uint64_t op_count;		       /* local to the rank; odd for send/recv */
	uint64_t base, steps, posted, received, transmitted, done;
	bool fifo_unreadable; /* so data_ready says nothing */
	bool p2p;	      /* on the connection for send/recv, not the one for collectives */
	uint8_t type, chunk_steps;
	int device; /* the network plugin's number for the NIC */

	/* The rest comes only from inspector_read_all(). */
	bool finished;	  /* the connection has no work; this was its last, and has done == steps */
	bool from_parent; /* a receive of a tree, from the rank's parent */
	uint32_t queued;  /* at least this many operations wait behind it */
};

enum {
	ALGORITHM_TREE = 0,
	ALGORITHM_RING = 1,
	ALGORITHM_NVLS_TREE = 5,
	ALGORITHM_PAT = 6,
	ALGORITHM_UNKNOWN = 255
};
enum { PROTOCOL_LL, PROTOCOL_LL128, PROTOCOL_SIMPLE };
enum { RESULT_INVALID_USAGE = 5, RESULT_REMOTE_ERROR = 6, RESULT_IN_PROGRESS = 7 };

struct nccl_proxy {
	uint64_t address;
	pid_t tid;	    /* of its progress thread, in our PID namespace; 0 if it has none */
	uint64_t comm_hash; /* of the communicator that created it; 0 if that was not found */
	int rank;	    /* in that communicator */
	bool partial;	    /* its list could not be read to the end */
	VEC(struct nccl_op) ops;
	int error;	  /* an ncclResult_t, or 0 */
	bool thread_gone; /* its progress thread ended though nobody asked it to */
	/* Operations of CollNet and of copy engines, and a sum that changes when they advance. */
	uint32_t other_ops;
	uint64_t other_steps;
	/* A record that was freed unfinished, or 0. Of a failure, 2.26 leaves no other trace. */
	uint64_t dropped;
};

struct nccl_state {
	VEC(struct nccl_comm) comms;
	VEC(struct nccl_proxy) proxies;
	/* What could not be seen and why, as static text; NULL if everything was. */
	const char *limitation;
	bool layout_confirmed; /* live memory agreed with the layout */
	bool layout_refuted;   /* it did not: nothing may be read at the layout's offsets */
};

struct inspector;

/* `module` must have a layout; it is copied. */
struct inspector *inspector_new(pid_t pid, const struct module *module);
void inspector_free(struct inspector *inspector);

/* Addresses that a probe saw, which spare a search. They are validated like any other. */
void inspector_hint_proxy(struct inspector *inspector, uint64_t address);
void inspector_hint_comm(struct inspector *inspector, uint64_t address);

/*
 * Looks for communicators and proxies, and keeps what it finds. Takes about a millisecond, and
 * much less in a process that never used NCCL; tens of them where it has to search memory.
 */
int inspector_search(struct inspector *inspector);

/*
 * Reads the current state of what was found, dropping what has since been destroyed, in few enough
 * system calls to be done 200 times a second. Reuses `state`'s memory. 0 or -errno.
 */
int inspector_read(struct inspector *inspector, struct nccl_state *state);

/*
 * For snapshots. The search also finds communicators that are still initialising, and goes on
 * through memory until the deadline. The read adds those, the members marked above, operations
 * that have not started, and the connections that were last in use.
 */
int inspector_search_all(struct inspector *inspector, uint64_t deadline_ns);
int inspector_read_all(struct inspector *inspector, struct nccl_state *state);

/* The IP addresses of a communicator's ranks. */
struct nccl_addresses {
	struct nccl_address {
		uint8_t family, bytes[16]; /* AF_INET or AF_INET6; 0 if not known */
	} * of_rank;
	int count;
};

/* Of the communicator that created the proxy. The caller frees of_rank. 0 or -errno. */
int inspector_read_addresses(struct inspector *inspector, uint64_t proxy,
			     struct nccl_addresses *addresses);

void nccl_state_free(struct nccl_state *state);

/* Names of NCCL's numbers, or "unknown". */
const char *nccl_function_name(unsigned function);
const char *nccl_algorithm_name(unsigned algorithm);
const char *nccl_protocol_name(unsigned protocol);
const char *nccl_type_name(unsigned type);
const char *nccl_result_name(unsigned result);
