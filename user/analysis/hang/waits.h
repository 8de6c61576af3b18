/* What the files that add wait edges share. */
#pragma once
#include "analysis/hang/channel_work.h"
#include "analysis/hang/wait_graph.h"

/* waits.c */
void add_edge(wait_list *edges, struct wait edge);

/* laggards.c: each sets `lags` on the ranks that have not made a call, and adds the edges. */
/* For a communicator with a `blocked_end`. */
void add_unlaunched(wait_list *edges, struct communicator *comm);
/* For one whose operations cannot be seen. */
void add_launch_gaps(wait_list *edges, const struct job_view *job, struct communicator *comm);
/* For calls that NCCL does not count, after either of those. */
void add_cpu_gaps(wait_list *edges, const struct job_view *job, struct communicator *comm);

/* nodes.c */
void join_node(wait_list *edges, struct node *node);
/* This needs the edges of all communicators, so it runs last. */
void blame_node(wait_list *edges, struct node *node);
