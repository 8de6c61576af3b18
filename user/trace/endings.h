/* How processes end, from the kernel's own tracepoints. Nothing here blocks on a process. */
#pragma once
#include "model/history.h"

struct endings;

/* NULL after saying what failed. */
struct endings *endings_open(void);
/* All that follow accept NULL, and then see no end. */
void endings_close(struct endings *endings);

/* `warning_address` is as in struct rank_progress. A process that has no room ends unseen. */
void endings_watch(struct endings *endings, pid_t pid, uint64_t warning_address);
void endings_forget(struct endings *endings, pid_t pid);
/*
 * If the process has ended, fills in the history's end, updates its warning, and returns true.
 * `fault_ip` is then the address of the instruction at which it crashed, or 0.
 */
bool endings_read(struct endings *endings, struct rank_history *history, uint64_t *fault_ip);
