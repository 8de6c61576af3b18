/* The collector's insides. */
#pragma once
#include "backends/nccl/collector.h"
#include "backends/nccl/dialect.h"
#include "backends/nccl/fields.h"
#include "backends/nccl/threads.h"

#define COMM_MAGIC UINT64_C(0x0280028002800280)

enum { MAX_COMMS = 1024 }; /* a process; as many proxies */

typedef VEC(uint64_t) address_list;

/* A private anonymous mapping. No other kind is searched; see memory_is_resident(). */
struct region {
	uint64_t start, end;
	enum { REGION_ANONYMOUS, REGION_HEAP, REGION_STACK } kind;
};

typedef VEC(struct region) region_list;

/* A search through memory, which takes several steps in a large process. */
struct scan {
	uint64_t wanted; /* stands for the proxies whose communicators it looks for */
	region_list left;
	int64_t budget; /* bytes */
};

struct socket_reader {
	bool is_open;
	int diag;
	unsigned listings;
	uint64_t next_listing_ns;
};

/* A derived layout while live memory is asked about it. */
struct vetting {
	struct image image;	    /* the collector's own copy, from which members may be taken */
	bool has_comm, has_end[2];  /* these have agreed: a ready communicator; a receive, a send */
	enum nccl_field refuted_by; /* or FIELD_COUNT */
};

struct collector {
	struct nccl_state state;
	struct hashmap comm_at, proxy_at; /* by address */
	bool has_destroyed;

	struct memory memory;
	const struct image *image;
	struct dialect dialect;
	struct vetting *vetting; /* NULL unless the layout is derived */
	char *path;
	uint64_t bias;
	struct extent args, sub; /* the members that we read of an operation */
	bool usable;		 /* the layout has what every reading needs */
	bool over_limit;
	bool contradicted, overlooked; /* the layout is, by a communicator; by a proxy */

	/* The largest communicator that it has from the process that forked it, or all zeros. */
	struct comm_key inherited;
	int inherited_rank;

	struct thread_table threads;
	int searches_due;	 /* that must look at the threads again */
	uint32_t followed_order; /* of the last thread that they have been through */
	address_list proxy_hints, comm_hints;
	struct scan scan;
	struct socket_reader sockets;
	struct hashmap
		adapters_of_device; /* by network and device; as connection_adapters() gives */
};

static inline struct field field_of(const struct collector *collector, enum nccl_field field)
{
	return collector->image->layout.fields[field];
}

/* comm.c */
enum comm_check { COMM_ABSENT, COMM_CONTRADICTS, COMM_VALID };
/* Reads what does not change once it is initialised. */
enum comm_check comm_examine(struct collector *collector, struct nccl_comm *comm);
void comm_read_detail(struct collector *collector, struct nccl_comm *comm);
/* The rank's parent in the tree that the operation uses; NOT_KNOWN if that is not known. */
int comm_tree_parent(struct collector *collector, const struct nccl_proxy *proxy,
		     const struct nccl_op *op);

/* An ncclProxyConnection. It is freed only with its proxy, and none of this changes. */
struct nccl_connection {
	uint64_t address, resources;
	int transport, rank, peer, device;
	bool send, p2p;
	uint64_t seen_in; /* the last walk that met it */
	int parents[2];	  /* in a Tree and an NVLSTree, plus 2 as a root has -1; 0 until read */
	/* Of a send: its ncclRecvMem; its buffers for LL and LL128, or 0 where flags are not read.
	 */
	uint64_t fifo, flagged[PROTOCOL_SIMPLE];
	uint32_t step_bytes[PROTOCOL_SIMPLE];
	bool is_followed; /* as `flow` */
	struct connection_flow flow;
};

/* adapters.c */
/* As bits for the `adapters` of the collector's state; 0 if they are not known. */
uint32_t connection_adapters(struct collector *collector, struct nccl_proxy *proxy,
			     const struct nccl_connection *connection);

/* fifo.c */
/* A send whose next slot is to be read. */
struct fifo_slot {
	size_t op; /* its place in the proxy's list */
	const struct nccl_connection *connection;
	uint64_t tail, size; /* as read */
};

typedef VEC(struct fifo_slot) fifo_slot_list;

/* Fills in what a send's connection has of its FIFO. */
bool fifo_locate(struct collector *collector, struct nccl_connection *connection);
/* Sets `slot` in their operations. `thoroughly` checks every flag, and not only the last. */
void fifo_read_slots(struct collector *collector, op_list *ops, const fifo_slot_list *slots,
		     bool thoroughly);

/* flows.c */
void flow_note_op(struct nccl_proxy *proxy, struct nccl_connection *connection,
		  const struct nccl_op *op);
void socket_reader_close(struct socket_reader *reader);

/* setup.c */
/* NCCL's name for the proxy's network, as a new string; or NULL. */
char *network_name(struct collector *collector, const struct nccl_proxy *proxy);

/* operations.c */
bool operations_prepare(struct collector *collector);
/* `first` is the head of the proxy's list. */
void operations_read(struct collector *collector, struct nccl_proxy *proxy, uint64_t first,
		     bool all);

/* layout_vetting.c. With a layout that is not derived, these do nothing and agree. */
void vetting_start(struct collector *collector);
/* Whether the communicator, just examined, agrees with the layout. */
bool vet_comm(struct collector *collector, struct nccl_comm *comm);
/* Empties the proxy's operations, just read, unless one of their kind has agreed. */
void vet_operations(struct collector *collector, struct nccl_proxy *proxy);
struct note vetting_refutation(const struct collector *collector);

/* search.c */
/* Ties it to its proxy, if that has been found, and gives it its order. */
void comm_link(struct collector *collector, struct nccl_comm *comm);
bool comms_are_missing(const struct collector *collector);

/* scan.c: communicators' magic numbers */
int regions_read(pid_t pid, region_list *regions);
void scan_stacks(struct collector *collector, const region_list *regions, address_list *found);
void scan_own_mappings(struct collector *collector, const region_list *regions,
		       address_list *found);
void scan_start(struct collector *collector, const region_list *regions);
void scan_continue(struct collector *collector, address_list *found);
