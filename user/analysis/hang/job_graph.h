/*
 * The snapshots of many hosts, joined: ranks into communicators, ends into connections, and GPUs
 * into jobs. It points into the fleet, which stays as it is. The rules mark what they find here,
 * so each diagnosis builds its own.
 */
#pragma once
#include "model/fleet.h"

/* A vertex of the graph of waits. */
struct vertex {
	struct gpu *gpu;	       /* if it stands for one */
	const struct wait *edges;      /* out of it */
	const struct wait *awaited_by; /* the most telling edge into it */
	uint32_t edge_count;
	struct vertex *component;	/* the first of its strongly connected one */
	bool has_exit;			/* on that first: an edge leaves the component */
	uint32_t order, low, next_edge; /* for finding those */
};

/* One GPU in one process: what a rank of each of its communicators runs on. */
struct gpu {
	struct vertex vertex;
	const struct seen_process *process;
	struct member **members; /* the largest communicator first */
	size_t member_count;
	struct gpu *job, *nvlink_group; /* union-find: joined by any communicator; by NVLink */

	bool waiting;		     /* has work that stood still */
	bool blocked_inside;	     /* is provably inside an operation, and blocked there */
	bool busy;		     /* makes progress with other work */
	const struct end *unblocked; /* an operation that has all it needs, and is not advanced */
	bool stalled_midway;	     /* and it had begun that, so nothing else can be in its way */
	const struct member
		*node_suspect;	 /* the same somewhere among the GPUs of this member's node */
	const char *unclear;	 /* why its waits cannot be followed, or NULL */
	bool may_wait_on_nvlink; /* over NVLink, by a neighbour that waits for something else */
	bool is_root, named;	 /* the waits end here, or may; it is in the verdict */
	unsigned group_roots;	 /* on the first of an island */
};

/* One rank of one communicator. */
struct member {
	const struct comm_state *state;
	const struct seen_process *process;
	uint64_t hash; /* as in `state`; kept here too, since members are sorted and searched */
	int rank;
	uint64_t launches; /* collectives of all kinds */

	struct communicator *comm;
	struct gpu *gpu;
	struct node *local; /* NULL if it is alone on its node */
	uint64_t oldest_op; /* of its pending collectives; UINT64_MAX if there is none */
	bool has_stuck_end, begun, lags;
};

/* One end of a connection on one channel. */
struct end {
	const struct link_state *link;
	const struct nccl_op *op;	    /* the link's */
	const struct seen_process *process; /* with PXN, not its member's */

	struct member *member, *peer;	  /* the peer is NULL if no snapshot has it */
	struct end *other;		  /* the connection's far end, or NULL */
	bool network_stalled, mismatched; /* the connection is */
};

/* The ranks of one communicator on one node, between which NVLink or shared memory hides hops. */
struct node {
	struct vertex vertex;
	VEC(struct member *) members;
	const struct end *unblocked; /* as for a GPU */
	bool blocked,
		send_not_begun;	   /* on some channel; an owed send has not seen its first step */
	bool hidden_waits_checked; /* for waits that NVLink hides */
};

struct communicator {
	uint64_t hash;
	int size;
	uint32_t order;		/* as in struct comm_key */
	struct member *members; /* by rank */
	size_t member_count;
	struct end *ends;
	size_t end_count;
	VEC(struct node) nodes;
	bool ambiguous; /* two processes, or two communicators of one, claim a rank */
	/* Stand for the ranks that have not made the awaited call, and for those in no snapshot. */
	struct vertex laggards, absent;
	size_t laggard_count;
	bool moving;		       /* one of its collectives advanced a step */
	bool begun;		       /* some GPU has begun a collective that stands still */
	const struct end *blocked_end; /* an end in the oldest such that waits for another rank */
};

/* GPUs that communicators join. */
struct job_view {
	VEC(struct gpu *) gpus;
	VEC(struct communicator *) comms; /* the largest first */
	bool moving, stuck;		  /* something did; something stood still with work to do */
};

struct host_ip {
	const char *ip;
	const struct run *run; /* NULL if hosts with different names have it */
};

struct cluster {
	const struct fleet *fleet;
	VEC(const struct seen_process *) processes; /* less those that are superseded */
	VEC(struct host_ip) ips;		    /* sorted */
	VEC(struct member) members;
	VEC(struct end) ends;
	VEC(struct communicator) comms;
	VEC(struct gpu) gpus;
	struct member **members_by_gpu;
	VEC(struct job_view) jobs;
};

/* Takes a fleet of snapshots after fleet_finish(). */
void cluster_build(struct cluster *cluster, const struct fleet *fleet);
void cluster_free(struct cluster *cluster);

const struct run *cluster_snapshot_at(const struct cluster *cluster, const char *ip);
struct member *comm_member(const struct communicator *comm, int rank);
struct gpu *gpu_nvlink_group(struct gpu *gpu);
static inline const char *process_host(const struct seen_process *process)
{
	return run_host(process->run);
}

#define for_each_member(member, comm)                    \
	for (struct member * (member) = (comm)->members; \
	     (member) < (comm)->members + (comm)->member_count; (member)++)
#define for_each_end(end, comm)                                                                    \
	for (struct end * (end) = (comm)->ends; (end) && (end) < (comm)->ends + (comm)->end_count; \
	     (end)++)

static inline bool gpu_could_advance(const struct gpu *gpu)
{
	return gpu->unblocked || gpu->node_suspect;
}

static inline bool comm_is_one_node(const struct communicator *comm)
{
	return comm->members->state->local_ranks == comm->size;
}
