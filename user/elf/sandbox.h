/* Running code that reads untrusted files where it can do no harm. */
#pragma once
#include "base/base.h"

struct sandbox_job {
	/* Runs in a child process, and fills in its copy of `result`. */
	void (*run)(const void *input, void *result);
	const void *input;
	void *result;
	size_t result_size;
	const int *fds; /* all that stays open */
	size_t fd_count;
	uint64_t deadline_ns;
};

/*
 * The child has no privileges, limited memory, and no system calls but those that read what is
 * open. Returns 0 with a result that must not be trusted, -ETIMEDOUT, -ECHILD if the child died,
 * or another -errno if it could not be started or confined.
 */
int sandbox_run(const struct sandbox_job *job);
