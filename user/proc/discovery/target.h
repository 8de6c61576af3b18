/* Which processes a command looks at. */
#pragma once
#include "proc/discovery/process.h"
#include "proc/status.h"

/* A process is selected when it passes every filter that is set. */
struct target {
	VEC(pid_t) pids;    /* these processes and their descendants */
	const char *cgroup; /* a folder of a cgroup file system, and those below it */
	const char *job;
	const char *debug_file;
	bool any_program; /* also one that has no traceable library */
};

/* Prints what is wrong and returns -errno if a named pid or cgroup is not there. */
int target_check(const struct target *target);

/*
 * The processes that the target may select now, by pid. It reads no environment, so a job that only
 * that names is not ruled out yet: target_keeps() does that, once a process is examined. 0 or
 * -errno.
 */
int target_list(const struct target *target, pid_list *pids);
/* The same for one process: 1 if it may, 0 if not, or the -errno of a shortage. */
int target_selects(const struct target *target, pid_t pid, bool is_listed);
bool target_keeps(const struct target *target, const struct process *process);

/* One line saying that nothing traceable was found, and what to try. */
void target_report_nothing(const struct target *target);
