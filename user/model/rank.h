/* Who a rank is, and the one rule for its number in the job. */
#pragma once
#include "model/trainer.h"
#include <sys/types.h>

enum { NOT_KNOWN = -1 };

/* A rank, as far as it is known. With fewer members known it stands for a process or a host. */
struct rank_id {
	const char *host; /* not owned; NULL if it is not known */
	const char *ip;	  /* of a host that sent nothing, where its peers know that; else NULL */
	uint64_t comm;	  /* the hash of the communicator that `rank` is in, or 0 */
	pid_t pid;	  /* or 0 */
	int gpu;	  /* as nvidia-smi numbers it; this and the next two may be NOT_KNOWN */
	int rank;
	int job_rank;	 /* its rank in the communicator that comm_key_compare() puts first */
	int global_rank; /* the trainer's number for it, or NOT_KNOWN */
	enum rank_source rank_source; /* of that number */
	const char *group; /* the name of the process group that has `comm`, or NULL; not owned */
	/* Only the hang rules know these three. They are not owned, and may be NULL. */
	const struct thread_stack *thread; /* that tells most of where its process is */
	const struct gpu_state *hardware;
	const struct port_state *port; /* at its end of a broken link, or else one that is down */
	const struct rank_history *history; /* only in a recorded incident; likewise */
};

static inline struct rank_id rank_id_of(const char *host, pid_t pid)
{
	return (struct rank_id){ .host = host,
				 .pid = pid,
				 .gpu = NOT_KNOWN,
				 .rank = NOT_KNOWN,
				 .job_rank = NOT_KNOWN,
				 .global_rank = NOT_KNOWN };
}

static inline void rank_id_set_trainer(struct rank_id *who, const struct trainer *trainer)
{
	who->global_rank = trainer->source ? trainer->rank : NOT_KNOWN;
	who->rank_source = trainer->source;
}

/* The one number that stands for a GPU: the trainer's, else its rank in `comm`. */
static inline int leading_rank(const struct rank_id *who)
{
	return who->global_rank != NOT_KNOWN ? who->global_rank : who->rank;
}

/* What decides which of a rank's communicators stands for the job. */
struct comm_key {
	int size;
	uint32_t order; /* rises with each communicator that the process makes */
	uint64_t hash;
};

/*
 * The largest comes first, and of equal ones the one that was made first: that is a trainer's
 * world group. A hash changes from run to run, so it only settles what nothing else does.
 */
static inline int comm_key_compare(struct comm_key a, struct comm_key b)
{
	return COMPARE(b.size, a.size) ?: COMPARE(a.order, b.order) ?: COMPARE(a.hash, b.hash);
}

/* Long enough for a host name of any lawful length. */
struct phrase {
	char text[400];
};

/* Formats and cleans. */
struct phrase phrase(const char *format, ...) PRINTF(1);
/* The name of its group, or else the first 8 digits of its communicator's hash; "" for none. */
struct phrase comm_name_of(const struct rank_id *who);
/*
 * "rank 517 (n1, GPU 0, pid 811)" by the trainer's number. Where that is not known, "rank 2 (n1,
 * pid 811, GPU 0)" by the communicator's, with its group, and its job rank if that is another.
 */
struct phrase rank_phrase(const struct rank_id *who);
