/* Tells which processes may have changed, without polling /proc. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

enum change {
	CHANGE_CODE,   /* the process mapped code, as exec and dlopen do */
	CHANGE_FORK,   /* it is new, and has its parent's mappings */
	CHANGE_THREAD, /* it started a thread */
	CHANGE_LOST,   /* some changes were dropped: any process may have had one */
};

typedef void change_handler(void *context, enum change change, pid_t pid, pid_t parent);

struct watch;

/* NULL with errno set if the kernel refuses. */
struct watch *watch_open(change_handler *handler, void *context, bool unhurried);
/* Readable when a change waits, or if unhurried when many do. */
int watch_fd(const struct watch *watch);
/* Calls the handler for each. */
void watch_drain(struct watch *watch);
