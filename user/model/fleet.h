/* What many hosts have printed, as it was read: the input of `diagnose` and of `report`. */
#pragma once
#include "base/hashmap.h"
#include "model/finding.h"
#include "model/history.h"
#include "model/process_state.h"
#include "model/reading.h"
#include "model/stack_table.h"
#include <stdatomic.h>

enum run_kind { RUN_OF_SNAPSHOT, RUN_OF_TRACE, RUN_KIND_COUNT };

/* A process in a snapshot. */
struct seen_process {
	struct process_state state;
	struct run *run;
	bool described;		  /* its own record came */
	int64_t records_promised; /* of communicators and links */
	VEC(uint64_t) records;	  /* a number for each that came, equal for repeats */
	bool has_all_records;	  /* so that list has been freed */
	size_t stacks_promised;	  /* how many threads' stacks were written */
	/* Set by fleet_finish(). */
	bool incomplete;   /* so what is not there is no evidence */
	bool lost_records; /* which is one reason for that */
	bool superseded;   /* by a better snapshot of it; or it is not of the chosen job */
	bool has_shrunk;   /* a communicator that it shrank has been left out */
};

/* The output of one command on one host: a snapshot, or the end of a trace. */
struct run {
	enum run_kind kind;
	uint64_t id;
	uint64_t position;   /* in the input, of its first record */
	char *host;	     /* NULL if every record that names it was lost */
	bool has_header;     /* its first record came, which has the next three */
	uint64_t wall_ns;    /* when it ended */
	uint64_t elapsed_ns; /* for how long it was to watch, or has traced */
	int64_t promised;    /* the processes of a snapshot; the records of a trace */

	/* Of a snapshot. */
	uint64_t watched_ns;
	bool whole_node; /* no option chose the processes */
	VEC(char *) ips;
	VEC(struct seen_process *) processes;
	struct recording *recording; /* if the recorder wrote it, perhaps with no snapshot */

	/* Of a trace. */
	struct reading reading;
	finding_list findings;
	/* The numbers of its records that came: all from 1 up to this, and then these. */
	int in_order;
	struct hashmap others;

	/* Set by fleet_finish(). */
	bool complete;	 /* none of its records was lost */
	bool has_gaps;	 /* for that or another reason, a rank may be there and not show */
	bool superseded; /* by another trace that has one of its processes */
	size_t traced;	 /* the processes of the chosen job that it has; 0 if it is superseded */
};

typedef VEC(struct run *) run_list;

enum { FLEET_SHARDS = 64 };

struct fleet {
	enum run_kind kind; /* that is wanted; records of the other are only counted */
	run_list runs;
	run_list recorded; /* fleet_finish() moves the recorder's here, as they are of many times */

	/* While it is read. The shards' pools last until it is freed. */
	struct shard *shards;
	atomic_size_t process_count, row_count; /* for the limits on input */
	struct stack_set stacks;
	pthread_mutex_t lock; /* guards the next two */
	struct hashmap libraries;
	struct hashmap settings; /* by id */

	VEC(char *) counting_hosts; /* that printed counters; with repeats */
	bool has_other_runs;	    /* of the kind that is not wanted */
	bool has_reports;	    /* the output of `report` itself */
	bool local;		    /* it was read on this node, and not from files */
	bool hosts_failed;	    /* the fan-out tool said so of some */
	VEC(char *) silent_hosts;   /* those that it could not reach, and that sent nothing */
	bool has_ended;		    /* its processes are known to be gone */
};

struct seen_process *run_add_process(struct run *run, pid_t pid);

/* Sets `has_all_records` if that is so by now. */
void process_count_records(struct seen_process *process);

/*
 * Once, after the last record. Finds what was lost, and drops what came twice. It keeps only the
 * processes of `job`, unless that is NULL. Leaves the runs in the order of their hosts.
 */
void fleet_finish(struct fleet *fleet, const char *job);
/* The last part of that, for a fleet that borrows recorded snapshots. No run may be in two such. */
void fleet_merge(struct fleet *fleet);

/* Gives the timings and the findings of a trace their numbers in the job and the trainer's. */
void run_number_ranks(struct run *run);
void run_free(struct run *run);
void fleet_free(struct fleet *fleet);

static inline const char *run_host(const struct run *run)
{
	return run->host ?: "(unknown host)";
}
