#include "elf/debug_file.h"
#include "base/task.h"
#include "proc/status.h"
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <zlib.h>

static const uint64_t LOOKUP_NS = 2 * NS_PER_SEC;

#define DEBUG_FOLDER "/usr/lib/debug"

void debug_reference_read(Elf *elf, struct debug_reference *reference)
{
	const void *id;
	ssize_t size = dwelf_elf_gnu_build_id(elf, &id);

	*reference = (struct debug_reference){};
	if (size > 0 && (size_t)size <= sizeof(reference->build_id)) {
		memcpy(reference->build_id, id, size);
		reference->build_id_size = size;
	}
	snprintf(reference->link, sizeof(reference->link), "%s",
		 dwelf_elf_gnu_debuglink(elf, &reference->link_crc) ?: "");
}

static bool belongs(const struct binary *binary, Elf *debug)
{
	struct debug_reference wanted, found;
	struct section text = elf_section(debug, ".text");
	size_t size;

	debug_reference_read(binary->elf, &wanted);
	debug_reference_read(debug, &found);
	if (wanted.build_id_size)
		return wanted.build_id_size == found.build_id_size &&
		       !memcmp(wanted.build_id, found.build_id, found.build_id_size);
	/* The library before it was stripped. */
	if (text.size)
		return text.address == binary->text.address && text.size == binary->text.size &&
		       !memcmp(text.bytes, binary->text.bytes, text.size);
	const uint8_t *bytes = (const uint8_t *)elf_rawfile(debug, &size);
	return *wanted.link && bytes && crc32_z(0, bytes, size) == wanted.link_crc;
}

bool debug_file_adopt(struct binary *binary, int fd)
{
	Elf *debug = elf_begin(fd, ELF_C_READ_MMAP, NULL);

	if (elf_kind(debug) != ELF_K_ELF || !belongs(binary, debug)) {
		elf_end(debug);
		return false;
	}
	binary_adopt_debug(binary, debug);
	return true;
}

/* Owned by a task, which may outlive the request. */
struct debug_lookup {
	char *given, *root, *folder;
	struct debug_reference reference;
	struct debug_files files;
};

/* Opening a device or a pipe has effects of its own, so the type is checked first. */
static void add_if_regular(struct debug_files *files, int handle)
{
	char magic[SELFMAG];
	struct stat status;

	if (handle < 0)
		return;

	if (!fstat(handle, &status) && S_ISREG(status.st_mode) && status.st_size &&
	    files->count < MAX_DEBUG_FILES) {
		int fd = open(descriptor_path(handle).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

		/* A link may lead to a secret of root's, so the sandbox gets only ELF files. */
		if (pread(fd, magic, SELFMAG, 0) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG))
			files->fds[files->count++] = fd;
		else if (fd >= 0)
			close(fd);
	}
	close(handle);
}

PRINTF(3) static void add_in_root(struct debug_files *files, int root, const char *format, ...)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	char path[PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(path, sizeof(path), format, args);
	va_end(args);
	add_if_regular(files, syscall(SYS_openat2, root, path, &how, sizeof(how)));
}

static void add_by_build_id(struct debug_lookup *lookup, int root)
{
	const struct debug_reference *reference = &lookup->reference;
	char hex[2 * sizeof(reference->build_id) + 1];

	if (reference->build_id_size < 2 || reference->build_id_size > sizeof(reference->build_id))
		return;
	for (size_t i = 0; i < reference->build_id_size; i++)
		snprintf(hex + 2 * i, 3, "%02x", reference->build_id[i]);
	add_in_root(&lookup->files, root, DEBUG_FOLDER "/.build-id/%.2s/%s.debug", hex, hex + 2);
}

/* The places that gdb looks in, and the host's own folder for a library in a container. */
static void look_up(void *data)
{
	struct debug_lookup *lookup = data;
	const char *link = lookup->reference.link;
	int root = open(lookup->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int host = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (lookup->given)
		add_if_regular(&lookup->files, open(lookup->given, O_PATH | O_CLOEXEC));
	add_by_build_id(lookup, root);
	if (*link && !strchr(link, '/')) {
		add_in_root(&lookup->files, root, "%s/%s", lookup->folder, link);
		add_in_root(&lookup->files, root, "%s/.debug/%s", lookup->folder, link);
		add_in_root(&lookup->files, root, DEBUG_FOLDER "/%s/%s", lookup->folder, link);
	}
	add_by_build_id(lookup, host);
	if (root >= 0)
		close(root);
	if (host >= 0)
		close(host);
}

static void dispose(void *data)
{
	struct debug_lookup *lookup = data;

	debug_files_close(&lookup->files);
	free(lookup->given);
	free(lookup->root);
	free(lookup->folder);
	free(lookup);
}

void debug_files_open(const struct image_request *request, const struct debug_reference *reference,
		      struct debug_files *files)
{
	struct debug_lookup *lookup = xcalloc(1, sizeof(*lookup));
	const char *path = request->path ?: "";

	lookup->given = request->debug_file ? xstrdup(request->debug_file) : NULL;
	lookup->root = xstrdup(request->root ?: "/");
	lookup->folder = xasprintf("%.*s", (int)(basename(path) - path), path);
	lookup->reference = *reference;
	lookup->reference.link[sizeof(reference->link) - 1] = '\0';

	struct task *task = task_start(look_up, dispose, lookup);
	files->count = 0;
	if (!task)
		look_up(lookup);
	if (!task || task_wait(task, now_ns() + LOOKUP_NS)) {
		*files = lookup->files;
		lookup->files.count = 0;
	}
	if (!task)
		dispose(lookup);
	task_release(task);
}

void debug_files_close(struct debug_files *files)
{
	while (files->count)
		close(files->fds[--files->count]);
}
