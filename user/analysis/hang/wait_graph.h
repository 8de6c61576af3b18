/* Who waits for whom. */
#pragma once
#include "analysis/hang/job_graph.h"

/* From the least telling to the most. */
enum wait_reason {
	WAIT_LOCAL,   /* between a node and its GPUs */
	WAIT_BEHIND,  /* the other has launched fewer collectives; completion does not show */
	WAIT_ROOM,    /* for the other to take data */
	WAIT_DATA,    /* for the other to send */
	WAIT_CALL,    /* for the other to make the call at all */
	WAIT_CONNECT, /* the same, in the first call that needs this connection, or to initialise */
};

/* An edge of the graph. */
struct wait {
	struct vertex *from, *to;
	enum wait_reason reason;
	bool begun;		     /* the waiter is provably inside this operation */
	const struct member *waiter; /* or one of those, for a node */
	const struct end *end;	     /* where the wait shows; NULL if not on a connection */
};

typedef VEC(struct wait) wait_list;

/* Works out a job's waits, and with them the marks on its GPUs, members and ends. */
void waits_find(struct job_view *job, wait_list *edges);

/* Gives each vertex its edges and its component. The list must then stay as it is. */
void graph_connect(wait_list *edges);

/* Whether the waits that reach it end there, or in a cycle that it is part of. */
static inline bool vertex_is_final(const struct vertex *vertex)
{
	return !vertex->component || !vertex->component->has_exit;
}
