/*
 * The traced ranks, and the nodes that they form. Each process has a sampler of its own, and what a
 * rank waits for shows only in the samples of its whole node. So a rank's sample waits here for
 * those of its neighbours, and the last to come has them all judged and added to the rows.
 *
 * The tracer's lock guards all this.
 */
#pragma once
#include "analysis/arrivals.h"
#include "analysis/pauses.h"
#include "analysis/slow_log.h"
#include "analysis/steps/step_log.h"
#include "trace/engine.h"

enum {
	GPU_PLACES = 64,
	MAX_WATCHED_CALLS = 16,
	/* A stage of a pipeline sends to two others. A rank that sends to more is in an all-to-all.
	 */
	ALL_TO_ALL_PEERS = 3,
};

/* What the ranks of one GPU, in all its communicators, say of it. */
struct sampled_gpu {
	uint32_t holders; /* communicators in which it may be waiting */
	/* When it last made each kind of call that may wait unseen, over NVLink. */
	uint64_t exchanged_ns[EXCHANGES_OTHER + 1];
	int number; /* set with its first step count */
	struct step_log steps;
};

/* Keyed stats that are read at each sample. They may have been given to another key since. */
struct watched_stats {
	const struct keyed_stats *stats;
	struct stats_key key;
	uint64_t count, moved_ns;
};

/* The time that a sample stands for. */
struct sample_weight {
	uint64_t ns;
	/* Before that, while the proxy rested: the time that was surely idle, and the rest. */
	uint64_t idle_ns, unseen_ns;
};

/* One rank of one communicator, known from its calls or from samples. */
struct rank {
	struct rank_id who;
	struct sampler *sampler;
	struct account *account;     /* NULL until it is sampled, and once it is gone */
	struct sampled_proxy *proxy; /* or NULL */
	uint64_t called_ns;	     /* when we last heard of a call */
	bool has_unsettled_calls;
	uint64_t gone_ns; /* when it was found to be destroyed, or 0 */
	uint64_t launched;

	/* The rest is in use while it has an account. */
	struct traced_node *node;
	uint64_t numbers[FUNC_COLLECTIVE_COUNT]; /* `launched` by kind */
	bool was_numbered; /* its last calls were, and the proxy's count may follow a sample later
			    */
	struct local_rank local;
	struct calling_rank calling;
	struct slow_log slow;
	/* Its process's `moved_ns`, and its own sampled time, inside and absent, when that changed.
	 */
	uint64_t moved_ns, moved_sampled_ns, moved_inside_ns, moved_absent_ns;
	uint64_t completed, stepped_proxied; /* its step log's count; `proxied` a sample ago */
	bool holds_by_ops, holds_by_node;    /* either makes it one of its GPU's holders */

	/* Of its samples since the node was last judged. */
	uint32_t waiting_samples;
	struct sample_weight weight;
	uint64_t proxy_idle_ns; /* the part in which its proxy was idle */
	bool has_slept, has_other_ops, has_missed_calls;

	VEC(struct watched_stats) calls;	      /* its sends, receives and all-to-alls */
	struct watched_stats peers[ALL_TO_ALL_PEERS]; /* the first that it has sent to */
	uint64_t exchanged_parts; /* receives, and for an all-to-all one with each rank */
	uint32_t window;	  /* its tracee's, at the last sample */
};

/* The traced ranks of one communicator on one of NCCL's nodes. */
struct traced_node {
	uint64_t comm, number; /* its key */
	bool has_network;
	VEC(struct rank *) ranks;
	struct local_node local;
	calling_ranks calling;
	struct pause pause;
};

/* nodes.c */
void node_join(struct rank *rank, const struct comm_state *comm);
void node_leave(struct rank *rank);
void rank_set_holds(struct rank *rank, bool by_ops, bool by_node);
/* If every rank that is being sampled has a sample waiting, judges those and adds them to the rows.
 */
void node_judge(struct traced_node *node, uint64_t time_ns);

/* exchanges.c */
/* Gives new keyed stats to the rank that they tell of. False if that is not known yet. */
bool exchanges_watch(struct sampler *sampler, const struct watched_stats *watched);
/* Reads them. Returns whether the rank has called a send or a receive since the last time. */
bool exchanges_read(struct rank *rank, uint64_t time_ns);
/* Whether exchanges_watch() has a use for stats with this key. */
bool exchanges_want(const struct stats_key *key);
