/*
 * Which GPUs of one node have joined the collective that the node is at. A node is what NCCL calls
 * one: the ranks of a communicator that reach each other without the network. Their proxies are
 * taken together, since with PXN one rank's sends are in another's, and since what a send has got
 * so far tells of the GPUs that feed it.
 */
#pragma once
#include "analysis/numbering.h"
#include "model/timing.h"

/* A GPU's recent sends and receives that may go over NVLink, where no wait can be seen. */
enum exchanges { EXCHANGES_NONE, EXCHANGES_ALL_TO_ALL, EXCHANGES_OTHER };

struct local_rank {
	int rank;
	VEC(int) ring_next; /* as in struct comm_state */
	struct numbering numbering;
	op_list ops;	    /* of its proxy, whichever rank they are for */
	bool is_fresh;	    /* the above are of the latest sample; else they are not used */
	bool is_all_to_all; /* its sends and receives in this communicator are with every rank */
	enum exchanges exchanges; /* in any communicator */

	/* The results. */
	enum arrival arrival;  /* at the collective */
	enum arrival exchange; /* at the all-to-all, if the node is at one */
};

struct local_node {
	VEC(struct local_rank *) ranks; /* those that are traced */
	int size, local_ranks;		/* of the communicator, and of its part on this node */
	bool has_other_ops;		/* in CollNet, whose progress is not read */
	bool receives_wait;		/* an LL receive has been seen not to complete at once */

	/* The results. */
	bool is_whole;	  /* every rank of the node is seen */
	bool is_pending;  /* a collective has operations here */
	bool is_numbered; /* `number` is that of the collective */
	bool is_ring;	  /* and it runs on a ring */
	bool is_exchange; /* no GPU has joined it, and an all-to-all has operations here */
	uint64_t number;
};

void arrivals_judge(struct local_node *node);

static inline enum arrival arrival_of(const struct local_node *node, const struct local_rank *rank)
{
	return node->is_exchange ? rank->exchange : rank->arrival;
}
