/* Native stacks of a process's threads, blocked or running, taken without stopping any. */
#pragma once
#include "model/stack.h"
#include "proc/status.h"

/*
 * Appends a stack for each of these threads that still exists. One that comes out torn or short is
 * tried again, and then marked. It can block for good on a wedged process. Returns 0, or -errno if
 * the process could not be read at all.
 */
int stacks_take(pid_t pid, const pid_list *tids, stack_list *stacks);
