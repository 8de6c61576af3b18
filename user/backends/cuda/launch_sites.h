/* Finds, in all the files of a process, the functions by which it can launch work or wait for it.
 */
#pragma once
#include "backends/cuda/functions.h"
#include "proc/address_space.h"

struct launch_site {
	uint64_t offset; /* in the file */
	enum call_kind kind;
};

struct launch_file {
	int fd;
	uint64_t bias; /* an offset in the file + bias = its address in the process */
	VEC(struct launch_site) sites;
};

struct launch_sites {
	VEC(struct launch_file) files;
	size_t count; /* of sites, in all files */
	char *gap;    /* says what way to launch has no site; NULL if every known way has */
};

/* Parses the files in the sandbox. 0 or -errno; launch_sites_free() is needed either way. */
int launch_sites_find(pid_t pid, struct launch_sites *sites);
void launch_sites_free(struct launch_sites *sites);
