#include "proc/maps.h"
#include "proc/status.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define MAPPED_FILE "/proc/%d/map_files/%" PRIx64 "-%" PRIx64

enum { READ_BYTES = 64 << 10 };

int maps_open(struct maps *maps, pid_t pid)
{
	may_block();
	*maps = (struct maps){
		.file = fopen(pid ? text_label("/proc/%d/maps", pid).text : "/proc/self/maps", "re")
	};
	if (!maps->file)
		return errno == ENOENT ? -ESRCH : -errno;
	/* stdio would take it a KiB at a time. */
	setvbuf(maps->file, maps->buffer = xreallocarray(NULL, READ_BYTES, 1), _IOFBF, READ_BYTES);
	return 0;
}

/* A line is "start-end rwxp offset device inode path". sscanf() would take most of the time. */
bool maps_next(struct maps *maps, struct mapping *mapping)
{
	if (!maps->file || getline(&maps->line, &maps->size, maps->file) <= 0)
		return false;

	char *at = maps->line;
	mapping->start = strtoull(at, &at, 16);
	mapping->end = strtoull(at + !!*at, &at, 16);
	if (strnlen(at, 6) < 6)
		return false;
	mapping->readable = at[1] == 'r';
	mapping->writable = at[2] == 'w';
	mapping->executable = at[3] == 'x';
	mapping->shared = at[4] == 's';
	mapping->offset = strtoull(at + 6, &at, 16);
	mapping->inode = strtoull(strchrnul(at + !!*at, ' '), &at, 10);
	*strchrnul(at, '\n') = '\0';
	mapping->path = at + strspn(at, " ");
	return true;
}

void maps_close(struct maps *maps)
{
	if (maps->file)
		fclose(maps->file);
	free(maps->buffer);
	free(maps->line);
}

int mapped_file_stat(pid_t pid, uint64_t start, uint64_t end, struct stat *file)
{
	char path[96];

	may_block();
	snprintf(path, sizeof(path), MAPPED_FILE, pid, start, end);
	return stat(path, file) ? -errno : 0;
}

/* In two steps, so that nothing but a regular file is ever opened: opening a device can act. */
int mapped_file_open(pid_t pid, uint64_t start, uint64_t end, uint64_t device, uint64_t inode)
{
	struct stat file;
	char path[96];
	int fd = -ESTALE;

	may_block();
	snprintf(path, sizeof(path), MAPPED_FILE, pid, start, end);
	int handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		return -errno;
	if (!fstat(handle, &file) && S_ISREG(file.st_mode) && file.st_dev == device &&
	    file.st_ino == inode) {
		fd = open(descriptor_path(handle).text, O_RDONLY | O_CLOEXEC);
		fd = fd < 0 ? -errno : fd;
	}
	close(handle);
	return fd;
}
