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
#include <sys/uio.h>
#include <unistd.h>

enum {
	PF_FORKNOEXEC = 0x00000040,
	PF_KTHREAD = 0x00200000,
	MAX_MODULES = 16, /* a process; real ones have three at most */
	HEADER_BYTES =
		1024, /* of an ELF file: its segments and, as linkers place it, its build id */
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

/* A line of /proc/PID/maps. */
struct mapping {
	uint64_t start, end, offset, inode;
	bool is_code;
	char *path;
};

struct maps {
	FILE *file;
	char *line;
	size_t size;
};

static int maps_open(struct maps *maps, pid_t pid)
{
	*maps = (struct maps){ .file = fopen(text_label("/proc/%d/maps", pid).text, "re") };
	return maps->file ? 0 : -errno;
}

/* The next private mapping of a file that is code or the file's start. It lasts until the next. */
static bool maps_next(struct maps *maps, struct mapping *mapping)
{
	while (maps->file && getline(&maps->line, &maps->size, maps->file) > 0) {
		const char *access = strchr(maps->line, ' ');
		int path_at = 0;

		/* Most lines of a large process are neither: rule them out before the costly parse.
		 */
		if (!access || strnlen(access, 5) < 5 || access[4] != 'p')
			continue;
		mapping->is_code = access[3] == 'x';
		if ((!mapping->is_code && strncmp(access, " r--p 00000000 ", 15) != 0) ||
		    sscanf(maps->line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %" SCNu64 " %n",
			   &mapping->start, &mapping->end, &mapping->offset, &mapping->inode,
			   &path_at) != 4 ||
		    !mapping->inode)
			continue;
		mapping->path = maps->line + path_at;
		mapping->path[strcspn(mapping->path, "\n")] = '\0';
		return true;
	}
	return false;
}

static void maps_close(struct maps *maps)
{
	free(maps->line);
	if (maps->file)
		fclose(maps->file);
}

static bool has_moved(int error)
{
	return error == -ENOENT || error == -ESTALE;
}

int module_open(pid_t pid, const struct module *module)
{
	struct module piece = *module;
	struct mapping mapping;
	struct maps maps;
	struct stat file;
	int fd = open_mapping(pid, module, &file);

	if (!has_moved(fd) || maps_open(&maps, pid))
		return fd;
	/* A mapping is named by its bounds, which mprotect() changes when code is patched. */
	while (has_moved(fd) && maps_next(&maps, &mapping)) {
		piece.start = mapping.start;
		piece.end = mapping.end;
		fd = open_mapping(pid, &piece, &file);
	}
	maps_close(&maps);
	return has_moved(fd) ? -ENOENT : fd;
}

static const char *explain(int error)
{
	if (error == -EACCES || error == -EPERM)
		return "permission denied; `ncclbpf doctor` says what the tracer lacks";
	return strerror(-error);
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
		if (!has_moved(fd) && fd != -ESRCH)
			note_problem(process, path, explain(fd));
		return NULL;
	}
	struct label root = text_label("/proc/%d/root", process->pid);
	struct image_request request = { fd, path, root.text, debug_file };
	const struct image *image = image_cache_analyze(&file, &request);
	close(fd);
	return image;
}

/*
 * On an overlay, writing over a library leaves its processes on the old copy, while their mappings
 * lead to the new one. Its layout and its sites would be another build's.
 */
static bool was_overwritten(pid_t pid, const struct module *module, uint64_t header_address)
{
	char in_memory[HEADER_BYTES], in_file[HEADER_BYTES] = { 0 };
	struct iovec local = { in_memory, HEADER_BYTES },
		     remote = { (void *)header_address, HEADER_BYTES };
	int fd = module_open(pid, module);

	if (fd < 0)
		return false;
	bool differs = process_vm_readv(pid, &local, 1, &remote, 1, 0) == HEADER_BYTES &&
		       pread(fd, in_file, HEADER_BYTES, 0) >= 0 &&
		       memcmp(in_memory, in_file, HEADER_BYTES) != 0;
	close(fd);
	return differs;
}

/* `header` is the latest mapping of a file's start. */
static void add_mapping(struct process *process, const struct mapping *code,
			const struct mapping *header, const char *debug_file)
{
	struct module module = { .start = code->start, .end = code->end };
	const char *path = code->path;

	module.image = identify(process, &module, path, debug_file);
	if (!module.image)
		return;
	/* Only its name tells of a library that was overwritten with something else. */
	bool of_interest = module.image->library != LIBRARY_NONE || strstr(path, "ccl.so");
	if (of_interest && header->inode == code->inode &&
	    was_overwritten(process->pid, &module, header->start)) {
		note_problem(
			process, path,
			"it was overwritten after it was loaded, and is not the code that runs; only a restart of the process mends that");
		return;
	}
	if (module.image->library == LIBRARY_NONE) {
		if (module.image->no_edges[0])
			note_problem(process, path, module.image->no_edges);
		return;
	}
	module.bias = module.start - code->offset + module.image->text_offset -
		      module.image->text_address;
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
	struct mapping mapping, header = { 0 };
	struct maps maps;

	*process = (struct process){ .pid = pid };
	int error = process_stat(pid, &before);
	if (error)
		return error;
	process->start_ticks = before.start_ticks;
	text_clean_into(process->name, sizeof(process->name), before.name);

	error = maps_open(&maps, pid);
	if (error == -ENOENT || error == -ESRCH)
		return -ESRCH;
	if (error)
		note_problem(process, "its mappings", explain(error));
	while (maps_next(&maps, &mapping)) {
		if (!mapping.offset)
			header = mapping;
		if (mapping.is_code)
			add_mapping(process, &mapping, &header, debug_file);
	}
	maps_close(&maps);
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

bool proc_is_ours(void)
{
	char status[4096];

	/* It lists an id for each namespace from that of /proc down to ours. */
	file_read(status, sizeof(status), "/proc/self/status");
	const char *ids = file_value(status, "NSpid:");
	return ids && ids[strspn(ids, "0123456789")] == '\n';
}

int module_of_code(pid_t pid, struct module *module)
{
	struct mapping mapping = { 0 };
	struct stat file = { 0 };
	struct maps maps;
	int error = maps_open(&maps, pid);

	while (maps_next(&maps, &mapping) && !mapping.is_code)
		continue;
	maps_close(&maps);
	*module = (struct module){ .start = mapping.start, .end = mapping.end };
	error = error ?: stat_mapping(pid, module, &file);
	module->device = file.st_dev;
	module->inode = file.st_ino;
	return error;
}

bool require_privileges(const char *command)
{
	struct module own;

	if (!proc_is_ours())
		log_error("%s: /proc is not that of this PID namespace; mount this one's there",
			  command);
	/* Following a link in map_files takes the same capability for any process, our own too. */
	else if (!module_of_code(getpid(), &own))
		return true;
	else if (geteuid())
		log_error("%s: not root, so other processes cannot be read; run it with sudo",
			  command);
	else
		log_error(
			"%s: other processes cannot be read, even as root; `ncclbpf doctor` says which capabilities are missing",
			command);
	return false;
}
