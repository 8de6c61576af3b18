/* What is wrong with each job, from snapshots alone. */
#pragma once
#include "diagnose/cluster.h"

enum verdict_kind {
	VERDICT_STOPPED,
	VERDICT_MISSING,
	VERDICT_PROXY_ERROR,
	VERDICT_MISMATCH,
	VERDICT_NETWORK_STALLED,
	VERDICT_NOT_LAUNCHED,
	VERDICT_GPU_STALLED,
	VERDICT_DEADLOCK,
	VERDICT_INCONCLUSIVE,
	VERDICT_HEALTHY,
	VERDICT_COUNT
};

enum { NOT_KNOWN = -1, MAX_LISTED = 1024 };

/* A rank, a host or a process, as far as it is known. Its texts are the cluster's. */
struct party {
	const char *host, *ip;	      /* or NULL */
	int pid, gpu, rank, job_rank; /* or NOT_KNOWN; the last in the job's largest communicator */
	const struct communicator *comm; /* that `rank` is in */
};

struct party_list {
	VEC(struct party) listed; /* the first MAX_LISTED */
	size_t count;
};

/* The channels on which one rank's data does not reach another. */
struct stalled_link {
	const struct end *send; /* of the first of them */
	uint64_t channels;	/* as bits */
};

struct victims {
	const struct communicator *comm;
	char *ranks; /* as ranges */
	size_t count;
};

struct verdict {
	enum verdict_kind kind;
	const struct job_view *job;	 /* NULL if no communicator was seen */
	const struct communicator *comm; /* where the evidence lies */
	bool fault;			 /* also when it is plain that the job hangs, but not why */
	uint64_t still_ns;		 /* for how long; 0 if that is not known */
	char *summary;
	const char *advice;
	struct party_list culprits, candidates;
	VEC(struct stalled_link) links;
	VEC(char *) evidence;
	VEC(struct victims) victims;
};

typedef VEC(struct verdict) verdict_list;

/* One verdict for each job of a linked cluster, the faults first; at least one. */
void verdicts_find(struct cluster *cluster, verdict_list *verdicts);
void verdicts_free(verdict_list *verdicts);

const char *verdict_name(enum verdict_kind kind);
void verdict_print(FILE *stream, const struct verdict *verdict);
json_t *verdict_json(const struct verdict *verdict);
