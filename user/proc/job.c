#include "proc/job.h"
#include "base/file.h"
#include "base/text.h"
#include "model/rank.h"
#include "proc/status.h"
#include <dirent.h>
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

/*
 * The first match on a line is the outermost folder, which the scheduler made. A process with a
 * delegated cgroup can only add folders below it.
 */
static regex_t slurm_job, sluid, slurm_step, pod, container;

static void compile_patterns(void)
{
	const int flags = REG_EXTENDED | REG_NEWLINE;

	regcomp(&slurm_job, "slurm[^/]*(/uid_[0-9]+)?/job_([0-9]+)(/|$)", flags);
	regcomp(&sluid, "(slurmstepd\\.scope)/(s[0-9A-Z]{13})(/|$)", flags);
	regcomp(&slurm_step, "/(job_[0-9]+|s[0-9A-Z]{13})/step_([0-9a-z]+)(/|$)", flags);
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
	extract(&sluid, trusted, job->slurm_job, sizeof(job->slurm_job));
	if (!job->slurm_job[0])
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

bool job_parse_pod_folder(const char *name, struct job *job)
{
	const char *first = strchr(name, '_'), *last = strrchr(name, '_');

	if (first == last || strcmp(last + 1, job->pod) != 0)
		return false;
	text_clean_into(job->pod_namespace, sizeof(job->pod_namespace),
			phrase("%.*s", (int)(first - name), name).text);
	text_clean_into(job->pod_name, sizeof(job->pod_name),
			phrase("%.*s", (int)(last - first - 1), first + 1).text);
	return true;
}

/* The kubelet has a folder of logs for each pod. From a pod, the host's files are those of pid 1.
 */
static void find_pod_name(struct job *job)
{
	DIR *folder = opendir("/var/log/pods") ?: opendir("/proc/1/root/var/log/pods");

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		if (job_parse_pod_folder(entry->d_name, job))
			break;
	}
	if (folder)
		closedir(folder);
}

static void take_environment(struct job *job, char *const *values)
{
	text_clean_into(job->slurm_job, sizeof(job->slurm_job), values[0] ?: "");
	job->from_environment = job->slurm_job[0];
	if (job->from_environment)
		text_clean_into(job->slurm_step, sizeof(job->slurm_step), values[1] ?: "");
	else if (values[2] && strcmp(values[2], "none") != 0) /* which is torchrun's default */
		text_clean_into(job->run_id, sizeof(job->run_id), values[2]);
	job->from_environment |= job->run_id[0] && job_name(job) == job->run_id;
}

void job_identify(pid_t pid, struct job *job)
{
	static const char *const names[] = { "SLURM_JOB_ID", "SLURM_STEP_ID",
					     "TORCHELASTIC_RUN_ID" };
	char *values[ARRAY_LEN(names)];

	job_from_cgroup(pid, job);
	if (job->pod[0])
		find_pod_name(job);
	if (job->slurm_job[0] && !job_has_sluid(job))
		return;
	environment_read(pid, names, values, ARRAY_LEN(names));
	if (job->slurm_job[0])
		text_clean_into(job->slurm_number, sizeof(job->slurm_number), values[0] ?: "");
	else
		take_environment(job, values);
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		free(values[i]);
}
