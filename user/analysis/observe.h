/* What one sample of NCCL's memory says, as far as one end of each connection can tell. */
#pragma once
#include "model/process_state.h"

struct proxy_view {
	bool pending;	      /* it has operations */
	bool idle;	      /* and its last pass advanced none */
	bool waits_for_gpu;   /* its own; otherwise for a peer or the network */
	bool undecided;	      /* an unreadable FIFO hides which of those it is */
	uint64_t fingerprint; /* changes whenever an operation moves */
};

struct proxy_view observe_proxy(const op_list *ops);

struct rank_view {
	bool pending;	  /* a collective that all ranks must join is next on this rank */
	uint64_t ordinal; /* then its number among those that reached the proxy */
	bool inside;	  /* and the rank's GPU has joined it */
	bool ring;
	bool sends;	  /* the rank has a send of such a collective on its own proxy */
	bool other_waits; /* it has a send, a receive or a rooted collective pending */
};

/* `known_to_send`: without a send of its own, a rank's arrival cannot be told. */
struct rank_view observe_rank(const op_list *ops, int rank, bool known_to_send);
