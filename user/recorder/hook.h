/* Runs the command of --on-stuck. */
#pragma once
#include "recorder/store.h"

struct hook_run {
	const char *command; /* for /bin/sh. It is the operator's, and nothing is put into it */
	uint64_t limit_ns;
	struct store *store; /* or NULL; the command waits a moment for the file with `ticket` */
	uint64_t ticket;
	VEC(char *) facts; /* as NAME=VALUE */
};

/* Adds NCCLBPF_`name`. */
void hook_add_fact(struct hook_run *run, const char *name, const char *value);
/* Takes the facts over, and runs it on a thread of its own. The caller releases the task, if any.
 */
struct task *hook_start(const struct hook_run *run);
