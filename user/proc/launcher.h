/* The rank that a launcher (torchrun, mpirun, srun) has put in a process's environment. */
#pragma once
#include "model/claim.h"
#include <sys/types.h>

/* What a process was told. */
struct launcher_word {
	struct trainer trainer; /* its `launch` does not yet depend on the two flags */
	bool on_loopback;	/* the ranks meet at an address that every host has */
	bool on_one_node;	/* the launcher started them all itself */
	bool by_torchrun;
};

/* `text` is as in /proc/PID/environ: each variable ends in a NUL, and so does the whole. */
struct launcher_word launcher_parse(const char *text, size_t length);

/* Whether this is the command line of torchrun or the like. Its words end as those variables do. */
bool launcher_is_command(const char *words, size_t length);

/*
 * What the process's environment said when it started. Children inherit that, so it does not prove
 * that this process is the rank. It may block on a wedged process or on its ancestors.
 */
struct told_rank launcher_read(pid_t pid);
