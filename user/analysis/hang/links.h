/*
 * Compares the two ends of a connection. Both count its steps from its start, so `base` plus a
 * counter can be compared across hosts, with no need for their clocks to agree.
 */
#pragma once
#include "analysis/hang/job_graph.h"
#include "analysis/op_wait.h"

/* Sets `mismatched` and `network_stalled` on the communicator's ends. */
void links_judge(struct communicator *comm);

/* Whether `proxied` and operation numbers of the two members count the same collectives. */
bool counts_align(const struct member *a, const struct member *b);

/* These apply op_wait.h to an end and its far end. */
static inline const struct nccl_op *far_op(const struct end *end)
{
	return end->other ? end->other->op : NULL;
}

static inline enum op_wait end_wait(const struct end *end)
{
	return op_wait(end->op, far_op(end));
}

static inline uint64_t end_delivered(const struct end *end)
{
	return op_delivered(end->op, far_op(end));
}

static inline bool end_is_ahead(const struct end *end)
{
	return op_is_ahead(end->op, far_op(end));
}
