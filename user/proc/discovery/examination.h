/* Examines processes on threads of their own, since any of them may never answer. */
#pragma once
#include "proc/discovery/target.h"

/* What is known of a process before it is examined. */
struct suspect {
	pid_t pid;
	pid_t parent;	   /* whose examination `origin` comes from, or that needs none; or 0 */
	bool is_listed;	   /* by target_list(), just now */
	bool has_new_code; /* as in struct process_query */
};

enum examination_outcome {
	PROCESS_FOUND,
	PROCESS_UNWANTED,     /* it is gone, or the target does not select it */
	PROCESS_NEEDS_PARENT, /* it is a fork of process.parent, which is to be examined first */
	PROCESS_POSTPONED,    /* by a shortage, which process.problem tells of */
};

struct examination {
	struct task *task; /* NULL if no thread could be had, and then it is over */
	const struct target *target;
	struct suspect suspect;
	struct process origin; /* with a pid of 0 for none */
	uint64_t started_ns;

	/* Valid once it is over. */
	enum examination_outcome outcome;
	struct process process;
};

/* `origin` is copied, and may be NULL. */
struct examination *examination_start(const struct target *target, struct suspect suspect,
				      const struct process *origin);
/* Whether it is over by the deadline. 0 does not wait. */
bool examination_wait(struct examination *examination, uint64_t deadline_ns);
/* Over or not. */
void examination_release(struct examination *examination);

typedef VEC(struct process) process_list;

/*
 * Examines the selected processes, side by side, and keeps, by pid, those that have a traceable
 * library or a problem, and the ranks that have yet to load one. One that does not answer within
 * `timeout_ns` is kept with that as its problem. Returns 0, or -errno if the processes could not
 * all be listed.
 */
int target_discover(const struct target *target, uint64_t timeout_ns, process_list *found);
void process_list_free(process_list *list);
