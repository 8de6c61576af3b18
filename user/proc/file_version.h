/* Tells whether an open file is one that was read before, and is unchanged. */
#pragma once
#include "base/base.h"
#include <errno.h>
#include <sys/stat.h>

/* It has no padding, so it can be the key of a hash map. */
struct file_version {
	uint64_t device, inode, size, changed_ns;
};

/* 0 or -errno. */
static inline int file_version_read(int fd, struct file_version *version)
{
	struct stat file;

	if (fstat(fd, &file))
		return -errno;
	*version = (struct file_version){ file.st_dev, file.st_ino, file.st_size,
					  file.st_ctim.tv_sec * NS_PER_SEC + file.st_ctim.tv_nsec };
	return 0;
}
