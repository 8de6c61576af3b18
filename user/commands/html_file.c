#include "commands/html_file.h"
#include "base/log.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool refuse(const struct html_file *file, const char *why)
{
	log_error("cannot write the page to %s: %s; choose another file with --html", file->path,
		  why);
	return false;
}

/* In `diagnose --html *.snap`, the shell makes the first snapshot the page's file. */
static bool holds_records(const char *path)
{
	char start[4096];
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, start, sizeof(start));

	if (fd >= 0)
		close(fd);
	return size > 0 && memmem(start, size, "\"schema\":", strlen("\"schema\":"));
}

bool html_file_check(struct html_file *file)
{
	struct stat status;

	if (!file->path)
		return true;
	if (!strcmp(file->path, "-"))
		usage_error("--html needs a file, since standard output has the usual result");
	file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (file->fd >= 0) {
		close(file->fd);
		unlink(file->path);
		return true;
	}
	if (errno != EEXIST)
		return refuse(file, strerror(errno));
	if (!stat(file->path, &status) && S_ISREG(status.st_mode) && holds_records(file->path))
		return refuse(file, "it holds records of ncclbpf, which would be lost");
	/* It stays open, because a pipe's reader would take its closing for the end. */
	file->fd = open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	file->is_open = file->fd >= 0;
	return file->is_open || refuse(file, strerror(errno));
}

/* 0 or an errno. The room is taken first, so that a full disk leaves the old content whole. */
static int replace_content(int fd, const char *page)
{
	size_t size = strlen(page);
	struct stat status;
	bool is_regular = !fstat(fd, &status) && S_ISREG(status.st_mode);

	if (is_regular && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) &&
	    (errno == ENOSPC || errno == EDQUOT))
		return errno;
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, page + done, size - done);

		if (written < 0 && errno != EINTR)
			return errno;
		done += MAX(written, 0);
	}
	return is_regular && ftruncate(fd, (off_t)size) ? errno : 0;
}

bool html_file_write(struct html_file *file, char *page)
{
	int fd = file->is_open ? file->fd : open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	int error = fd < 0 ? errno : replace_content(fd, page);

	if (fd >= 0 && close(fd) && !error)
		error = errno;
	file->is_open = false;
	free(page);
	return !error || refuse(file, strerror(error));
}
