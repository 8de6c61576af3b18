/* Which job a process belongs to. */
#pragma once
#include "model/trainer.h"

/*
 * What runs a command once on each node of a running Slurm job. In an allocation's shell, srun
 * would take the count of tasks from the environment and ignore --ntasks-per-node.
 */
#define ON_NODES_OF(job)                                                  \
	"env -u SLURM_NTASKS -u SLURM_NPROCS srun --overlap --jobid " job \
	" --ntasks-per-node 1 sudo "
#define ON_EVERY_NODE ON_NODES_OF("JOB")

/* Each is cleaned text, or "" when the process has none. */
struct job {
	/* The first is a number, or from Slurm 26.05 the SLUID that names the job's cgroup. */
	char slurm_job[24], slurm_step[24];
	char slurm_number[12]; /* beside a SLUID, from the environment */
	char pod[40];	       /* Kubernetes pod UID */
	char pod_namespace[64], pod_name[64];
	char container[68];    /* container id */
	char run_id[40];       /* torchrun's, in a process that has no Slurm job */
	bool from_environment; /* which a process can forge, unlike its cgroup */
};

/* The one name that stands for the job: Slurm job, else pod, else container, else run id; or "". */
const char *job_name(const struct job *job);
/*
 * Whether --job ID selects it: a Slurm job or job.step; a pod's UID or name; NAMESPACE/NAME, for
 * the pods whose names start with NAME and a dash; a container id's start; or a run id. Commas
 * separate several.
 */
bool job_matches(const struct job *job, const char *ids);

static inline bool job_has_sluid(const struct job *job)
{
	return job->slurm_job[0] == 's' && !job->from_environment;
}

/* Whether its name is that of a pod, and so differs between the pods of one job. */
static inline bool job_is_pod(const struct job *job)
{
	return job->pod[0] && !job->slurm_job[0];
}

/* What all of a job's processes have in common: its name, or for launched pods their namespace. */
const char *job_scope(const struct job *job, const struct trainer *trainer);
/* The trainer's `launch`, told apart from that of a like-named job in another namespace; or 0. */
uint64_t job_launch(const struct job *job, const struct trainer *trainer);
