/* Which job a process belongs to. */
#pragma once
#include "base/json.h"
#include <sys/types.h>

/* Each is cleaned text, or "" when the process has none. */
struct job {
	char slurm_job[24], slurm_step[24];
	char pod[40];	       /* Kubernetes pod UID */
	char container[68];    /* container id */
	bool from_environment; /* which a process can forge, unlike its cgroup */
};

/* From the cgroup alone. Never blocks. */
void job_from_cgroup(pid_t pid, struct job *job);
/* The same from the text of /proc/PID/cgroup. */
void job_parse_cgroups(const char *text, struct job *job);
/* From the cgroup and, where that names no Slurm job, the environment. May block. */
void job_identify(pid_t pid, struct job *job);

/* The one name that stands for the job: Slurm job, else pod, else container; or "". */
const char *job_name(const struct job *job);

/* Whether --job ID selects it: a Slurm job or job.step, a pod UID, or a container id's start. */
bool job_matches(const struct job *job, const char *id);

/* Adds "job", "step", "pod", "container" and "job_source" to a record, where known. */
void job_put_json(json_t *record, const struct job *job);
