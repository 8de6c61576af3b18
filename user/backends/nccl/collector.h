/*
 * The collector reads NCCL's own structures from outside, without any probe. The sampler, the
 * snapshot and `list` all see a process through it. The memory is untrusted and changes while it is
 * read, so every walk is bounded and validated. A read can block on a wedged process, so callers
 * run these in a task. A collector belongs to one thread at a time.
 */
#pragma once
#include "base/hashmap.h"
#include "base/text.h"
#include "model/links.h"
#include "model/process_state.h"
#include "proc/discovery/process.h"
#include "proc/tcp_diag.h"

/* An ncclComm. */
struct nccl_comm {
	uint64_t address;
	struct comm_state state;  /* without its `proxy`, `moved` and `same_host` */
	struct nccl_proxy *proxy; /* NULL until it has one with a thread */
	bool created_proxy;
	bool destroyed;
	void *tracker; /* the caller's own */

	uint64_t proxy_address, shared; /* of its ncclProxyState and its ncclSharedResources */
	bool initializing, closing;
	struct {
		uint64_t magic, hash, proxied, launched[FUNC_COLLECTIVE_COUNT];
	} words; /* as last read, before they are validated */
};

/* What one network connection has under way. It lives as long as its proxy. */
struct connection_flow {
	int rank, peer;
	bool send, p2p;
	/* The network has a request of it: a send with its data, or a receive's buffer. */
	bool is_under_way;
	uint64_t seen_in;  /* the last of the proxy's walks that found it with work */
	uint64_t position; /* FIFO steps that it had finished then */
	/* Set by collector_read_flows(). */
	bool is_described;
	enum network network;
	char adapter[ADAPTER_NAME_SIZE];
	struct tcp_progress tcp; /* the sum over its sockets */
	void *tracker;		 /* the caller's own */
};

struct flow_socket {
	struct connection_flow *flow;
	struct tcp_handle handle;
};

/* An ncclProxyState, which split communicators may share. */
struct nccl_proxy {
	uint64_t address;
	struct proxy_state state; /* without what takes several readings to tell */
	uint64_t comm_hash;	  /* of the communicator that created it; 0 if that was not found */
	int rank, ranks;	  /* in that communicator */
	VEC(struct nccl_comm *) comms;
	op_list ops;
	uint64_t other_steps; /* changes when the operations of state.other_ops advance */
	/* A record that was freed unfinished, or 0. Of a failure, 2.26 leaves no other trace. */
	uint64_t dropped;
	bool needs_reading; /* it is new, or a search has found a change in it */
	bool destroyed;
	void *tracker; /* the caller's own */

	uint64_t service_thread, progress_thread; /* each a pthread_t */
	uint32_t order;				  /* of its first thread; 0 if all are gone */
	uint64_t users;				  /* NCCL's count of its communicators */
	uint64_t network;			  /* its ncclNet_t, once that was needed */
	struct hashmap connections;		  /* by address */
	uint64_t walks;

	VEC(struct connection_flow *) flows; /* of the connections that have been seen with work */
	size_t flows_described; /* so many of them have been, or have failed with `flows_error` */
	int flows_error;
	VEC(struct flow_socket) sockets;
	uint64_t sent_steps; /* that its first connection for sends has been given */
};

/* What a collector has found. The lists change only in a search and in collector_prune(). */
struct nccl_state {
	VEC(struct nccl_comm *) comms;
	VEC(struct nccl_proxy *) proxies;
	port_list adapters; /* that the operations' `ports` stand for; only READ_SNAPSHOT finds them
			     */
	bool layout_confirmed;	/* live memory agreed with the layout */
	bool layout_refuted;	/* it did not, and nothing that was found may be used */
	bool layout_has_shrunk; /* memory has contradicted a member that it can do without */
	bool complete;		/* the last search left no communicator unfound */
	bool searching;		/* the next search has work left from the last */
};

enum read_depth {
	/* For a proxy that has just been at work. See `rewritten` in struct memory. */
	READ_BUSY,
	READ_SAMPLE,
	/* Also phases, errors, operations that have not started, and idle connections. */
	READ_SNAPSHOT,
};

struct collector;

/* NULL unless the module is NCCL or RCCL, with a layout. */
struct collector *collector_new(pid_t pid, const struct module *module);
void collector_free(struct collector *collector);
const struct nccl_state *collector_state(const struct collector *collector);
/* Gives back its descriptors until it is next used. */
void collector_pause(struct collector *collector);

/*
 * An address that a probe saw, which spares a search. Each gives what is known to be there, or else
 * NULL, and then the next search validates the address like any other. Neither blocks.
 */
struct nccl_proxy *collector_hint_proxy(struct collector *collector, uint64_t address);
struct nccl_comm *collector_hint_comm(struct collector *collector, uint64_t address);

/* All that follow and return an int give 0 or -errno. */

/*
 * Looks for communicators and proxies. That takes about a millisecond, or tens of them for each
 * step of a search through memory.
 */
int collector_search(struct collector *collector);
/* Also finds communicators that are still initialising, and takes steps until the deadline. */
int collector_search_all(struct collector *collector, uint64_t deadline_ns);

/* Reads a proxy and its communicators, and marks those that have been destroyed. */
int collector_read_proxy(struct collector *collector, struct nccl_proxy *proxy,
			 enum read_depth depth);
/* Asks the kernel what its sockets hold. `was_read` says that it has just been read itself. */
void collector_read_flows(struct collector *collector, struct nccl_proxy *proxy, bool was_read);
/* Reads the communicators that have no proxy. */
int collector_read_unserved(struct collector *collector, enum read_depth depth);
int collector_read_all(struct collector *collector, enum read_depth depth);
/* Frees what is marked as destroyed. The caller has let go of its trackers by then. */
void collector_prune(struct collector *collector);

/* What cannot be seen and why; it has no text if everything can. */
struct note collector_limitation(const struct collector *collector);
/* The image's layout, without what memory has contradicted. */
const struct layout *collector_layout(const struct collector *collector);
/* Says that the layout is derived, and what it lacks; it has no text for any other. */
struct note collector_derivation(const struct collector *collector);
/* The note for an error of the functions above. */
struct note unreadable_note(pid_t pid, int error);

/* NCCL's last warning, cleaned; "" if it has given none, or that cannot be read. */
void collector_last_warning(struct collector *collector, char warning[WARNING_SIZE]);

/* Adds its network, its address and what it has of earlier communicators. Call it after a search.
 */
void collector_read_setup(struct collector *collector, struct process_setup *setup);
/* The same with its interface and its CPUs, for a command that takes no snapshot. It may block. */
void collector_read_network(struct collector *collector, struct process_setup *setup);
/* Appends the warnings that such a setup deserves. */
void collector_warn(const struct collector *collector, const struct process_setup *setup,
		    note_list *notes);

/* The IP address of a rank of the communicator that created the proxy, or "". */
struct label collector_peer_ip(struct collector *collector, const struct nccl_proxy *proxy,
			       int rank);
/* The ranks that have the proxy's own address, as a new string of ranges; NULL if it is alone. */
char *collector_same_host(struct collector *collector, const struct nccl_proxy *proxy);
