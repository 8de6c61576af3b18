#include "proc/discovery/process.h"
#include "base/log.h"
#include "elf/plan.h"
#include "proc/discovery/image_cache.h"
#include "proc/job.h"
#include "proc/launcher.h"
#include "proc/maps.h"
#include "proc/memory.h"
#include "proc/status.h"
#include <errno.h>

#include <string.h>

#include <unistd.h>

enum {

	MAX_MODULES = 16, /* a process; real ones have three at most */
	HEADER_BYTES =
		1024, /* of an ELF file: its segments and, as linkers place it, its build id */
};

static bool has_moved(int error)
{
	return error == -ENOENT || error == -ESTALE;
}

int module_open(pid_t pid, const struct module *module)
{
	struct mapping mapping;
	struct maps maps;
	int fd = mapped_file_open(pid, module->start, module->end, module->device, module->inode);

	if (!has_moved(fd))
		return fd;

	/* A mapping is named by its bounds, which mprotect() changes when code is patched. */
	int error = maps_open(&maps, pid);
	while (has_moved(fd) && maps_next(&maps, &mapping)) {
		if (mapping.inode && !mapping.shared && (mapping.executable || !mapping.offset))
			fd = mapped_file_open(pid, mapping.start, mapping.end, module->device,
					      module->inode);
	}
	maps_close(&maps);
	return error ?: has_moved(fd) ? -ENOENT : fd;
}

static const char *explain(int error)
{
	if (error == -EACCES || error == -EPERM)
		return "permission denied; `ncclbpf doctor` says what the tracer lacks";
	return strerror(-error);
}

static void note_problem(struct process *process, const char *path, const char *cause)
{
	if (!process->problem.text)
		process->problem = note_new(process->pid, "not-examined", "cannot examine %s: %s",
					    path, cause);
}

static void note_error(struct process *process, const char *path, int error)
{
	note_problem(process, path, explain(error));
	process->try_again |= is_shortage(error);
}

/* NULL for what is not a file, or was unmapped meanwhile. */
static const struct image *identify(struct process *process, struct module *module,
				    const char *path, const char *debug_file)
{
	struct stat file;
	int fd = mapped_file_stat(process->pid, module->start, module->end, &file);

	if (!fd) {
		const struct image *image = image_cache_find(&file);

		module->device = file.st_dev;
		module->inode = file.st_ino;
		if (image || !S_ISREG(file.st_mode))
			return image;
		fd = mapped_file_open(process->pid, module->start, module->end, file.st_dev,
				      file.st_ino);
	}
	if (fd < 0) {
		if (!has_moved(fd) && fd != -ESRCH)
			note_error(process, path, fd);
		return NULL;
	}
	struct label root = root_path(process->pid);
	struct image_request request = { fd, path, root.text, debug_file };
	const struct image *image;
	int error = image_cache_analyze(&file, &request, &image);

	close(fd);
	if (error)
		note_error(process, path, error);
	return error ? NULL : image;
}

/*
 * On an overlay, writing over a library leaves its processes on the old copy, while their mappings
 * lead to the new one. Its layout and its sites would be another build's.
 */
static bool was_overwritten(pid_t pid, const struct module *module, uint64_t header_address)
{
	char in_memory[HEADER_BYTES], in_file[HEADER_BYTES] = { 0 };

	int fd = module_open(pid, module);

	if (fd < 0)
		return false;
	bool differs = !memory_read_once(pid, header_address, in_memory, HEADER_BYTES) &&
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
	bool of_interest = module.image->library || strstr(path, "ccl.so");
	if (of_interest && header->inode == code->inode &&
	    was_overwritten(process->pid, &module, header->start)) {
		note_problem(
			process, path,
			"it was overwritten after it was loaded, and is not the code that runs; only a restart of the process mends that");
		return;
	}
	if (!module.image->library) {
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

struct mapped_code {
	struct mapping code, header; /* it owns the path of the first */
};

/* A node's ranks map the same files in the same order, and would all wait for one at a time. */
static void analyze_ahead(struct process *process, const struct mapped_code *next,
			  const struct mapped_code *end, const char *debug_file)
{
	for (; next < end; next++) {
		struct module module = { .start = next->code.start, .end = next->code.end };
		struct stat file;

		if (!mapped_file_stat(process->pid, module.start, module.end, &file) &&
		    !image_cache_has_met(&file))
			identify(process, &module, next->code.path, debug_file);
	}
}

static int read_mappings(struct process *process, const char *debug_file)
{
	VEC(struct mapped_code) found = { 0 };
	bool has_looked_ahead = false;
	struct mapping mapping, header = { 0 };
	struct maps maps;
	int error = maps_open(&maps, process->pid);

	if (error && error != -ESRCH)
		note_error(process, "its mappings", error);
	while (maps_next(&maps, &mapping)) {
		if (!mapping.offset && mapping.inode && !mapping.shared && !mapping.writable)
			header = mapping;
		if (!mapping_is_code(&mapping))
			continue;
		mapping.path = xstrdup(mapping.path);
		*vec_push(&found) = (struct mapped_code){ mapping, header };
	}
	maps_close(&maps);
	vec_for_each (each, &found) {
		if (!has_looked_ahead && (has_looked_ahead = image_cache_is_busy()))
			analyze_ahead(process, each, found.items + found.len, debug_file);
		add_mapping(process, &each->code, &each->header, debug_file);
		free((char *)each->code.path);
	}
	vec_free(&found);
	return error == -ESRCH ? error : 0;
}

/* ---- Data loaders ---- */

bool process_has_loaders(const struct process *process)
{
	vec_for_each (module, &process->modules) {
		if (planner_of(module->image)->is_used_by_fork)
			return true;
	}
	return false;
}

static bool uses_a_library(pid_t pid, const struct process_stat *stat, const struct process *origin)
{
	vec_for_each (module, &origin->modules) {
		const struct image *image = module->image;
		const struct planner *planner = planner_of(image);

		if (stat->threads > 1 && planner->is_used_by_fork &&
		    planner->is_used_by_fork(pid, module->bias + image->text_address,
					     image->text_size))
			return true;
	}
	return false;
}

/* Whether it has the origin's libraries where the origin has them, and no room for others. */
static bool has_same_code(const struct process *process, const struct process *origin)
{
	vec_for_each (module, &origin->modules) {
		struct stat file;

		if (mapped_file_stat(process->pid, module->start, module->end, &file) ||
		    file.st_dev != module->device || file.st_ino != module->inode)
			return false;
	}
	return process->code_kib >= 0 && process->code_kib <= origin->code_kib;
}

static bool has_only_modules_of(const struct process *process, const struct process *origin)
{
	size_t inherited = 0;

	vec_for_each (module, &process->modules) {
		vec_for_each (known, &origin->modules)
			inherited += known->inode == module->inode && known->bias == module->bias;
	}
	return inherited && inherited == process->modules.len;
}

static void copy_modules(struct process *to, const struct process *from)
{
	memset(&to->modules, 0, sizeof(to->modules));
	vec_for_each (module, &from->modules) {
		struct module *copy = vec_push(&to->modules);

		*copy = *module;
		copy->path = xstrdup(module->path);
	}
}

static int find_modules(struct process *process, const struct process_stat *stat,
			const struct process_query *query)
{
	const struct process *origin = query->origin;
	bool idle_fork = stat->forked && origin && process_has_loaders(origin) &&
			 !uses_a_library(process->pid, stat, origin);
	int error = 0;

	if (idle_fork && !query->has_new_code && has_same_code(process, origin))
		copy_modules(process, origin);
	else
		error = read_mappings(process, query->debug_file);
	process->is_loader = idle_fork && has_only_modules_of(process, origin);
	return error;
}

/* ---- Processes ---- */

int process_examine(pid_t pid, const struct process_query *query, struct process *process)
{
	struct process_stat before, after;

	*process = (struct process){ .pid = pid };
	int error = process_stat(pid, &before);
	if (error)
		return error;
	process->parent = before.parent;
	process->is_fork = before.forked;
	process->start_ticks = before.start_ticks;
	text_clean_into(process->name, sizeof(process->name), before.name);
	process->code_kib = query->origin ? status_number(pid, "VmLib:", 10) : -ENODATA;
	error = find_modules(process, &before, query);
	if (process->modules.len && !query->origin)
		process->code_kib = status_number(pid, "VmLib:", 10);
	if (process->modules.len ? !process->is_loader : query->wants_early_ranks)
		process->told = launcher_read(pid);
	if (process->modules.len || process->told.trainer.source)
		job_identify(pid, &process->job);
	else if (process->problem.text)
		job_from_cgroup(pid, &process->job);

	/* The pid may have passed to another process while we read. */
	error = error ?: process_stat(pid, &after);
	if (!error && (after.start_ticks != before.start_ticks || after.state == 'Z'))
		error = -ESRCH;
	if (error)
		process_free(process);
	return error;
}

void process_copy(struct process *to, const struct process *from)
{
	*to = *from;
	copy_modules(to, from);
	to->problem = note_copy(&from->problem);
}

void process_free(struct process *process)
{
	vec_for_each (module, &process->modules)
		free(module->path);
	vec_free(&process->modules);
	note_free(&process->problem);
}

int module_of_code(pid_t pid, struct module *module)
{
	struct mapping mapping = { 0 };
	struct stat file = { 0 };
	struct maps maps;
	int error = maps_open(&maps, pid);

	while (maps_next(&maps, &mapping) && !mapping_is_code(&mapping))
		continue;
	maps_close(&maps);
	*module = (struct module){ .start = mapping.start, .end = mapping.end };
	error = error ?: mapped_file_stat(pid, module->start, module->end, &file);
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
