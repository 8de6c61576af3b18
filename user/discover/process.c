#include "discover/process.h"
#include "base/file.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "discover/image_cache.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum {
	PF_FORKNOEXEC = 0x00000040,
	PF_KTHREAD = 0x00200000,
	MAX_MODULES = 16, /* a process; real ones have three at most */
};

int process_stat(pid_t pid, struct process_stat *stat)
{
	char text[1024];
	unsigned flags;
	ssize_t length = file_read(text, sizeof(text), "/proc/%d/stat", pid);

	if (length < 0)
		return length == -ENOENT ? -ESRCH : (int)length;
	/* The name may hold anything, brackets included. */
	const char *open = strchr(text, '('), *close = strrchr(text, ')');
	if (!open || !close ||
	    sscanf(close,
		   ") %c %d %*d %*d %*d %*d %u %*u %*u %*u %*u %*u %*u %*d %*d %*d %*d %*d %*d %" SCNu64,
		   &stat->state, &stat->parent, &flags, &stat->start_ticks) != 4)
		return -ESRCH;
	snprintf(stat->name, sizeof(stat->name), "%.*s", (int)(close - open - 1), open + 1);
	stat->kernel_thread = flags & PF_KTHREAD;
	stat->forked = flags & PF_FORKNOEXEC;
	return 0;
}

#define MAPPING_PATH "/proc/%d/map_files/%" PRIx64 "-%" PRIx64

static int stat_mapping(pid_t pid, const struct module *module, struct stat *file)
{
	char path[96];

	snprintf(path, sizeof(path), MAPPING_PATH, pid, module->start, module->end);
	return stat(path, file) ? -errno : 0;
}

/* In two steps, so that nothing but a regular file is ever opened: opening a device can act. */
static int open_mapping(pid_t pid, const struct module *module, struct stat *file)
{
	char path[96];
	int fd = -ESTALE;

	snprintf(path, sizeof(path), MAPPING_PATH, pid, module->start, module->end);
	int handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		return -errno;
	if (!fstat(handle, file) && S_ISREG(file->st_mode) && file->st_dev == module->device &&
	    file->st_ino == module->inode) {
		fd = open(text_label("/proc/self/fd/%d", handle).text, O_RDONLY | O_CLOEXEC);
		fd = fd < 0 ? -errno : fd;
	}
	close(handle);
	return fd;
}

int module_open(pid_t pid, const struct module *module)
{
	struct stat file;

	return open_mapping(pid, module, &file);
}

static void note_problem(struct process *process, const char *path, const char *cause)
{
	if (process->problem)
		return;
	char *raw = xasprintf("cannot examine %s: %s", path, cause);
	process->problem = text_clean(raw);
	free(raw);
}

/* NULL for what is not a file, or was unmapped meanwhile. */
static const struct image *identify(struct process *process, struct module *module,
				    const char *path, const char *debug_file)
{
	struct stat file;
	int fd = stat_mapping(process->pid, module, &file);

	if (!fd) {
		const struct image *image = image_cache_find(&file);

		module->device = file.st_dev;
		module->inode = file.st_ino;
		if (image || !S_ISREG(file.st_mode))
			return image;
		fd = open_mapping(process->pid, module, &file);
	}
	if (fd < 0) {
		if (fd != -ENOENT && fd != -ESRCH && fd != -ESTALE)
			note_problem(process, path, strerror(-fd));
		return NULL;
	}
	struct label root = text_label("/proc/%d/root", process->pid);
	struct image_request request = { fd, path, root.text, debug_file };
	const struct image *image = image_cache_analyze(&file, &request);
	close(fd);
	return image;
}

static void add_mapping(struct process *process, char *line, const char *debug_file)
{
	struct module module = { 0 };
	uint64_t offset, inode;
	char access[5];
	int path_at = 0;

	/* Most lines of a large process are not code: rule them out before the costly parse. */
	const char *blank = strchr(line, ' ');
	if (!blank || strnlen(blank, 4) < 4 || blank[3] != 'x' ||
	    sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
		   &module.start, &module.end, access, &offset, &inode, &path_at) != 5 ||
	    !inode || access[3] != 'p')
		return;
	char *path = line + path_at;
	path[strcspn(path, "\n")] = '\0';

	module.image = identify(process, &module, path, debug_file);
	if (!module.image)
		return;
	if (module.image->library == LIBRARY_NONE) {
		if (module.image->no_edges[0])
			note_problem(process, path, module.image->no_edges);
		return;
	}
	module.bias =
		module.start - offset + module.image->text_offset - module.image->text_address;
	/* mprotect() splits one segment into several mappings. */
	vec_for_each (known, &process->modules) {
		if (known->inode == module.inode && known->bias == module.bias)
			return;
	}
	if (process->modules.len == MAX_MODULES) {
		note_problem(process, path, "the process maps more than 16 traceable libraries");
		return;
	}
	module.path = text_clean(path);
	*vec_push(&process->modules) = module;
}

int process_examine(pid_t pid, const char *debug_file, struct process *process)
{
	struct process_stat before, after;
	char *line = NULL;
	size_t size = 0;

	*process = (struct process){ .pid = pid };
	int error = process_stat(pid, &before);
	if (error)
		return error;
	process->start_ticks = before.start_ticks;
	text_clean_into(process->name, sizeof(process->name), before.name);

	FILE *maps = fopen(text_label("/proc/%d/maps", pid).text, "re");
	if (!maps && (errno == ENOENT || errno == ESRCH))
		return -ESRCH;
	if (!maps)
		note_problem(process, "its mappings", strerror(errno));
	while (maps && getline(&line, &size, maps) > 0)
		add_mapping(process, line, debug_file);
	free(line);
	if (maps)
		fclose(maps);
	if (process->modules.len)
		job_identify(pid, &process->job);
	else if (process->problem)
		job_from_cgroup(pid, &process->job);

	/* The pid may have passed to another process while we read. */
	if (process_stat(pid, &after) || after.start_ticks != before.start_ticks ||
	    after.state == 'Z') {
		process_free(process);
		return -ESRCH;
	}
	return 0;
}

static void examine(void *data)
{
	struct examination *examination = data;

	examination->result =
		process_examine(examination->pid, examination->debug_file, &examination->process);
}

static void free_examination(void *data)
{
	struct examination *examination = data;

	process_free(&examination->process);
	free(examination);
}

struct examination *examination_start(pid_t pid, const char *debug_file)
{
	struct examination *examination = xcalloc(1, sizeof(*examination));

	examination->pid = pid;
	examination->debug_file = debug_file;
	examination->started_ns = now_ns();
	examination->task = task_start(examine, free_examination, examination);
	return examination;
}

void process_copy(struct process *to, const struct process *from)
{
	*to = *from;
	memset(&to->modules, 0, sizeof(to->modules));
	vec_for_each (module, &from->modules) {
		struct module *copy = vec_push(&to->modules);

		*copy = *module;
		copy->path = xstrdup(module->path);
	}
	to->problem = from->problem ? xstrdup(from->problem) : NULL;
}

void process_free(struct process *process)
{
	vec_for_each (module, &process->modules)
		free(module->path);
	vec_free(&process->modules);
	free(process->problem);
	process->problem = NULL;
}

bool require_privileges(const char *command)
{
	struct module code = { 0 };
	struct stat file;
	char text[256];

	/* Following a link in map_files takes the same capability for any process, our own too. */
	file_read(text, sizeof(text), "/proc/self/maps");
	if (sscanf(text, "%" SCNx64 "-%" SCNx64, &code.start, &code.end) != 2) {
		log_error(
			"%s: /proc does not show this process; mount the proc file system of this PID namespace",
			command);
		return false;
	}
	int error = stat_mapping(getpid(), &code, &file);
	if (error == -EPERM || error == -EACCES)
		log_error("%s: not root, so other processes cannot be read; run it with sudo",
			  command);
	else if (error)
		log_error("%s: /proc belongs to another PID namespace; mount this one's", command);
	return !error;
}
