/*
 * The file under a timeline. The kernel cuts a write short, for a kill or a full disk, only at the
 * end of a page. So a file in which no packet crosses one holds whole packets whatever happens.
 */
#pragma once
#include "base/base.h"
#include <stdatomic.h>

enum { SINK_PAGE = 4096, SINK_BYTES = 32 * SINK_PAGE };

struct sink {
	const char *path;
	int fd;
	bool is_pipe;
	int error;		  /* -errno of the first failure, after which nothing is written */
	_Atomic uint64_t written; /* bytes in the file; any thread may read it */
	size_t used;		  /* of the buffer */
	uint8_t buffer[SINK_BYTES + SINK_PAGE];
};

/* Leaves what is in the file until there is something to put in its place. Says what failed. */
int sink_open(struct sink *sink, const char *path);

/* The bytes that are left in the current page. */
static inline size_t sink_room(const struct sink *sink)
{
	uint64_t written = atomic_load_explicit(&sink->written, memory_order_relaxed);

	return SINK_PAGE - (written + sink->used) % SINK_PAGE;
}

/* Where the next bytes go. There is space for a page of them. */
static inline uint8_t *sink_next(struct sink *sink)
{
	return sink->buffer + sink->used;
}

/* Takes in `size` bytes at sink_next(), at most sink_room(). These two can block. */
void sink_commit(struct sink *sink, size_t size);
void sink_flush(struct sink *sink);

/* Returns sink->error, having said what it means. */
int sink_close(struct sink *sink);
