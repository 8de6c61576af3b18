#include "proc/discovery/target.h"
#include "base/file.h"
#include "base/log.h"
#include "proc/cgroup.h"
#include "proc/job.h"

#include <errno.h>

#include <string.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 256 };

static int check_pid(pid_t pid)
{
	int64_t leader = status_number(pid, "Tgid:", 10);

	if (leader < 0) {
		log_error("pid %d: no such process; `ncclbpf list` shows the ranks on this node",
			  pid);
		return -ESRCH;
	}

	if (leader != pid) {
		log_error("pid %d: this is a thread; name its process with -p %d", pid,
			  (pid_t)leader);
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

/* These two give 1 or 0, or -errno. */
static int descends_from_named(const struct target *target, pid_t pid)
{
	struct process_stat stat;

	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++, pid = stat.parent) {
		vec_for_each (named, &target->pids) {
			if (*named == pid)
				return 1;
		}

		int error = process_stat(pid, &stat);
		if (error)
			return is_shortage(error) ? error : 0;
	}
	return 0;
}

static int is_in_cgroup(const char *cgroup, pid_t pid)
{
	pid_list members = { 0 };
	int inside = cgroup_list(cgroup, &members);

	vec_for_each (member, &members)
		inside = *member == pid ? 1 : inside;
	vec_free(&members);
	return inside;
}

int target_selects(const struct target *target, pid_t pid, bool is_listed)
{
	struct process_stat stat;
	struct job job;
	int selected = pid == getpid()	  ? 0
		       : target->pids.len ? descends_from_named(target, pid)
					  : 1;

	if (selected > 0 && target->cgroup && !is_listed)
		selected = is_in_cgroup(target->cgroup, pid);
	if (selected <= 0)
		return selected;

	int error = process_stat(pid, &stat);
	if (error)
		return is_shortage(error) ? error : 0;
	/* Our own children, apart from a COMMAND, only parse files for us. */
	if (stat.kernel_thread || (stat.parent == getpid() && !target->pids.len))
		return 0;
	if (!target->job)
		return 1;
	job_from_cgroup(pid, &job);
	return !job.slurm_job[0] || job_has_sluid(&job) || job_matches(&job, target->job);
}

int target_list(const struct target *target, pid_list *pids)
{
	pid_list all = { 0 };
	int error = target->cgroup ? cgroup_list(target->cgroup, &all) : processes_list(&all);

	vec_sort(&all, compare_ints);
	vec_unique(&all, compare_ints);
	vec_for_each (pid, &all) {
		/* One that cannot be told now is kept: its examination asks again. */
		if (target_selects(target, *pid, true))
			*vec_push(pids) = *pid;
	}
	vec_free(&all);
	return error;
}

bool target_keeps(const struct target *target, const struct process *process)
{
	return (process->modules.len || process->problem.text || process->told.trainer.source ||
		target->any_program) &&
	       (!target->job || job_matches(&process->job, target->job));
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
