/*
 * The rules that find_hangs() tries in turn, and the helpers with which they word a verdict.
 *
 * A diagnosis has four stages:
 *
 *   job_graph.c    joins the snapshots: ranks into communicators, ends into connections
 *   waits.c        turns each operation that stands still into a wait edge, "A waits for B"
 *   wait_graph.c   finds the vertices and the cycles at which those edges end
 *   the rules      are tried in the order of hang.c; the first that applies gives the verdict
 *
 * A root is a GPU at which the waits end. A victim is one that only waits.
 *
 * Worked example. Three ranks, each alone on its host, form the ring 0 -> 1 -> 2 -> 0 on one
 * channel. An AllReduce among them is 4 chunks of 4 steps on each connection. Two have finished, so
 * the third has the steps from 32 to 48. Ranks 0 and 2 have launched it, and rank 1 has not. The
 * ends show this (struct nccl_op explains the counters):
 *
 *   end               base  posted  transmitted  done   op_wait()
 *   0 sends to 1        32      16            8     8   OP_ROOM_UNUSED
 *   0 receives from 2   32      12            4     4   OP_NO_DATA
 *   1 sends to 2        finished at step 32             OP_FINISHED
 *   1 receives from 0   finished at step 32             OP_FINISHED
 *   2 sends to 0        32      12            4     4   OP_ROOM_UNUSED
 *   2 receives from 1   32       8            0     0   OP_NO_DATA
 *
 * Both pending sends wait for their own GPU, but that does not make those GPUs faulty. A rank of a
 * ring sends one chunk of its own, and then one for each that it receives. Rank 2 has received none
 * and sent one, and rank 0 has received one and sent two. So each has done all that it can
 * (ring_is_unblocked() is false), and waits for its receive:
 *
 *   0 -> 2              WAIT_DATA: rank 2 is in the same operation, and has sent no more
 *   2 -> 1              WAIT_CALL: rank 1's end has not been given this operation
 *   0 -> laggards -> 1  WAIT_CALL: rank 1 has handed 2 collectives to its proxy, not 3
 *
 * No process is stopped or absent, no proxy has failed, and the two ends of each connection agree,
 * so the first rules do not apply. rule_root() finds that edges lead to rank 1 and none leaves it:
 * it is the root. Its strongest incoming edge is WAIT_CALL, so the verdict is not-launched, with
 * rank 1 as the culprit and ranks 0 and 2 as the victims.
 *
 * Had rank 1 launched the call, with 8 steps arrived from rank 0 and none read or sent, its work
 * would be unblocked. It would be the root again, and the verdict would be gpu-stalled.
 */
#pragma once
#include "analysis/hang/groups.h"
#include "analysis/hang/wait_graph.h"

/* The verdict on one job, while it is worked out. */
struct verdict {
	struct finding finding;
	const struct job_view *job; /* NULL if none was seen */
	struct job_groups *groups;  /* of that job */
	/* The communicator that has the evidence; NULL in a job that has none. */
	const struct communicator *comm;
	/* Where PyTorch has the evidence: one waiting rank's part of the group, and its call. */
	const struct process_group *group;
	const struct torch_work *work;
	bool is_rccl;	 /* so its advice names AMD's tools */
	bool blames_cpu; /* the culprit's own code is the cause, so its stack says what to do */
};

/* Each returns whether it applies, and has then filled in the verdict. */
typedef bool rule(const struct cluster *cluster, struct verdict *verdict);
rule rule_stopped;			 /* stopped.c */
rule rule_proxy_error;			 /* proxy_error.c */
rule rule_mismatch;			 /* mismatch.c */
rule rule_network;			 /* network.c */
rule rule_died, rule_unseen;		 /* absent.c */
rule rule_root;				 /* roots.c */
rule rule_unexplained, rule_all_waiting; /* unexplained.c */
rule rule_unstarted, rule_unfinished;	 /* progress.c */
rule rule_timed_out;			 /* aborting.c */
rule rule_late_rank, rule_rendezvous;	 /* rendezvous.c */
rule rule_pending_work;			 /* pending_work.c */
rule rule_unlike_work;			 /* unlike_work.c */
rule rule_crossed_work;			 /* crossed_work.c */
rule rule_stuck_work;			 /* stuck_work.c */
rule rule_awaited_work;			 /* awaited_work.c */
rule rule_deadlock;			 /* deadlock.c */

/* Of set-up and teardown. */
rule rule_unlike_networks, rule_unlike_settings; /* differences.c */
rule rule_joined_apart, rule_all_joined;	 /* joining.c */
rule rule_split, rule_shrink;			 /* splits.c */
rule rule_connect;				 /* connections.c */
rule rule_crossed_exchange;			 /* exchanges.c */
rule rule_teardown;				 /* teardown.c */

/* Tells of the absent ranks of the verdict's communicator. If few, they are its first candidates.
 */
void suspect_absent(const struct cluster *cluster, struct verdict *verdict);

/* Adds a verdict for each job whose ranks wait in the store without a number; unnumbered.c. */
void judge_unnumbered(const struct cluster *cluster, finding_list *findings);

/* For a job to which no rule applies. */
void conclude_quiet(struct verdict *verdict);

/* Whether its GPU's own counters are on, and were watched for long enough to say so. */
bool progress_stood_still(const struct member *member);

/* Once a fault is concluded: adds its victims, where they wait, and for how long. */
void describe_scene(const struct cluster *cluster, struct verdict *verdict);
/* For any verdict: adds the network, differences, warnings, and what else ails the ranks named. */
void describe_circumstances(const struct cluster *cluster, struct verdict *verdict);
/* Once the verdict is concluded: puts the real pid, host and job id into its advice. */
void fill_in_advice(const struct cluster *cluster, struct verdict *verdict);

#define CPU_ADVICE \
	"See what its CPU is doing, with {stacks}: a data loader, a lock or a branch is usual."
#define GPU_ADVICE \
	"Run nvidia-smi and look for an Xid in dmesg on {host}; if the GPU is well, an earlier kernel or event holds up its stream."
#define PROGRESS_COUNTERS_ADVICE \
	"With NCCL 2.32 or later, start jobs with NCCL_PROGRESS_COUNTERS=1 to make each GPU's progress visible."
#define WHOLE_JOB_ADVICE                                \
	"Look at every rank of the job: `" ON_NODES_OF( \
		"{job}") "ncclbpf snapshot 2>&1 | ncclbpf diagnose -`."

/* "AllReduce (Ring, Simple)" */
struct phrase operation_phrase(const struct end *end);
struct phrase channels_phrase(channel_set channels);
struct phrase wait_phrase(const struct wait *edge);

/*
 * In `advice`, {pid}, {host} and {job} stand for those of the first rank that the verdict names.
 * {stacks} and {all stacks} stand for the command that shows its main thread, or all its threads.
 */
void conclude(struct verdict *verdict, enum finding_kind kind, const char *advice,
	      const char *format, ...) PRINTF(4);

/* The same for culprits whose own code keeps them from a call or a rendezvous. */
void conclude_cpu_late(struct verdict *verdict, enum finding_kind kind, const char *format, ...)
	PRINTF(3);
void conclude_not_launched(struct verdict *verdict, struct phrase who);

enum { MAX_EVIDENCE = 10 };

/* Adds a line of evidence, unless the verdict has MAX_EVIDENCE of them. */
void add_evidence(struct verdict *verdict, const char *format, ...) PRINTF(2);

struct rank_id member_id(const struct verdict *verdict, const struct member *member);
/* Numbers the GPU by its rank in the verdict's communicator, or else in its own largest. */
struct rank_id gpu_id(const struct verdict *verdict, const struct gpu *gpu);

/* Whether it numbers its ranks as the trainer does. */
bool comm_is_world(const struct communicator *comm);
/* With as much as is known of a rank of this communicator that no snapshot shows in it. */
struct rank_id absent_rank_id(const struct verdict *verdict, const struct communicator *comm,
			      int rank);
/* "rank 3", by the trainer's number; or, where that is not known, "rank 1 of mesh_tp". */
struct phrase comm_rank_phrase(const struct communicator *comm, int rank);
/* Its group's name, or else "communicator 6a7a5bc3". */
struct phrase comm_phrase(const struct communicator *comm);

void list_rank(struct rank_list *list, struct rank_id who);
/* Adds the GPU to the list unless the verdict names it already. A named GPU is no victim. */
void name_gpu(const struct verdict *verdict, struct rank_list *list, struct gpu *gpu);

void name_trainer(const struct verdict *verdict, struct rank_list *list,
		  struct trainer_process *trainer);

/* Whether a call into the network has failed. */
static inline bool member_failed(const struct member *member)
{
	return member->state->proxy.error || member->state->error ||
	       member->state->proxy.dropped_op;
}

static inline int member_error(const struct member *member)
{
	return member->state->proxy.error ?: member->state->error;
}
