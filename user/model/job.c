#include "model/job.h"
#include <string.h>

enum { SHORT_ID = 12 }; /* as much of a long id as `list` shows */

const char *job_name(const struct job *job)
{
	return job->slurm_job[0]   ? job->slurm_job
	       : job->pod[0]	   ? job->pod
	       : job->container[0] ? job->container
				   : job->run_id;
}

/* Whether the id is the Slurm job of this name, or its step. */
static bool is_slurm_job(const char *id, const char *name, const char *step)
{
	size_t length = strlen(name);

	return length && !strncasecmp(id, name, length) &&
	       (!id[length] || (id[length] == '.' && !strcasecmp(id + length + 1, step)));
}

static bool is_pod_name(const struct job *job, const char *id)
{
	size_t length = strlen(job->pod_namespace);

	if (!*job->pod_name || strncmp(id, job->pod_namespace, length) != 0 || id[length] != '/')
		return *job->pod_name && !strcmp(id, job->pod_name);
	id += length + 1;
	length = strlen(id);
	return length && !strncmp(id, job->pod_name, length) && strchr("-", job->pod_name[length]);
}

static bool has_id(const struct job *job, const char *id)
{
	const char *scheme_end = strstr(id, "://"); /* kubectl prints containerd://ID */

	if (scheme_end)
		id = scheme_end + 3;
	size_t length = strlen(id);

	if (is_slurm_job(id, job->slurm_job, job->slurm_step) ||
	    is_slurm_job(id, job->slurm_number, job->slurm_step) || is_pod_name(job, id))
		return true;
	if (job->run_id[0] &&
	    (length >= SHORT_ID ? !strncmp(id, job->run_id, MIN(length, sizeof(job->run_id) - 1))
				: !strcmp(id, job->run_id)))
		return true;
	return length && (!strcasecmp(id, job->pod) ||
			  (length >= SHORT_ID && !strncasecmp(id, job->container, length)));
}

bool job_matches(const struct job *job, const char *ids)
{
	bool matches = has_id(job, ids);

	for (const char *id = ids; !matches && strchr(ids, ',') && *id; id += *id == ',') {
		char *one = xasprintf("%.*s", (int)strcspn(id, ","), id);

		matches = *one && has_id(job, one);
		id += strlen(one);
		free(one);
	}
	return matches;
}

const char *job_scope(const struct job *job, const struct trainer *trainer)
{
	return job_is_pod(job) && trainer->launch ? job->pod_namespace : job_name(job);
}

uint64_t job_launch(const struct job *job, const struct trainer *trainer)
{
	return trainer->launch ? scramble_text(trainer->launch, job->pod_namespace) : 0;
}
