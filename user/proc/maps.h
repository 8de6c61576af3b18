/* A process's mappings. Reading all takes its memory lock often, and 10 ms for each 20,000. */
#pragma once
#include "base/base.h"
#include <stdio.h>
#include <sys/stat.h>

struct mapping {
	uint64_t start, end;
	uint64_t offset, inode; /* in and of its file; 0 for anonymous memory */
	bool readable, writable, executable, shared;
	const char *path; /* or a name such as "[heap]", or ""; it lasts until the next is read */
};

struct maps {
	FILE *file;
	char *buffer, *line;
	size_t size;
};

/* A pid of 0 is this process. 0 or -errno; after a failure, maps_next() gives nothing. */
int maps_open(struct maps *maps, pid_t pid);
/* False at the end. They come in the order of their addresses. */
bool maps_next(struct maps *maps, struct mapping *mapping);
void maps_close(struct maps *maps);

static inline bool mapping_is_code(const struct mapping *mapping)
{
	return mapping->executable && !mapping->shared && mapping->inode;
}

/* Of the file that is mapped from exactly `start` to `end`. 0 or -errno. */
int mapped_file_stat(pid_t pid, uint64_t start, uint64_t end, struct stat *file);
/* Opens it, if it is the regular file with this device and inode. A descriptor, or -errno. */
int mapped_file_open(pid_t pid, uint64_t start, uint64_t end, uint64_t device, uint64_t inode);
