/*
 * How fast the traced jobs run: their steps, their groups' bandwidth and their links. It comes from
 * the readings of one host or of many, and points into them. docs/steps.md and docs/links.md give
 * the methods.
 */
#pragma once
#include "analysis/findings.h"

typedef VEC(const struct reading *) reading_refs;

/* One GPU of one process, with all its communicators. Shares are of the sampled time. */
struct traced_gpu {
	const struct rank_timing *timing; /* in the communicator that numbers it in its job */
	const struct reading *reading;
	const struct profile *profile; /* or NULL */
	struct traced_job *job;
	struct traced_gpu *leader; /* while jobs are found */
	bool is_told;		   /* its arrivals can be told in some communicator */
	double inside;		   /* the most in any one of them */
	double lateness; /* the most by which it is inside less than that one's usual rank */
	double runnable; /* of its most starved proxy */
};

/* GPUs that communicators join. Shares are of the time of its mean GPU. */
struct traced_job {
	const struct rank_id *who; /* a rank of its largest communicator */
	const struct job *job;
	int size; /* of that communicator */
	size_t gpus;
	const struct step_series *series; /* of a typical GPU; NULL if no period was found */
	struct step_statistics steps;
	double inside,
		transfer; /* in collectives that cross the network; after the last rank came */
	const char *why_undivided, *why_no_transfer; /* NULL if the first, or both, are known */
};

/* A job's communicators that have the same name, size and number of nodes, such as its mesh_dp. */
struct comm_class {
	const struct traced_job *job;
	const struct rank_timing *first;
	size_t comms, ranks;
	double calls, payload;	 /* a second, of a mean GPU of the job */
	double inside, transfer; /* as in struct traced_job */
	double busbw;		 /* bytes a second, of its median communicator */
	const char *why_no_busbw;
};

struct traced_comm {
	const struct rank_timing *const *ranks; /* by rank */
	size_t count;
	struct comm_class *class; /* NULL if it made no call */
	/* Shares of the time: its usual rank's inside collectives; that after the last has come. */
	double inside, transfer;
	bool is_told, is_whole;
	double busbw;
	const char *why_no_busbw;
};

struct judged_link {
	const struct link_end *sender, *receiver; /* the second may be NULL */
	const struct rank_timing *from, *to;	  /* likewise */
	const struct traced_comm *comm;
	const struct traced_gpu *proxy; /* whose process sends: with PXN not that of `from` */
	double busy_ns;			/* the best estimate */
	double sure_ns;			/* the part of it that no late receiver can have caused */
	double rate, peers_rate; /* as in struct slow_link_evidence, and so are these three */
	double slowness, share;
	size_t peers; /* the like links with which it was compared */
	bool is_slow;
};

struct performance {
	VEC(struct traced_gpu) gpus;	  /* in the order of the readings */
	VEC(struct traced_job *) jobs;	  /* the one with most GPUs first */
	VEC(struct traced_comm) comms;	  /* by hash */
	VEC(struct comm_class *) classes; /* by job, and then the largest first */
	VEC(struct judged_link) links;	  /* the slow ones first, and of those the costliest */
	timing_refs timings;		  /* which the communicators' `ranks` point into */
	struct hashmap gpu_of_key;
};

void performance_make(struct performance *performance, const reading_refs *readings);
void performance_free(struct performance *performance);
/* NULL if there is none. */
struct traced_gpu *performance_gpu(const struct performance *performance,
				   const struct rank_id *who);
const struct traced_comm *performance_comm(const struct performance *performance, uint64_t hash);
/* "mesh_dp", or "8 ranks on 2 nodes". */
struct phrase comm_class_phrase(const struct comm_class *class);

/*
 * Takes what find_stragglers() has found, and nothing else. Gives each its cause, and adds the slow
 * links. A slow link makes no straggler, and a straggler no slow link.
 */
void performance_find(const struct performance *performance, finding_list *findings);
/* Every finding that one node's reading supports, sorted. */
void find_in_reading(const struct reading *reading, finding_list *findings);
/* Gives the reading the figures, and a note on the links that could not be judged. */
void performance_give(const struct performance *performance, struct reading *reading);
/* The same for one host's reading, from its own performance. It marks the typical series. */
void reading_work_out(struct reading *reading);

/* Its parts. */
void transfers_work_out(struct performance *performance); /* transfer.c */
void link_rates_judge(struct performance *performance, const reading_refs *readings); /* links.c */
void find_slow_links(const struct performance *performance,
		     finding_list *findings); /* slow_links.c */
void explain_lateness(const struct performance *performance,
		      struct finding *finding); /* causes.c */
