/* The rules that find_hangs() tries in turn, and what they word their findings with. */
#pragma once
#include "analysis/hang/wait_graph.h"

/* The verdict on one job, while it is worked out. */
struct verdict {
	struct finding finding;
	const struct job_view *job;	 /* NULL if no communicator was seen */
	const struct communicator *comm; /* where the evidence lies */
};

/* Each returns whether it applies, and has then filled in the verdict. */
typedef bool rule(const struct cluster *cluster, struct verdict *verdict);
rule rule_stopped, rule_proxy_error, rule_mismatch, rule_network; /* faults.c */
rule rule_died, rule_unseen;					  /* absent.c */
rule rule_root, rule_unexplained;				  /* roots.c */
rule rule_deadlock;						  /* deadlock.c */

#define WHOLE_JOB_ADVICE \
	"Look at every rank of the job: `srun --overlap --jobid JOB ncclbpf snapshot | ncclbpf diagnose -`."

/* "AllReduce (Ring, Simple)" */
struct phrase operation_phrase(const struct end *end);
struct phrase channels_phrase(uint64_t channels);
struct phrase wait_phrase(const struct wait *edge);

void conclude(struct verdict *verdict, enum finding_kind kind, const char *advice,
	      const char *format, ...) PRINTF(4);
/* Keeps the first few lines. */
void add_evidence(struct verdict *verdict, const char *format, ...) PRINTF(2);

struct rank_id member_id(const struct verdict *verdict, const struct member *member);
/* As a rank of the verdict's communicator, or else of its own largest. */
struct rank_id gpu_id(const struct verdict *verdict, const struct gpu *gpu);

void list_rank(struct rank_list *list, struct rank_id who);
/* Lists it once, and so takes it out of the victims. */
void name_gpu(const struct verdict *verdict, struct rank_list *list, struct gpu *gpu);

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
