/* Where to probe a profiler's callback. Its address is only a process's word, until proven here. */
#pragma once
#include "elf/image.h"

struct callback_request {
	int fd;		  /* the mapped file */
	uint64_t offset;  /* in it, of what is said to be the callback's first byte */
	const char *name; /* or instead, the name of exactly one function, without its namespace */
	uint32_t backend; /* as in the library's image */
	const char *path, *root; /* as in struct image_request, to find its debug file */
};

/*
 * Reads the file in the sandbox. 0 with one site and the function's own offset, -ENOENT if no
 * function starts there or has that name, or another -errno.
 */
int callback_plan(const struct callback_request *request, struct probe_site *site,
		  uint64_t *function_offset);
