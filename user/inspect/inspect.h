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
};

enum { ALGORITHM_TREE = 0, ALGORITHM_RING = 1, ALGORITHM_UNKNOWN = 255 };

struct nccl_proxy {
	uint64_t address;
	pid_t tid;	    /* of its progress thread, in our PID namespace; 0 if it has none */
	uint64_t comm_hash; /* of the communicator that created it; 0 if that was not found */
	int rank;	    /* in that communicator */
	bool partial;	    /* its list could not be read to the end */
	VEC(struct nccl_op) ops;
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

void nccl_state_free(struct nccl_state *state);

/* Names of NCCL's numbers, or "unknown". */
const char *nccl_function_name(unsigned function);
const char *nccl_algorithm_name(unsigned algorithm);
const char *nccl_protocol_name(unsigned protocol);
const char *nccl_type_name(unsigned type);
