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

bool job_matches(const struct job *job, const char *id)
{
	const char *scheme_end = strstr(id, "://"); /* kubectl prints containerd://ID */

	if (scheme_end)
		id = scheme_end + 3;
	size_t length = strlen(id), job_length = strlen(job->slurm_job);

	if (job_length && !strncmp(id, job->slurm_job, job_length) &&
	    (!id[job_length] ||
	     (id[job_length] == '.' && !strcasecmp(id + job_length + 1, job->slurm_step))))
		return true;
	if (job->run_id[0] &&
	    (length >= SHORT_ID ? !strncmp(id, job->run_id, MIN(length, sizeof(job->run_id) - 1))
				: !strcmp(id, job->run_id)))
		return true;
	return length && (!strcasecmp(id, job->pod) ||
			  (length >= SHORT_ID && !strncasecmp(id, job->container, length)));
}
