/* Finds which job a process belongs to. */
#pragma once
#include "model/job.h"
#include <sys/types.h>

/* From the cgroup alone, which does not wait for the process's memory. */
void job_from_cgroup(pid_t pid, struct job *job);
/* The same from the text of /proc/PID/cgroup. */
void job_parse_cgroups(const char *text, struct job *job);
/* From the cgroup and, where that names no Slurm job, the environment. */
void job_identify(pid_t pid, struct job *job);
/* Takes the names from a folder NAMESPACE_NAME_UID of the kubelet's, if it is of the job's pod. */
bool job_parse_pod_folder(const char *name, struct job *job);
