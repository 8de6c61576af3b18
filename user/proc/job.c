#include "proc/job.h"
#include "base/file.h"
#include "base/text.h"
#include "proc/status.h"
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

/*
 * The first match on a line is the outermost folder, which the scheduler made. A process with a
 * delegated cgroup can only add folders below it.
 */
static regex_t slurm_job, slurm_step, pod, container;

static void compile_patterns(void)
{
	const int flags = REG_EXTENDED | REG_NEWLINE;

	regcomp(&slurm_job, "slurm[^/]*(/uid_[0-9]+)?/job_([0-9]+)(/|$)", flags);
	regcomp(&slurm_step, "/job_([0-9]+)/step_([0-9a-z]+)(/|$)", flags);
	regcomp(&pod, "([/-])pod([0-9a-f]{8}([-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})", flags);
	regcomp(&container, "([/:-])([0-9a-f]{64})(\\.scope|/|$)", flags);
}

/* Each pattern holds the id in its second group. */
static void extract(const regex_t *pattern, const char *text, char *id, size_t size)
{
	regmatch_t groups[3];

	if (!regexec(pattern, text, ARRAY_LEN(groups), groups, 0))
		snprintf(id, size, "%.*s", groups[2].rm_eo - groups[2].rm_so,
			 text + groups[2].rm_so);
}

/* A copy without what lies below a user's own systemd, where that user names the folders. */
static char *without_user_folders(const char *text)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strstr(at, "/user@"));)
		memset(at, ' ', strcspn(at, "\n"));
	return copy;
}

void job_parse_cgroups(const char *text, struct job *job)
{
	static pthread_once_t compiled = PTHREAD_ONCE_INIT;
	char *trusted = without_user_folders(text);

	pthread_once(&compiled, compile_patterns);
	*job = (struct job){ 0 };
	extract(&slurm_job, trusted, job->slurm_job, sizeof(job->slurm_job));
	if (job->slurm_job[0])
		extract(&slurm_step, trusted, job->slurm_step, sizeof(job->slurm_step));
	extract(&pod, trusted, job->pod, sizeof(job->pod));
	for (char *mark; (mark = strchr(job->pod, '_'));) /* systemd's spelling of a dash */
		*mark = '-';
	/* A rootless container is there by right. */
	extract(&container, text, job->container, sizeof(job->container));
	free(trusted);
}

void job_from_cgroup(pid_t pid, struct job *job)
{
	char text[8192];

	file_read(text, sizeof(text), "/proc/%d/cgroup", pid);
	job_parse_cgroups(text, job);
}

void job_identify(pid_t pid, struct job *job)
{
	static const char *const names[] = { "SLURM_JOB_ID", "SLURM_STEP_ID",
					     "TORCHELASTIC_RUN_ID" };
	char *values[ARRAY_LEN(names)];

	job_from_cgroup(pid, job);
	if (job->slurm_job[0])
		return;
	environment_read(pid, names, values, ARRAY_LEN(names));
	text_clean_into(job->slurm_job, sizeof(job->slurm_job), values[0] ?: "");
	job->from_environment = job->slurm_job[0];
	if (job->from_environment)
		text_clean_into(job->slurm_step, sizeof(job->slurm_step), values[1] ?: "");
	else if (values[2] && strcmp(values[2], "none") != 0) /* which is torchrun's default */
		text_clean_into(job->run_id, sizeof(job->run_id), values[2]);
	job->from_environment |= job->run_id[0] && job_name(job) == job->run_id;
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		free(values[i]);
}
