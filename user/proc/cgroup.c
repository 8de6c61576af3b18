#include "proc/cgroup.h"
#include "base/file.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_DEPTH = 64 };

/* A cgroup that is removed meanwhile is no error, but a shortage would hide its members. */
static int list_folder(int parent, const char *name, int depth, pid_list *pids)
{
	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	int members_fd = folder ? openat(fd, "cgroup.procs", O_RDONLY | O_CLOEXEC) : -1;
	FILE *members = members_fd < 0 ? NULL : fdopen(members_fd, "r");
	int error = !members && is_shortage(-errno) ? -errno : 0;

	for (pid_t pid; members && fscanf(members, "%d", &pid) == 1;) {
		if (pid) /* 0 stands for a process of another PID namespace */
			*vec_push(pids) = pid;
	}
	if (members)
		fclose(members);
	for (struct dirent *entry;
	     folder && !error && depth < MAX_DEPTH && (entry = readdir(folder));) {
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
		    strcmp(entry->d_name, "..") != 0)
			error = list_folder(fd, entry->d_name, depth + 1, pids);
	}
	if (folder)
		closedir(folder);
	return error;
}

int cgroup_list(const char *folder, pid_list *pids)
{
	may_block();
	return list_folder(AT_FDCWD, folder, 0, pids);
}

/* Where the hierarchy with the cpu controller is mounted; "" if nowhere. */
static char cpu_root[PATH_MAX];
static bool unified;

/* `root` is what leads to the files of the process whose mounts these are. */
static void find_cpu_root(const char *table, const char *root)
{
	FILE *mounts = setmntent(table, "re");

	cpu_root[0] = '\0';
	for (struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		bool v1 = !strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "cpu");

		/* The first is the host's own. Later ones may be those of containers. */
		if ((v1 && (unified || !cpu_root[0])) ||
		    (!cpu_root[0] && !strcmp(mount->mnt_type, "cgroup2"))) {
			snprintf(cpu_root, sizeof(cpu_root), "%s%s", root, mount->mnt_dir);
			unified = !v1;
		}
	}
	if (mounts)
		endmntent(mounts);
}

/*
 * A container has a cgroup namespace of its own. Its mount shows only its own cgroup, and the paths
 * of other processes lead out of that with "..". Pid 1 has the host's view of both.
 */
static bool borrow_hosts_view(void)
{
	int64_t theirs = process_namespace(1, "cgroup");
	bool is_same = theirs == own_namespace("cgroup");
	int fd = is_same ? -1 : open("/proc/1/ns/cgroup", O_RDONLY | O_CLOEXEC);
	bool has_entered = fd >= 0 && !setns(fd, CLONE_NEWCGROUP);
	char lines[8192];

	if (fd >= 0)
		close(fd);
	find_cpu_root(has_entered ? "/proc/1/mounts" : "/proc/self/mounts",
		      has_entered ? "/proc/1/root" : "");
	file_read(lines, sizeof(lines), "/proc/1/cgroup");
	return cpu_root[0] && !strstr(lines, ":/..");
}

bool cgroups_see_host(void)
{
	static bool has_tried, sees;

	sees = has_tried ? sees : borrow_hosts_view();
	has_tried = true;
	return sees;
}

/* The path in lines such as "0::/a" or "4:cpu,cpuacct:/a", ended in place; or NULL. */
static char *cpu_cgroup(char *lines)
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

char *quota_find(pid_t pid, pid_t tid, bool *is_unseen)
{
	char lines[8192], quota[32];

	file_read(lines, sizeof(lines), "/proc/%d/task/%d/cgroup", pid, tid);

	bool is_outside = strstr(lines, ":/..");
	char *path = cpu_root[0] ? cpu_cgroup(lines) : NULL;
	*is_unseen = path ? starts_with(path, "/..") : is_outside;
	while (path && !*is_unseen) {
		file_read(quota, sizeof(quota), "%s%s/%s", cpu_root, path,
			  unified ? "cpu.max" : "cpu.cfs_quota_us");
		if (strtol(quota, NULL, 10) > 0)
			return xasprintf("%s%s/cpu.stat", cpu_root, path);

		char *slash = strrchr(path, '/');
		if (!slash)
			break;
		*slash = '\0';
	}
	return NULL;
}

uint64_t quota_throttled_ns(const char *cpu_stat)
{
	char text[1024];
	const char *value;

	file_read(text, sizeof(text), "%s", cpu_stat);
	if ((value = file_value(text, "throttled_usec")))
		return strtoull(value, NULL, 10) * NS_PER_US;
	return (value = file_value(text, "throttled_time")) ? strtoull(value, NULL, 10) : 0;
}
