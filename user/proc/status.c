#include "proc/status.h"
#include "base/file.h"
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PF_FORKNOEXEC = 0x00000040, PF_KTHREAD = 0x00200000 };
enum { MAX_ENVIRONMENT_BYTES = 8 << 20 };

static int gone_or(int error)
{
	return error == -ENOENT ? -ESRCH : error;
}

static int parse_stat(const char *text, ssize_t length, struct process_stat *stat)
{
	/* The name may hold anything, brackets included. */
	const char *open = strchr(text, '('), *close = strrchr(text, ')');
	uint64_t user, system;
	unsigned flags;

	if (length < 0)
		return gone_or(length);
	if (!open || !close ||
	    sscanf(close,
		   ") %c %d %*d %*d %*d %*d %u %*u %*u %*u %*u %" SCNu64 " %" SCNu64
		   " %*d %*d %*d %*d %u %*d %" SCNu64 " %*u %*d %*u %*u %*u %" SCNu64,
		   &stat->state, &stat->parent, &flags, &user, &system, &stat->threads,
		   &stat->start_ticks, &stat->stack_start) != 8)
		return -ESRCH;
	snprintf(stat->name, sizeof(stat->name), "%.*s", (int)(close - open - 1), open + 1);
	stat->kernel_thread = flags & PF_KTHREAD;
	stat->forked = flags & PF_FORKNOEXEC;
	stat->cpu_ticks = user + system;
	return 0;
}

int thread_stat(pid_t pid, pid_t tid, struct process_stat *stat)
{
	char text[1024];

	return parse_stat(text, file_read(text, sizeof(text), "/proc/%d/task/%d/stat", pid, tid),
			  stat);
}

/* The first thread's file has the same fields, and does not add up thousands of threads' times. */
int process_stat(pid_t pid, struct process_stat *stat)
{
	return thread_stat(pid, pid, stat);
}

int64_t status_number(pid_t pid, const char *key, int base)
{
	char text[8192];
	ssize_t length = pid ? file_read(text, sizeof(text), "/proc/%d/status", pid)
			     : file_read(text, sizeof(text), "/proc/self/status");
	const char *value = file_value(text, key);

	if (length < 0)
		return gone_or(length);
	return value ? (int64_t)(strtoull(value, NULL, base) & INT64_MAX) : -ENODATA;
}

pid_t thread_inner_id(pid_t pid, pid_t tid)
{
	char status[8192];

	/* It lists an id for each namespace from that of /proc down to the thread's own. */
	file_read(status, sizeof(status), "/proc/%d/task/%d/status", pid, tid);
	const char *ids = file_value(status, "NSpid:");
	const char *last = ids ? memrchr(ids, '\t', strcspn(ids, "\n")) : NULL;
	return last ? strtol(last, NULL, 10) : 0;
}

uint64_t program_entry(pid_t pid)
{
	Elf64_auxv_t entries[64];
	ssize_t length = file_read((char *)entries, sizeof(entries), "/proc/%d/auxv", pid);

	for (ssize_t i = 0; i < length / (ssize_t)sizeof(*entries); i++) {
		if (entries[i].a_type == AT_ENTRY)
			return entries[i].a_un.a_val;
	}
	return 0;
}

static int list_numbers(const char *path, pid_list *numbers)
{
	may_block();

	DIR *folder = opendir(path);
	if (!folder)
		return gone_or(-errno);
	for (struct dirent *entry; (entry = readdir(folder));) {
		if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
			*vec_push(numbers) = strtol(entry->d_name, NULL, 10);
	}
	closedir(folder);
	return 0;
}

int processes_list(pid_list *pids)
{
	return list_numbers("/proc", pids);
}

void children_list(pid_t pid, pid_t tid, pid_list *children)
{
	char text[4096], *end;

	if (file_read(text, sizeof(text), "/proc/%d/task/%d/children", pid, tid) <= 0)
		return;
	for (const char *next = text;; next = end) {
		long child = strtol(next, &end, 10);

		if (end == next || *end != ' ')
			return;
		*vec_push(children) = child;
	}
}

int allowed_cpus(pid_t tid)
{
	enum { MAX_CPUS = 8192 };
	cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];

	return tid && !sched_getaffinity(tid, sizeof(sets), sets) ? CPU_COUNT_S(sizeof(sets), sets)
								  : 0;
}

int threads_list(pid_t pid, pid_list *tids)
{
	return list_numbers(text_label("/proc/%d/task", pid).text, tids);
}

char *environment_load(pid_t pid, size_t *length)
{
	char *text = xreallocarray(NULL, MAX_ENVIRONMENT_BYTES, 1);
	ssize_t read = file_read(text, MAX_ENVIRONMENT_BYTES, "/proc/%d/environ", pid);

	*length = MAX(read, 0);
	return text;
}

const char *environment_value(const char *text, size_t length, const char *name)
{
	size_t size = strlen(name);

	for (size_t at = 0; at < length; at += strlen(text + at) + 1) {
		if (!strncmp(text + at, name, size) && text[at + size] == '=')
			return text + at + size + 1;
	}
	return NULL;
}

void environment_free(char *text, size_t length)
{
	explicit_bzero(text, length); /* a child in the sandbox gets a copy of our heap */
	free(text);
}

void environment_read(pid_t pid, const char *const *names, char **values, size_t count)
{
	size_t length;
	char *text = environment_load(pid, &length);

	for (size_t i = 0; i < count; i++) {
		const char *value = environment_value(text, length, names[i]);

		values[i] = value ? xstrdup(value) : NULL;
	}
	environment_free(text, length);
}

int64_t process_namespace(pid_t pid, const char *kind)
{
	struct stat file;

	may_block();
	return stat(text_label("/proc/%d/ns/%s", pid, kind).text, &file) ? gone_or(-errno)
									 : (int64_t)file.st_ino;
}

bool processes_run_same_program(pid_t one, pid_t other)
{
	struct stat a, b;

	may_block();
	return !stat(text_label("/proc/%d/exe", one).text, &a) &&
	       !stat(text_label("/proc/%d/exe", other).text, &b) && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

bool sched_totals_read(pid_t pid, pid_t tid, struct sched_totals *totals)
{
	char text[96];

	file_read(text, sizeof(text), "/proc/%d/task/%d/schedstat", pid, tid);
	/* A kernel that keeps no such accounts prints zeros. */
	return sscanf(text, "%" SCNu64 " %" SCNu64 " %" SCNu64, &totals->on_cpu_ns,
		      &totals->runnable_ns, &totals->timeslices) == 3 &&
	       totals->timeslices;
}

bool proc_is_ours(void)
{
	char status[8192];

	/* It lists an id for each namespace from that of /proc down to ours. */
	file_read(status, sizeof(status), "/proc/self/status");
	const char *ids = file_value(status, "NSpid:");
	return ids && ids[strspn(ids, "0123456789")] == '\n';
}

int64_t own_namespace(const char *kind)
{
	struct stat file;

	return stat(text_label("/proc/self/ns/%s", kind).text, &file) ? -errno
								      : (int64_t)file.st_ino;
}

int own_program_open(void)
{
	int fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int own_descriptor_count(void)
{
	pid_list open = { 0 };
	int count =
		list_numbers("/proc/self/fd", &open) ?: (int)open.len - 1; /* less the list's own */

	vec_free(&open);
	return count;
}

struct label descriptor_path(int fd)
{
	return text_label("/proc/self/fd/%d", fd);
}

struct label root_path(pid_t pid)
{
	return text_label("/proc/%d/root", pid);
}

static int64_t monotonic_offset_ns(const char *process)
{
	char text[256], *rest;

	file_read(text, sizeof(text), "/proc/%s/timens_offsets", process);

	int64_t seconds = strtoll(file_value(text, "monotonic") ?: "", &rest, 10);
	return seconds * NS_PER_SEC + strtoll(rest, NULL, 10);
}

int64_t process_clock_offset_ns(pid_t pid)
{
	return (uint64_t)monotonic_offset_ns(text_label("%d", pid).text) -
	       monotonic_offset_ns("self");
}

int ptrace_scope(void)
{
	char text[8];

	file_read(text, sizeof(text), "/proc/sys/kernel/yama/ptrace_scope");
	return strtol(text, NULL, 10);
}

bool kernel_has_uprobe_events(void)
{
	return !access("/sys/bus/event_source/devices/uprobe/type", R_OK);
}

uid_t process_owner(pid_t pid)
{
	struct stat folder;

	return stat(text_label("/proc/%d", pid).text, &folder) ? (uid_t)-1 : folder.st_uid;
}
