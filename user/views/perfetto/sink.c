#include "views/perfetto/sink.h"
#include "base/log.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int sink_open(struct sink *sink, const char *path)
{
	struct stat status;

	sink->path = path;
	sink->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	if (sink->fd < 0) {
		sink->error = -errno;
		log_error("cannot write the timeline to %s: %s; choose another file with --trace",
			  path, strerror(errno));
	} else if (isatty(sink->fd)) {
		sink->error = -EINVAL;
		log_error("%s is a terminal, and a timeline is binary; give --trace a file", path);
		close(sink->fd);
	} else {
		sink->is_pipe = !fstat(sink->fd, &status) && S_ISFIFO(status.st_mode);
	}
	return sink->error;
}

/* Pipes and devices cannot be cut. */
static void cut(struct sink *sink, uint64_t size)
{
	sink->written = size;
	if (ftruncate(sink->fd, size))
		log_debug("%s was not cut to length: %s", sink->path, strerror(errno));
}

/* A full pipe can stop a long write at any byte, but takes a short one whole or not at all. */
static size_t write_limit(const struct sink *sink)
{
	_Static_assert(SINK_PAGE <= PIPE_BUF, "a page goes into a pipe whole");
	return sink->is_pipe ? SINK_PAGE - sink->written % SINK_PAGE : SIZE_MAX;
}

void sink_flush(struct sink *sink)
{
	uint64_t whole = sink->written;

	if (sink->used && !whole && !sink->error)
		cut(sink, 0);
	for (size_t done = 0; done < sink->used && !sink->error;) {
		size_t size = MIN(sink->used - done, write_limit(sink));
		ssize_t count = write(sink->fd, sink->buffer + done, size);

		if (count > 0) {
			done += count;
			sink->written += count;
			continue;
		}
		sink->error = count ? -errno : -ENOSPC;
		log_warning("cannot write the timeline to %s: %s; tracing goes on without it",
			    sink->path, strerror(-sink->error));
		/* A limit on the size of files can fall anywhere. */
		cut(sink, MAX(whole, sink->written / SINK_PAGE * SINK_PAGE));
	}
	sink->used = 0;
}

void sink_commit(struct sink *sink, size_t size)
{
	sink->used += size;
	if (sink->used >= SINK_BYTES)
		sink_flush(sink);
}

int sink_close(struct sink *sink)
{
	sink_flush(sink);
	if (close(sink->fd) && !sink->error)
		sink->error = -errno;
	if (sink->error)
		log_error(
			"the timeline %s ends early, after %s: %s; what it holds can be opened; for all of it, use another file or a shorter -d",
			sink->path, text_bytes(sink->written).text, strerror(-sink->error));
	return sink->error;
}
