/* The sentry's insides. All of it belongs to the sentry's thread, but for what `lock` guards. */
#pragma once
#include "base/task.h"
#include "model/fleet.h"
#include "recorder/last_stack.h"
#include "recorder/sentry.h"

struct watched_rank {
	struct rank_history history;
	struct watched_job *job;
	struct stack_sampler stacks;
	uint64_t seen_ns,
		untraced_ns; /* when it was first seen; since when it is not traced, or 0 */
	uid_t user;
	bool is_listed;			   /* by the tracer, in this turn */
	bool waits_by_verdict, is_culprit; /* by the latest look, until it next moves */
	bool is_written;		   /* its end is */
};

/* From a job's first snapshot or first abnormal end, until it goes on or is gone. */
struct open_incident {
	struct file_name name; /* of its latest snapshot; the id is 0 while there is none */
	uint32_t sequence;
	uint64_t still_ns;   /* as in struct recording */
	uint64_t seen_ns;    /* when its latest snapshot was kept, or 0 */
	uint64_t stirred_ns; /* when the job first moved again, or 0 */
	bool is_announced;
};

/* This host's processes of one job. Communicators and launches join them. */
struct watched_job {
	VEC(struct watched_rank *) ranks;
	uint64_t began_ns;
	uint64_t epoch_ns; /* the wall clock less now_ns(), the same in all of its files; or 0 */
	struct open_incident incident;

	uint64_t alive_ns; /* when a look last saw progress that the tracer cannot see, or 0 */
	uint64_t still_ns; /* the start of the standstill that is being timed */
	uint64_t due_ns;   /* when the next look is to end; UINT64_MAX for never */
	struct task *task;
	struct look *look; /* the task's */
};

struct sentry {
	struct sentry_options options;
	const struct target *target;
	struct tracer *tracer;
	struct store *store;	 /* or NULL */
	struct endings *endings; /* likewise */
	struct task *thread;
	VEC(struct watched_job *) jobs;
	struct hashmap rank_of_pid; /* those that have not ended, or are still traced */
	VEC(struct task *) hooks;
	size_t looks;

	pthread_mutex_t lock;
	pthread_cond_t wake;
	_Atomic bool is_stopping;
	standing_list standings;
};

static inline bool rank_lives(const struct watched_rank *rank)
{
	return !rank->history.end.time_ns && !rank->untraced_ns;
}

/* jobs.c */
/* Brings the ranks and the jobs up to date with the tracer and with the kernel. */
void jobs_update(struct sentry *sentry, uint64_t now);
void job_drop_rank(struct sentry *sentry, struct watched_rank *rank);
void job_free(struct sentry *sentry, struct watched_job *job);
/* Since when it has stood still; 0 if none of its processes lives. */
uint64_t job_still_ns(const struct watched_job *job);
/* Whether any of its processes is known to be a rank. */
bool job_has_ranks(const struct watched_job *job);
/* Whether all its ranks are on this host. */
bool job_is_whole(const struct watched_job *job);
void job_add_standings(const struct watched_job *job, uint64_t now, standing_list *standings);

/* looks.c */
/* Starts and finishes the job's looks. Returns when it next has something to do. */
uint64_t looks_step(struct sentry *sentry, struct watched_job *job, uint64_t now);
void look_give_up(struct sentry *sentry, struct watched_job *job);

/* incident.c */
/* Keeps the snapshot, in an incident that it opens if need be. Gives the store's ticket, or 0. */
uint64_t incident_add_snapshot(struct sentry *sentry, struct watched_job *job,
			       struct run *snapshot);
/* Writes down ends, and closes the incident of a job that goes on. False once the job is over. */
bool incident_step(struct sentry *sentry, struct watched_job *job);
