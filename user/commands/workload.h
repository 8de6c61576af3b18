/* The COMMAND that `attach` runs. It is started held, so that tracing is ready before it is. */
#pragma once
#include <sys/types.h>

struct workload {
	pid_t pid;
	int gate; /* closing it unwritten ends the child without running anything */
};

/* Call before any thread or signal mask is set up. Says what failed; 0 or -errno. */
int workload_prepare(struct workload *workload, char **command);
void workload_release(struct workload *workload);

/* Waits for its end and gives its exit status, as a shell does. */
int workload_wait(struct workload *workload);
