#include "proc/cgroup.h"
#include "base/file.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <pthread.h>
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

static void find_cpu_root(void)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");

	for (struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		bool v1 = !strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "cpu");

		if (v1 || (!cpu_root[0] && !strcmp(mount->mnt_type, "cgroup2"))) {
			snprintf(cpu_root, sizeof(cpu_root), "%s", mount->mnt_dir);
			unified = !v1;
		}
	}
	if (mounts)
		endmntent(mounts);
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

char *quota_find(pid_t pid, pid_t tid)
{
	static pthread_once_t found = PTHREAD_ONCE_INIT;
	char lines[8192], quota[32];

	pthread_once(&found, find_cpu_root);
	file_read(lines, sizeof(lines), "/proc/%d/task/%d/cgroup", pid, tid);
	for (char *path = cpu_root[0] ? cpu_cgroup(lines) : NULL; path;) {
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
