/* The graph of who waits for whom. rules.h has an example. */
#pragma once
#include "analysis/hang/job_graph.h"

/* From the weakest evidence to the strongest. The rules compare them by this order. */
enum wait_reason {
	WAIT_LOCAL,   /* presumed, between a node and one of its GPUs */
	WAIT_CPU,     /* presumed, because its CPU waits in CUDA and the other's does not */
	WAIT_BEHIND,  /* presumed, because the other has launched fewer collectives */
	WAIT_ROOM,    /* for the other to take data */
	WAIT_DATA,    /* for the other to send */
	WAIT_CALL,    /* for the other to make the call at all */
	WAIT_CONNECT, /* for the other to connect, in its initialisation or in a first call */
};

/* A wait edge: `from` cannot go on until `to` does. */
struct wait {
	struct vertex *from, *to;
	enum wait_reason reason;
	bool begun; /* the waiter is provably inside this operation, not merely queued for it */
	const struct member *waiter; /* the rank that waits; for a node or a group, one of them */
	const struct end *end;	     /* where the wait shows; NULL if not on a connection */
};

typedef VEC(struct wait) wait_list;

#define NEIGHBOUR_UNSEEN "shares its node with a rank that was not seen in full"

/* Works out a job's waits, and with them the marks on its GPUs, members and ends. */
void waits_find(struct job_view *job, wait_list *edges);

/*
 * Gives each vertex its edges and its component. They point into the list, so it must not change.
 */
void graph_connect(wait_list *edges);

/* Whether following waits leads no further: the vertex waits for nothing outside its own cycle. */
static inline bool vertex_is_final(const struct vertex *vertex)
{
	return !vertex->component || !vertex->component->has_exit;
}
