/* Which job a process belongs to. */
#pragma once
#include "base/base.h"

/* Each is cleaned text, or "" when the process has none. */
struct job {
	char slurm_job[24], slurm_step[24];
	char pod[40];	       /* Kubernetes pod UID */
	char container[68];    /* container id */
	char run_id[40];       /* torchrun's, in a process that has no Slurm job */
	bool from_environment; /* which a process can forge, unlike its cgroup */
};

/* The one name that stands for the job: Slurm job, else pod, else container, else run id; or "". */
const char *job_name(const struct job *job);
/* Whether --job ID selects it: a Slurm job or job.step, a pod UID, a container id's start, or a run
 * id. */
bool job_matches(const struct job *job, const char *id);
