/* Which processes a command looks at. */
#pragma once
#include "discover/process.h"

/* A process is selected when it passes every filter that is set. */
struct target {
	VEC(pid_t) pids;    /* these processes and their descendants */
	const char *cgroup; /* a folder of a cgroup file system, and those below it */
	const char *job;
	const char *debug_file;
};

typedef VEC(struct process) process_list;
typedef VEC(pid_t) pid_list;

/* Prints what is wrong and returns -errno if a named pid or cgroup is not there. */
int target_check(const struct target *target);

/*
 * The processes that the target may select now, by pid. It never blocks, so a job that only the
 * environment names is not ruled out yet: target_keeps() does that, once a process is examined.
 */
void target_list(const struct target *target, pid_list *pids);
bool target_selects(const struct target *target, pid_t pid);
bool target_keeps(const struct target *target, const struct process *process);

/*
 * Examines the selected processes, side by side, and keeps those that have a traceable library or
 * a problem, by pid. One that does not answer within `timeout_ns` is kept with that as its problem.
 */
void target_discover(const struct target *target, uint64_t timeout_ns, process_list *found);

/* One line saying that nothing traceable was found, and what to try. */
void target_report_nothing(const struct target *target);

int compare_pids(const void *a, const void *b);
void process_list_free(process_list *list);
