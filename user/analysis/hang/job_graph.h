/*
 * The snapshots of many hosts, joined: ranks into communicators, ends into connections, and GPUs
 * into jobs. These structures point into the fleet and never change it. The rules do write their
 * marks into them, so each diagnosis builds its own.
 */
#pragma once
#include "model/fleet.h"

/* Something that waits or is waited for: a GPU, a node, or a group of a communicator's ranks. */
struct vertex {
	struct gpu *gpu;	       /* NULL unless it stands for one GPU */
	const struct wait *edges;      /* what it waits for */
	const struct wait *awaited_by; /* the incoming edge that is the strongest evidence */
	uint32_t edge_count;
	/* The representative of its strongly connected component; NULL if no edge touches it. */
	struct vertex *component;
	bool has_exit; /* set on that representative if an edge leaves the component */
	uint32_t order, low, next_edge; /* working state of Tarjan's algorithm */
};

/* For keys that are sorted. */
enum { RANK_BITS = 23, CHANNEL_BITS = 7, INDEX_BITS = 32 };
_Static_assert(MAX_RANKS < 1 << RANK_BITS && MAX_CHANNELS <= 1 << CHANNEL_BITS, "they must fit");

/* One GPU in one process. It has one rank in each of its communicators. */
struct gpu {
	struct vertex vertex;
	const struct seen_process *process;
	struct member **members; /* the largest communicator first */
	size_t member_count;
	struct trainer_process *trainer; /* NULL unless its process has a trainer's rank */
	/*
	 * Parents in two union-find forests. GPUs that share any communicator or a launch are one
	 * job. GPUs that share a node of a communicator are one NVLink group: they can wait for
	 * each other unseen.
	 */
	struct gpu *job, *nvlink_group;

	bool is_initializing; /* one of its communicators is */
	bool waiting;	      /* it has work that stood still */
	/* It has provably begun an operation, and waits there for another rank. */
	bool blocked_inside;
	bool busy; /* it makes progress with some work */
	/* An end whose operation has all that it needs, and which this GPU does not advance. */
	const struct end *unblocked;
	/* The GPU had begun that operation, so it cannot be waiting in an earlier one. */
	bool stalled_midway;
	/* Such an end does not rest on a FIFO that could not be read. */
	bool stall_is_seen;
	/* Its rank on a node that has an unblocked end, if this may be the GPU that holds it up. */
	const struct member *node_suspect;
	const char *unclear; /* why its waits cannot be followed, or NULL */
	/* With PXN, a send of its own may be in the part of a neighbour's list that was not read.
	 */
	bool may_have_hidden_send;
	/* It may be waiting over NVLink for a neighbour that waits for something else. */
	bool may_wait_on_nvlink;
	bool is_root; /* the waits end at it, or may, so it is a culprit or a candidate */
	bool named;   /* the verdict lists it as one of those */
	/* Scratch, on the representative of an NVLink group: its roots, and their host if they
	 * share one. */
	unsigned group_roots;
	const char *roots_host;
};

/* One rank of one communicator. */
struct member {
	const struct comm_state *state;
	const struct seen_process *process;
	uint64_t hash;	   /* as in `state`; kept here too, since members are sorted and searched */
	uint64_t launches; /* collectives of all kinds */
	struct communicator *comm;
	struct gpu *gpu;
	struct node *local; /* NULL if it is alone on its node */
	uint64_t oldest_op; /* the least op_count of its pending collectives, or UINT64_MAX */
	/* An end of a collective that stands still, which its GPU has surely not reached; or NULL.
	 */
	const struct end *unreached;
	/* The send of a ring that lacks this rank's first chunk, and has all that come after it. */
	const struct end *starved_send;
	const struct member *starved_next; /* the rank to which that chunk would go, on its node */

	int rank;
	bool has_collective : 1; /* that is pending; an AllGatherV has no op_count to go by */
	bool has_all_gather_v : 1;
	bool has_stuck_end : 1;
	bool begun : 1;	     /* its GPU has reached a collective that stands still */
	bool is_suspect : 1; /* its node is unblocked, and this may be the GPU that holds it up */
	bool lags : 1;	     /* it has not launched the collective that others wait in */
};

/* One end of a connection on one channel. */
struct end {
	const struct link_state *link;
	const struct nccl_op *op;
	/* The process whose proxy has it. With PXN that is a neighbour of the member's. */
	const struct seen_process *process;

	struct member *member, *peer; /* the peer is NULL if no snapshot has it */
	struct end *other;	      /* the connection's far end, or NULL */
	/* Both are set at both ends of the connection. */
	bool network_stalled; /* the sender has data, the receiver has room, and nothing crosses */
	bool mismatched;      /* the two ends are in operations that do not fit together */
};

/*
 * The ranks of one communicator on one of NCCL's nodes: a host, or an NVLink domain of several
 * hosts. Their hops reach no proxy, so a collective is first judged for the node as a whole.
 */
struct node {
	struct vertex vertex;
	VEC(struct member *) members;
	/* An end that has all it needs, and that no GPU of the node advances. */
	const struct end *unblocked;
	bool stall_is_seen;	   /* as in struct gpu */
	bool blocked;		   /* on some channel it waits for another rank */
	bool stalled_midway;	   /* on some channel, every GPU had done its first part */
	bool hidden_waits_checked; /* add_hidden_peers() has dealt with it */
};

struct communicator {
	uint64_t hash;
	int size;
	uint32_t order;		/* as in struct comm_key */
	struct member *members; /* by rank */
	size_t member_count;
	/*
	 * If all its links are idle and nothing has failed, no rule compares them. Then one end
	 * stands for all the channels of a record.
	 */
	struct end *ends;
	size_t end_count;
	struct link_state *unfolded; /* else the links of those further channels */
	VEC(struct node) nodes;
	const struct communicator *next; /* in its job, or NULL; only for reading ahead */
	bool is_fragment; /* it and others are being made with one part each of a job's ranks */
	bool ambiguous;	  /* two processes, or two communicators of one, claim a rank */
	/*
	 * One vertex stands for all ranks that have not made the awaited call, and one for all that
	 * are in no snapshot. So N ranks that wait for M others take N + M edges.
	 */
	struct vertex laggards, absent;
	size_t laggard_count;
	bool moving; /* one of its collectives advanced a step */
	bool begun;  /* some GPU has begun a collective that stands still */
	bool has_unreadable_fifo;
	bool receivers_named; /* name_receivers() has dealt with it */
	/* An end of a collective that waits for another rank; a begun or older one is preferred. */
	const struct end *blocked_end;
};

/* A process that has a trainer's rank. Before its set-up or after an abort it has no GPU. */
struct trainer_process {
	const struct seen_process *process;
	struct gpu *gpu; /* its first, or NULL */
	int rank;
	bool named;   /* as in struct gpu, where it has none */
	bool waiting; /* the same */
	/* Set by groups_build(). Its oldest overdue calls, which may be NULL: */
	const struct group_member *running; /* that the GPU has started, or may have */
	const struct group_member *queued;  /* that the GPU has not started */
	bool has_pending;		    /* overdue or not */
	bool awaits_peer; /* its running call lacks a rank, which has not made or not started it */
	bool is_tracked;  /* all its groups were read, and they list their unfinished calls */
	bool moved;	  /* a call was made or finished on one of them */
	bool is_root;
};

/* GPUs that communicators or one launch join. Until one has a communicator, only `trainers`. */
struct job_view {
	VEC(struct trainer_process *) trainers; /* by rank, each rank once */
	VEC(struct gpu *) gpus;
	VEC(struct communicator *) comms; /* the largest first */
	bool moving;			  /* some count or operation advanced */
	bool stuck;			  /* some GPU has work that stood still; both can be true */
	bool waits_in_cuda;		  /* some rank's CPU was seen to wait for its GPU */
};

struct host_ip {
	const char *ip;
	const struct run *run; /* NULL if hosts with different names have it */
};

/* A process that has communicators, and its stretch of `members_by_gpu`. */
struct process_members {
	const struct seen_process *process;
	struct member **members;
};

struct cluster {
	const struct fleet *fleet;
	VEC(const struct seen_process *) processes; /* less those that are superseded */
	VEC(const struct seen_process *)
	outsiders;		 /* those that were read, and have no communicator */
	VEC(struct host_ip) ips; /* sorted */
	VEC(struct member) members;
	VEC(struct communicator) comms;
	VEC(struct gpu) gpus;
	VEC(struct trainer_process) trainers;	/* by launch and rank */
	VEC(struct process_members) by_process; /* by run and pid */
	struct member **members_by_gpu;
	VEC(struct job_view) jobs;
};

/* Takes a fleet of snapshots after fleet_finish(). */
void cluster_build(struct cluster *cluster, const struct fleet *fleet);
void cluster_free(struct cluster *cluster);

/* The snapshot of the host with this address; NULL if no host has it, or several do. */
const struct run *cluster_snapshot_at(const struct cluster *cluster, const char *ip);
struct member *comm_member(const struct communicator *comm, int rank);
/* NULL if no snapshot has it. */
struct trainer_process *job_trainer(const struct job_view *job, int rank);
/* The GPU that stands for all of its job. */
struct gpu *gpu_job(struct gpu *gpu);
/* ends.c: gives the communicators their ends. */
void make_ends(struct cluster *cluster);
/* joining.c: makes one job of ranks that have joined with different unique ids. */
void join_fragments(struct cluster *cluster);
struct gpu *gpu_nvlink_group(struct gpu *gpu);
static inline const char *process_host(const struct seen_process *process)
{
	return run_host(process->run);
}

/* That of its first rank. */
static inline const struct seen_process *job_process(const struct job_view *job)
{
	return job->gpus.len ? job->gpus.items[0]->process : job->trainers.items[0]->process;
}

/*
 * The states of a communicator's members and ends lie far apart, one in each process. A large job's
 * rules would mostly wait for memory, so the loops ask for them ahead. Each array has this many
 * empty items after its last.
 */
enum { READ_AHEAD_ITEMS = 8 };

static ALWAYS_INLINE struct member *next_member(struct member *member,
						const struct communicator *comm)
{
	const struct member *later = member + READ_AHEAD_ITEMS,
			    *last = comm->members + comm->member_count;

	if (later >= last && comm->next)
		later = comm->next->members + (later - last);
	if (later->state) {
		__builtin_prefetch(&later->state->key);
		__builtin_prefetch(&later->state->moved);
		__builtin_prefetch(&later->state->connecting);
		__builtin_prefetch(&later->state->proxy);
		__builtin_prefetch(&later->process->state.cpu);
	}
	return member + 1;
}

static ALWAYS_INLINE struct end *next_end(struct end *end, const struct communicator *comm)
{
	const struct end *later = end + READ_AHEAD_ITEMS, *last = comm->ends + comm->end_count;

	if (later >= last && comm->next && comm->next->ends)
		later = comm->next->ends + (later - last);
	if (later->link) {
		__builtin_prefetch(later->link);
		__builtin_prefetch(&later->link->motion);
		__builtin_prefetch(&later->member->rank);
	}
	return end + 1;
}

#define for_each_member(member, comm)                           \
	for (struct member * (member) = (comm)->members;        \
	     (member) < (comm)->members + (comm)->member_count; \
	     (member) = next_member(member, comm))
#define for_each_end(end, comm)                                                                    \
	for (struct end * (end) = (comm)->ends; (end) && (end) < (comm)->ends + (comm)->end_count; \
	     (end) = next_end(end, comm))

/* Whether it, or its node, has an operation with all that it needs, which it may be holding up. */
static inline bool gpu_could_advance(const struct gpu *gpu)
{
	return gpu->unblocked || gpu->node_suspect;
}

static inline const struct cpu_state *gpu_cpu(const struct gpu *gpu)
{
	return &gpu->process->state.cpu;
}

/* The number by which text for people calls it: the trainer's, where that is known. */
static inline int member_number(const struct member *member)
{
	return member->gpu->trainer ? member->gpu->trainer->rank : member->rank;
}

static inline bool comm_is_one_node(const struct communicator *comm)
{
	return comm->members->state->local_ranks == comm->size;
}
