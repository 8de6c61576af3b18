/* The rules that verdicts_find() tries in turn, and what they word their findings with. */
#pragma once
#include "diagnose/graph.h"
#include "diagnose/verdict.h"

/* Each returns whether it applies, and has then filled in the verdict. */
typedef bool rule(const struct cluster *cluster, struct verdict *verdict);
rule rule_stopped, rule_proxy_error, rule_mismatch, rule_network; /* faults.c */
rule rule_died, rule_unseen;					  /* absent.c */
rule rule_root, rule_unexplained;				  /* roots.c */
rule rule_deadlock;						  /* deadlock.c */

#define WHOLE_JOB_ADVICE \
	"Look at every rank of the job: `srun --overlap --jobid JOB ncclbpf snapshot | ncclbpf diagnose -`."

/* Long enough for a host name of any lawful length. */
struct phrase {
	char text[400];
};

struct phrase phrase(const char *format, ...) PRINTF(1);
/* "rank 2 (n1, pid 811, GPU 0)" */
struct phrase party_phrase(const struct party *party);
/* The same for one party; "ranks 2-3 on n1" or "40 ranks" for more. */
struct phrase parties_phrase(const struct party_list *parties);
/* "AllReduce (Ring, Simple)" */
struct phrase operation_phrase(const struct end *end);
struct phrase channels_phrase(uint64_t channels);
struct phrase wait_phrase(const struct wait *edge);

void conclude(struct verdict *verdict, enum verdict_kind kind, const char *advice,
	      const char *format, ...) PRINTF(4);
/* Keeps the first few lines. */
void add_evidence(struct verdict *verdict, const char *format, ...) PRINTF(2);

struct party member_party(const struct verdict *verdict, const struct member *member);
/* As a rank of the verdict's communicator, or else of its own largest. */
struct party gpu_party(const struct verdict *verdict, const struct gpu *gpu);
struct party host_party(const char *host);
void list_party(struct party_list *list, struct party party);
/* Lists it once, and so takes it out of the victims. */
void name_gpu(const struct verdict *verdict, struct party_list *list, struct gpu *gpu);

/* Whether a call into the network has failed. */
static inline bool member_failed(const struct member *member)
{
	return member->proxy.error || member->error || member->proxy.dropped_op;
}

static inline int member_error(const struct member *member)
{
	return member->proxy.error ?: member->error;
}
