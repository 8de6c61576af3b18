/* Tells which processes may have changed, without polling /proc. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

enum change {
	CHANGE_CODE,	    /* the process mapped code, as exec and dlopen do */
	CHANGE_FORK,	    /* it is new, and has its parent's mappings */
	CHANGE_THREAD,	    /* it started a thread */
	CHANGE_THREAD_EXIT, /* one of its threads, other than the first, ended */
	CHANGE_EXIT,	    /* its first thread ended */
	CHANGE_LOST,	    /* some changes were dropped: any process may have had one */
};

typedef void change_handler(void *context, enum change change, pid_t pid, pid_t parent);

struct change_feed;

/* NULL with errno set if the kernel refuses. */
struct change_feed *changes_open(change_handler *handler, void *context, bool unhurried);
/* Readable when a change waits, or if unhurried when many do. */
int changes_fd(const struct change_feed *feed);
/* Calls the handler for each. */
void changes_drain(struct change_feed *feed);
