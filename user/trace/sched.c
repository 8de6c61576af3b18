/* A proxy thread's health, from the kernel's own accounts. None of these files can block. */
#include "base/file.h"
#include "base/text.h"
#include "trace/engine.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CPUS = 8192 };

/* Where the hierarchy with the cpu controller is mounted; "" if nowhere. */
static const char *cpu_hierarchy(bool *unified)
{
	static char folder[PATH_MAX];
	static bool searched, found_unified;
	FILE *mounts = searched ? NULL : setmntent("/proc/self/mounts", "re");

	searched = true;
	for (struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		bool v1 = !strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "cpu");

		if (v1 || (!folder[0] && !strcmp(mount->mnt_type, "cgroup2"))) {
			snprintf(folder, sizeof(folder), "%s", mount->mnt_dir);
			found_unified = !v1;
		}
	}
	if (mounts)
		endmntent(mounts);
	*unified = found_unified;
	return folder;
}

/* The path in lines such as "0::/a" or "4:cpu,cpuacct:/a", ended in place; or NULL. */
static char *cpu_cgroup(char *lines, bool unified)
{
	for (char *line; (line = strsep(&lines, "\n"));) {
		strsep(&line, ":");
		char *controllers = strsep(&line, ":");

		for (char *name; line && (name = strsep(&controllers, ","));) {
			if (!strcmp(name, unified ? "" : "cpu"))
				return line;
		}
	}
	return NULL;
}

/* cpu.stat of the nearest cgroup, from the thread's own upwards, that has a quota; or 0. */
static int open_throttle_file(pid_t pid, pid_t tid)
{
	char lines[8192], quota[32];
	bool unified;
	const char *root = cpu_hierarchy(&unified);

	file_read(lines, sizeof(lines), "/proc/%d/task/%d/cgroup", pid, tid);
	char *path = root[0] ? cpu_cgroup(lines, unified) : NULL;
	while (path) {
		file_read(quota, sizeof(quota), "%s%s/%s", root, path,
			  unified ? "cpu.max" : "cpu.cfs_quota_us");
		if (strtol(quota, NULL, 10) > 0) {
			char *name = xasprintf("%s%s/cpu.stat", root, path);
			int fd = open(name, O_RDONLY | O_CLOEXEC);

			free(name);
			return MAX(fd, 0);
		}
		char *slash = strrchr(path, '/');
		if (!slash)
			break;
		*slash = '\0';
	}
	return 0;
}

static bool read_text(int fd, char *text, size_t size)
{
	ssize_t length = fd ? pread(fd, text, size - 1, 0) : 0;

	text[MAX(length, 0)] = '\0';
	return length > 0;
}

static uint64_t read_throttled_ns(int fd)
{
	char text[1024];
	const char *value;

	read_text(fd, text, sizeof(text));
	if ((value = file_value(text, "throttled_usec")))
		return strtoull(value, NULL, 10) * NS_PER_US;
	return (value = file_value(text, "throttled_time")) ? strtoull(value, NULL, 10) : 0;
}

static void grow(uint64_t *total, uint64_t *last, uint64_t value)
{
	*total += value > *last ? value - *last : 0;
	*last = MAX(*last, value);
}

static void add_throttling(struct thread *thread)
{
	struct sched_state *sched = &thread->sched;
	uint64_t *totals = thread->account->row.seen;

	grow(&sched->throttled_since_ns, &sched->throttled_ns,
	     read_throttled_ns(sched->throttle_fd));
	/* The cgroup's figure is summed over CPUs and threads: this thread lost at most its wait.
	 */
	totals[TOTAL_THROTTLED] = MIN(sched->throttled_since_ns, totals[TOTAL_RUNNABLE]);
}

void sched_find_quota(struct thread *thread)
{
	struct sched_state *sched = &thread->sched;

	if (sched->throttle_fd) {
		add_throttling(thread);
		close(sched->throttle_fd);
	}
	sched->throttle_fd = open_throttle_file(thread->account->row.pid, thread->tid);
	sched->throttled_ns = read_throttled_ns(sched->throttle_fd);
}

void sched_open(struct thread *thread)
{
	struct label path =
		text_label("/proc/%d/task/%d/schedstat", thread->account->row.pid, thread->tid);
	int fd = open(path.text, O_RDONLY | O_CLOEXEC);

	thread->sched = (struct sched_state){ .stat_fd = MAX(fd, 0) };
	sched_find_quota(thread);
	sched_update(thread);
}

void sched_update(struct thread *thread)
{
	struct sched_state *sched = &thread->sched;
	uint64_t on_cpu, runnable, timeslices, now = now_ns();
	cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
	char text[96];

	/* A kernel that keeps no such accounts prints zeros. */
	if (!read_text(sched->stat_fd, text, sizeof(text)) ||
	    sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64, &on_cpu, &runnable, &timeslices) !=
		    3 ||
	    !timeslices)
		return;
	struct row *row = &thread->account->row;
	if (!sched_getaffinity(thread->tid, sizeof(allowed), allowed))
		row->allowed_cpus = CPU_COUNT_S(sizeof(allowed), allowed);

	/* Nothing counts from before the first read, nor from before the probes went in. */
	uint64_t discarded[TOTALS] = { 0 };
	uint64_t *totals =
		sched->read_ns && thread->tracee->phase == TRACEE_TRACED ? row->seen : discarded;
	grow(&totals[TOTAL_ACCOUNTED], &sched->read_ns, now);
	grow(&totals[TOTAL_ON_CPU], &sched->on_cpu_ns, on_cpu);
	grow(&totals[TOTAL_RUNNABLE], &sched->runnable_ns, runnable);
	grow(&totals[TOTAL_TIMESLICES], &sched->timeslices, timeslices);
	add_throttling(thread);
}

void sched_close(struct thread *thread, const struct thread_slot *slot)
{
	struct sched_state *sched = &thread->sched;
	uint64_t *totals = thread->account->row.seen;

	if (slot && sched->read_ns) {
		grow(&totals[TOTAL_ACCOUNTED], &sched->read_ns, slot->exited_ns);
		grow(&totals[TOTAL_ON_CPU], &sched->on_cpu_ns, slot->exit_cpu_ns);
		grow(&totals[TOTAL_RUNNABLE], &sched->runnable_ns, slot->exit_runnable_ns);
		grow(&totals[TOTAL_TIMESLICES], &sched->timeslices, slot->exit_timeslices);
		add_throttling(thread);
	} else {
		sched_update(thread);
	}
	if (sched->stat_fd)
		close(sched->stat_fd);
	if (sched->throttle_fd)
		close(sched->throttle_fd);
	*sched = (struct sched_state){ 0 };
}
