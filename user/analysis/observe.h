/* What one sample of a proxy's operations says that it waits for. */
#pragma once
#include "model/process_state.h"

struct proxy_view {
	bool pending;	      /* it has operations */
	bool idle;	      /* and its last pass advanced none */
	bool is_obscure;      /* the FIFO of one could not be read */
	uint64_t fingerprint; /* changes whenever an operation moves */
};

/* `other_ops` is as in struct proxy_state. Whether those are idle is not read. */
struct proxy_view observe_proxy(const op_list *ops, uint32_t other_ops);

enum proxy_wait {
	WAIT_UNTOLD,
	WAIT_GPU,     /* its own rank's, or another of its node */
	WAIT_NETWORK, /* a GPU has reached the operation, and a peer or the network holds it up */
	WAIT_COUNT
};

/* For the proxy of `rank`. `by_node` is what the operations of the whole node say. */
enum proxy_wait observe_wait(const op_list *ops, int rank, enum proxy_wait by_node);
/* Whether the rank's GPU may be waiting in one of these operations, by them alone. */
bool ops_hold_up(const op_list *ops, int rank);
