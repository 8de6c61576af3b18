#include "backends/torch/build.h"
#include "backends/torch/symbols.h"
#include "base/file.h"
#include "base/hashmap.h"
#include "base/task.h"
#include "proc/maps.h"
#include "proc/status.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REMEMBERED_FILES = 1024, VERSION_FILE_SIZE = 2048 };

/* Well within the time after which a snapshot gives a process up, with what else it has read. */
#define SEARCH_LIMIT_NS (1500 * NS_PER_MS)
#define EXAMINE_LIMIT_NS (60 * NS_PER_SEC)

struct examined_file {
	enum { FILE_NEW, FILE_BUSY, FILE_DONE } stage;
	int fd; /* while it is busy */
	int error;
	struct torch_file file;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct hashmap files; /* by device, inode, size and time of change */
	size_t users;	      /* threads that hold on to one of those */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static void examine(void *data)
{
	struct examined_file *entry = data;
	struct torch_file file;
	int error = entry->fd < 0
			    ? -EMFILE
			    : torch_file_examine(entry->fd, now_ns() + EXAMINE_LIMIT_NS, &file);

	if (entry->fd >= 0)
		close(entry->fd);
	pthread_mutex_lock(&known.lock);
	entry->stage = is_shortage(error) ? FILE_NEW : FILE_DONE;
	entry->error = error;
	if (!error)
		entry->file = file;
	known.users--;
	pthread_cond_broadcast(&known.changed);
	pthread_mutex_unlock(&known.lock);
}

/*
 * A node's ranks all ask at once, and all wait for one examination. On a slow file server that goes
 * on after they have given up, so a later reading has its result.
 */
static int examine_once(const struct stat *status, int fd, uint64_t deadline_ns,
			struct torch_file *file)
{
	const uint64_t identity[] = { status->st_dev, status->st_ino, status->st_size,
				      status->st_ctim.tv_sec, status->st_ctim.tv_nsec };

	pthread_mutex_lock(&known.lock);
	if (!known.users++ && known.files.len >= REMEMBERED_FILES)
		hashmap_free(&known.files, free);

	void **slot = hashmap_slot(&known.files, KEY(identity));
	struct examined_file *entry = *slot = *slot ?: xcalloc(1, sizeof(*entry));
	if (entry->stage == FILE_NEW) {
		entry->stage = FILE_BUSY;
		entry->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		known.users++;
		pthread_mutex_unlock(&known.lock);
		task_run_aside(examine, entry);
		pthread_mutex_lock(&known.lock);
	}
	while (entry->stage == FILE_BUSY && now_ns() < deadline_ns)
		condition_wait(&known.changed, &known.lock, deadline_ns);

	int error = entry->stage == FILE_BUSY ? -ETIMEDOUT : entry->error;
	*file = entry->file;
	known.users--;
	pthread_mutex_unlock(&known.lock);
	return error;
}

/* Reads a small regular file as the process would find it. */
static bool read_in_root(pid_t pid, const char *path, char *text, size_t size)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int root = open(root_path(pid).text, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int handle = root < 0 ? -1 : syscall(SYS_openat2, root, path, &how, sizeof(how));
	struct stat status;
	/* Opening a device or a pipe has effects of its own, and /proc's files have no size. */
	bool found = handle >= 0 && !fstat(handle, &status) && S_ISREG(status.st_mode) &&
		     status.st_size &&
		     file_read(text, size, "%s", descriptor_path(handle).text) > 0;

	if (handle >= 0)
		close(handle);
	if (root >= 0)
		close(root);
	return found;
}

/*
 * The library does not have its version where that is quick to find, but torch/version.py does.
 * If the library has been deleted, that file is another installation's.
 */
static void read_version(pid_t pid, int library, char *version)
{
	static const char place[] = "/lib/libtorch_cpu.so", other[] = "/version.py";
	char path[PATH_MAX] = { 0 }, text[VERSION_FILE_SIZE];
	ssize_t length = readlink(descriptor_path(library).text, path, sizeof(path) - 1);
	char *end = length >= (ssize_t)sizeof(place) ? path + length - strlen(place) : NULL;

	if (!end || strcmp(end, place) != 0)
		return;
	memcpy(end, other, sizeof(other));
	if (read_in_root(pid, path, text, sizeof(text)))
		sscanf(file_value(text, "__version__") ?: "", "= %*['\"]%63[-+._0-9a-zA-Z]",
		       version);
}

static int add_library(const struct address_space *space, const struct code_range *code,
		       bool is_main, uint64_t deadline_ns, struct torch_build *build)
{
	int fd = code_range_open(space, code);
	struct torch_file file = { 0 };
	struct stat status;

	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;

	int error = fstat(fd, &status) ? -errno : examine_once(&status, fd, deadline_ns, &file);
	if (is_main)
		read_version(space->pid, fd, build->version);
	close(fd);
	if (error)
		return error;

	uint64_t bias = code->start - code->offset + file.code_offset - file.code_address;
	for (size_t id = 0; id < SYMBOL_COUNT; id++) {
		if (file.symbols[id] && !build->symbols[id])
			build->symbols[id] = file.symbols[id] + bias;
	}
	build->is_stripped |= file.is_stripped;
	if (is_main) {
		build->old_strings = file.old_strings;
		build->variables.start = file.variables + bias;
		build->variables.end = build->variables.start + file.variables_size;
	}
	return 0;
}

static const struct code_range *code_named(const struct address_space *space, const char *name)
{
	vec_for_each (code, &space->code) {
		if (starts_with(code->name, name))
			return code;
	}
	return NULL;
}

int torch_build_find(const struct address_space *space, struct torch_build *build)
{
	const struct code_range *cpu = code_named(space, "libtorch_cpu.so");
	const struct code_range *gpu =
		code_named(space, "libtorch_cuda.so") ?: code_named(space, "libtorch_hip.so");
	uint64_t deadline_ns = now_ns() + SEARCH_LIMIT_NS;

	*build = (struct torch_build){ .version = "unknown" };
	if (!cpu)
		return -ENOENT;
	return add_library(space, cpu, true, deadline_ns, build)
		       ?: gpu ? add_library(space, gpu, false, deadline_ns, build)
			      : 0;
}
