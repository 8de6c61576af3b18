/* The members of a cgroup, and CPU quotas. */
#pragma once
#include "proc/status.h"

/* Appends the processes in this folder of a cgroup file system, and below it. 0 or -errno. */
int cgroup_list(const char *folder, pid_list *pids);

/*
 * Before quota_find(), and before any thread that is to call it starts. From a container it enters
 * the host's cgroup namespace. False if the host's cgroups stay out of sight.
 */
bool cgroups_see_host(void);
/*
 * The cpu.stat of the nearest cgroup above a thread that has a quota, as a new string; or NULL.
 * `is_unseen` tells that there may be one which cannot be seen from here.
 */
char *quota_find(pid_t pid, pid_t tid, bool *is_unseen);
/* For how long that cgroup has been throttled, summed over CPUs; 0 if it cannot be read. */
uint64_t quota_throttled_ns(const char *cpu_stat);
