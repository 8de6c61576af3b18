/*
 * A process's environment as it is now. /proc/PID/environ shows only what it started with, and so
 * lacks what Python's os.environ and NCCL's configuration files have set since.
 */
#pragma once
#include "model/settings.h"
#include "proc/maps.h"

/* The executable mappings of the two files that may hold `environ`. An inode of 0 means none. */
struct environment_files {
	struct code_mapping {
		uint64_t start, end, offset, inode;
	} program, libc;
};

/* Takes each of the process's executable mappings, in order. */
void environment_files_add(struct environment_files *files, const struct mapping *mapping);
/* Puts the listed variables into the settings, and keeps nothing else. 0 or -errno. May block. */
int environment_read_live(pid_t pid, const struct environment_files *files,
			  struct settings *settings);
