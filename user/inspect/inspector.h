/* What an inspector remembers between calls. Private to this folder. */
#pragma once
#include "inspect/inspect.h"
#include "inspect/threads.h"

#define COMM_MAGIC UINT64_C(0x0280028002800280)

enum { MAX_COMMS = 1024 }; /* a process; as many proxies */

/* The members of a communicator that change, as last read. */
struct comm_words {
	uint64_t magic, hash, init_state, proxied, launched[FUNC_COLLECTIVE_COUNT];
};

struct known_comm {
	struct nccl_comm fixed; /* what no longer changes once it is initialised */
	uint64_t shared;	/* its ncclSharedResources */
	bool created_proxy;
	struct comm_words words;
};

/* An ncclProxyConnection. It is freed only with its proxy, and none of this changes. */
struct connection {
	uint64_t address, resources, fifo;
	int transport, rank, peer, device;
	bool send, p2p;
	uint64_t seen_in; /* the last walk that met it */
};

struct known_proxy {
	uint64_t address, service_thread, progress_thread;
	int rank, ranks;
	uint64_t users; /* communicators */
	uint64_t comm_hash;
	VEC(struct connection) connections; /* by address */
	uint64_t walks;
	struct {
		uint64_t service_thread, progress_thread, active, result, stop;
	} words;
};

/* A search through memory, which takes several calls in a large process. */
struct scan {
	uint64_t wanted; /* stands for the proxies whose communicators it looks for */
	region_list left;
	int64_t budget;
};

struct inspector {
	struct memory memory;
	struct image image;
	uint64_t bias, code;
	struct extent args, sub; /* the members that we read of an operation */
	bool usable;		 /* the layout has what every reading needs */
	bool confirmed, over_limit;
	bool contradicted, overlooked; /* by a communicator; a proxy */

	thread_list threads;
	region_list regions;
	int searches_due; /* that must look at the threads again */
	address_list proxy_hints, comm_hints;
	VEC(struct known_comm) comms;
	VEC(struct known_proxy) proxies;
	struct scan scan;
};

static inline struct field field_of(const struct inspector *inspector, enum field_id field)
{
	return inspector->image.layout.fields[field];
}

/* comm.c */
enum comm_check { COMM_ABSENT, COMM_CONTRADICTS, COMM_VALID };
enum comm_check comm_examine(struct inspector *inspector, uint64_t address,
			     struct known_comm *comm);
void comm_read_detail(struct inspector *inspector, const struct known_comm *known,
		      struct nccl_comm *comm);
/* The rank's parent in the tree that the operation uses; -1 if that is not known. */
int comm_tree_parent(struct inspector *inspector, uint64_t proxy, const struct nccl_op *op);

/* operations.c */
bool operations_prepare(struct inspector *inspector);
void operations_read(struct inspector *inspector, struct known_proxy *known, bool all,
		     struct nccl_proxy *proxy);

/* search.c */
struct known_proxy *find_proxy(const struct inspector *inspector, uint64_t address);
bool comms_are_missing(const struct inspector *inspector);
bool threads_are_known(const struct inspector *inspector);
int refresh_threads(struct inspector *inspector);

/* scan.c: each adds addresses at which a communicator's magic number stands. */
void scan_stacks(struct inspector *inspector, address_list *found);
void scan_own_mappings(struct inspector *inspector, address_list *found);
void scan_start(struct inspector *inspector);
void scan_continue(struct inspector *inspector, address_list *found);
