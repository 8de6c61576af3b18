/* How a process is set up, beside its communicators: its settings, its network and its limits. */
#pragma once
#include "model/note.h"
#include "model/rank.h"
#include "model/settings.h"

enum { IP_TEXT_SIZE = 46, INTERFACE_NAME_SIZE = 16, MAX_STALLED_SOCKETS = 4, MAX_LISTENERS = 48 };

/* In the process's own network namespace. */
struct interface {
	char name[INTERFACE_NAME_SIZE]; /* "" if it is not known */
	char ip[IP_TEXT_SIZE];
	int mtu; /* or 0 */
};

/* A TCP connection on which the kernel has had to send again, and still has no answer. */
struct stalled_socket {
	struct interface from; /* without its MTU */
	char to_ip[IP_TEXT_SIZE];
	int to_port;
	bool is_open; /* so it is data that gets no answer, and not the request to connect */
};

struct process_setup {
	struct settings *settings; /* or NULL */
	struct note problem;	   /* what of all this could not be read */
	/* NCCL's name for its network, until it is moved into the settings; or NULL. */
	char *network;
	struct interface interface; /* on which NCCL listens for its peers */
	char *rdma_port;	    /* an active one of its host, if it uses sockets; or NULL */
	int cpus, parent_cpus;	    /* on which its main thread, and its parent's, may run; or 0 */

	bool is_rccl; /* whose releases have NCCL's numbers, and not its issues */

	pid_t parent;
	bool has_had_comms; /* NCCL has made a communicator in it, or in what it was forked from */
	/* A fork's copy of a communicator, which no thread serves. The hash is 0 if it has none. */
	uint64_t inherited_comm;
	int inherited_rank;

	/* These are read only of a process that has not moved. */
	int descriptors, descriptor_limit; /* or 0 */
	VEC(struct stalled_socket) stalled;
	VEC(int) listening; /* ports, while it initialises or connects; none if they are too many */
};

/* "Socket (TCP) on eth0". Either may be NULL. */
struct phrase network_phrase(const char *transport, const char *interface);
void process_setup_free(struct process_setup *setup);
