/* The members of a cgroup, and CPU quotas. */
#pragma once
#include "proc/status.h"

/* Appends the processes in this folder of a cgroup file system, and below it. 0 or -errno. */
int cgroup_list(const char *folder, pid_list *pids);

/* The cpu.stat of the nearest cgroup above a thread that has a quota, as a new string; or NULL. */
char *quota_find(pid_t pid, pid_t tid);
/* For how long that cgroup has been throttled, summed over CPUs; 0 if it cannot be read. */
uint64_t quota_throttled_ns(const char *cpu_stat);
