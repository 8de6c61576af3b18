#include "discover/target.h"
#include "base/file.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 256, MAX_CGROUP_DEPTH = 64 };
/* A process that takes longer than this is left to finish beside the next ones. */
static const uint64_t HEAD_START_NS = 3 * NS_PER_MS;

int compare_pids(const void *a, const void *b)
{
	return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

static int check_pid(pid_t pid)
{
	char status[4096];
	ssize_t length = file_read(status, sizeof(status), "/proc/%d/status", pid);
	const char *group = file_value(status, "Tgid:");

	if (length < 0 || !group) {
		log_error("pid %d: no such process; `ncclbpf list` shows the ranks on this node",
			  pid);
		return -ESRCH;
	}
	long leader = strtol(group, NULL, 10);
	if (leader != pid) {
		log_error("pid %d: this is a thread; name its process with -p %ld", pid, leader);
		return -EINVAL;
	}
	return 0;
}

int target_check(const struct target *target)
{
	char text[2];

	vec_for_each (pid, &target->pids) {
		int error = check_pid(*pid);
		if (error)
			return error;
	}
	if (target->cgroup &&
	    file_read(text, sizeof(text), "%s/cgroup.procs", target->cgroup) < 0) {
		log_error("--cgroup %s: not a cgroup; give a folder under /sys/fs/cgroup",
			  target->cgroup);
		return -ENOENT;
	}
	if (target->debug_file && access(target->debug_file, R_OK)) {
		int error = errno;

		log_error("--debug-file %s: %s; check the path", target->debug_file,
			  strerror(error));
		return -error;
	}
	return 0;
}

static void list_cgroup(int parent, const char *name, int depth, pid_list *pids)
{
	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);

	if (!folder)
		return;
	FILE *members = fdopen(openat(fd, "cgroup.procs", O_RDONLY | O_CLOEXEC), "r");
	for (pid_t pid; members && fscanf(members, "%d", &pid) == 1;) {
		if (pid) /* 0 stands for a process of another PID namespace */
			*vec_push(pids) = pid;
	}
	if (members)
		fclose(members);
	for (struct dirent *entry; depth < MAX_CGROUP_DEPTH && (entry = readdir(folder));) {
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			list_cgroup(fd, entry->d_name, depth + 1, pids);
	}
	closedir(folder);
}

static void list_all(pid_list *pids)
{
	DIR *proc = opendir("/proc");

	for (struct dirent *entry; proc && (entry = readdir(proc));) {
		pid_t pid = strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			*vec_push(pids) = pid;
	}
	if (proc)
		closedir(proc);
}

static bool descends_from_named(const struct target *target, pid_t pid)
{
	struct process_stat stat;

	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++, pid = stat.parent) {
		vec_for_each (named, &target->pids) {
			if (*named == pid)
				return true;
		}
		if (process_stat(pid, &stat))
			break;
	}
	return false;
}

/* Every filter but the cgroup. */
static bool passes(const struct target *target, pid_t pid)
{
	struct process_stat stat;
	struct job job;

	if (pid == getpid() || (target->pids.len && !descends_from_named(target, pid)))
		return false;
	if (process_stat(pid, &stat) || stat.kernel_thread)
		return false;
	/* Our own children, apart from a COMMAND, only parse files for us. */
	if (stat.parent == getpid() && !target->pids.len)
		return false;
	if (!target->job)
		return true;
	job_from_cgroup(pid, &job);
	return !job.slurm_job[0] || job_matches(&job, target->job);
}

void target_list(const struct target *target, pid_list *pids)
{
	pid_list all = { 0 };

	if (target->cgroup)
		list_cgroup(AT_FDCWD, target->cgroup, 0, &all);
	else
		list_all(&all);
	vec_sort(&all, compare_pids);
	vec_for_each (pid, &all) {
		if ((pid == all.items || pid[-1] != *pid) && passes(target, *pid))
			*vec_push(pids) = *pid;
	}
	vec_free(&all);
}

bool target_selects(const struct target *target, pid_t pid)
{
	bool inside = !target->cgroup;
	pid_list members = { 0 };

	if (target->cgroup)
		list_cgroup(AT_FDCWD, target->cgroup, 0, &members);
	vec_for_each (member, &members)
		inside |= *member == pid;
	vec_free(&members);
	return inside && passes(target, pid);
}

bool target_keeps(const struct target *target, const struct process *process)
{
	return (process->modules.len || process->problem) &&
	       (!target->job || job_matches(&process->job, target->job));
}

static void add_unanswered(process_list *found, pid_t pid, uint64_t timeout_ns)
{
	struct process_stat stat;

	if (process_stat(pid, &stat))
		return;
	struct process *process = vec_push(found);
	process->pid = pid;
	process->start_ticks = stat.start_ticks;
	text_clean_into(process->name, sizeof(process->name), stat.name);
	job_from_cgroup(pid, &process->job);
	process->problem = xasprintf(
		"its mappings could not be read within %s; it may be stuck in the kernel or on a file server",
		text_duration(timeout_ns).text);
}

void target_discover(const struct target *target, uint64_t timeout_ns, process_list *found)
{
	VEC(struct examination *) examinations = { 0 };
	pid_list pids = { 0 };

	target_list(target, &pids);
	vec_for_each (pid, &pids) {
		struct examination *examination = examination_start(*pid, target->debug_file);

		*vec_push(&examinations) = examination;
		task_wait(examination->task, now_ns() + HEAD_START_NS);
	}
	vec_for_each (each, &examinations) {
		struct examination *examination = *each;

		if (!task_wait(examination->task, examination->started_ns + timeout_ns))
			add_unanswered(found, examination->pid, timeout_ns);
		else if (!examination->result && target_keeps(target, &examination->process))
			process_copy(vec_push(found), &examination->process);
		task_release(examination->task);
	}
	vec_free(&examinations);
	vec_free(&pids);
}

void target_report_nothing(const struct target *target)
{
	const char *remedy = "`ncclbpf list` shows the ranks on this node";

	if (target->pids.len)
		log_error("no NCCL in pid %d%s or its descendants; %s", target->pids.items[0],
			  target->pids.len > 1 ? ", the other pids" : "", remedy);
	else if (target->job && strpbrk(target->job, "_+"))
		log_error(
			"no NCCL in job %s on this node; for a part of an array or a heterogeneous job, give the plain number that `squeue -o %%A` shows",
			target->job);
	else if (target->job)
		log_error("no NCCL in job %s on this node; %s", target->job, remedy);
	else if (target->cgroup)
		log_error("no NCCL in cgroup %s; %s", target->cgroup, remedy);
	else
		log_error(
			"no NCCL in any process here; run this on a node of the job, and in a container share the host's PID namespace");
}

void process_list_free(process_list *list)
{
	vec_for_each (process, list)
		process_free(process);
	vec_free(list);
}
