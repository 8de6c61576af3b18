#include "discover/job.h"
#include "base/file.h"
#include "base/text.h"
#include <pthread.h>
#include <regex.h>
#include <string.h>

enum { SHORT_CONTAINER_ID = 12, MAX_ENVIRONMENT_BYTES = 1 << 20 };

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

static void take_variable(const char *entry, const char *prefix, char *value, size_t size)
{
	if (!strncmp(entry, prefix, strlen(prefix)))
		text_clean_into(value, size, entry + strlen(prefix));
}

void job_identify(pid_t pid, struct job *job)
{
	job_from_cgroup(pid, job);
	if (job->slurm_job[0])
		return;

	char *text = xreallocarray(NULL, MAX_ENVIRONMENT_BYTES, 1);
	ssize_t length = file_read(text, MAX_ENVIRONMENT_BYTES, "/proc/%d/environ", pid);
	for (ssize_t at = 0; at < length; at += strlen(text + at) + 1) {
		take_variable(text + at, "SLURM_JOB_ID=", job->slurm_job, sizeof(job->slurm_job));
		take_variable(text + at, "SLURM_STEP_ID=", job->slurm_step,
			      sizeof(job->slurm_step));
	}
	free(text);
	job->from_environment = job->slurm_job[0];
	if (!job->from_environment)
		job->slurm_step[0] = '\0';
}

const char *job_name(const struct job *job)
{
	return job->slurm_job[0] ? job->slurm_job : job->pod[0] ? job->pod : job->container;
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
	return length && (!strcasecmp(id, job->pod) || (length >= SHORT_CONTAINER_ID &&
							!strncasecmp(id, job->container, length)));
}

void job_put_json(json_t *record, const struct job *job)
{
	if (!job_name(job)[0])
		return;
	json_put_text(record, "job", job_name(job));
	if (job->slurm_step[0])
		json_put_text(record, "step", job->slurm_step);
	if (job->pod[0])
		json_put_text(record, "pod", job->pod);
	if (job->container[0])
		json_put_text(record, "container", job->container);
	json_put_text(record, "job_source", job->from_environment ? "environment" : "cgroup");
}
