#include "base/log.h"
#include "base/progress.h"
#include "base/task.h"
#include "base/text.h"
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool log_verbose;

enum { MAX_QUEUED = 1024 };
static const uint64_t PATIENCE_NS = 500 * NS_PER_MS;

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool in_use;
	char *lines[MAX_QUEUED];
	size_t added, written, dropped; /* the first two count on, and index `lines` in a ring */
} queue = { PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static void enqueue(char *line)
{
	queue.lines[queue.added++ % MAX_QUEUED] = line;
	pthread_cond_broadcast(&queue.changed);
}

/* Not through stdio, whose locks the program's exit would wait for. */
static void write_text(const char *text)
{
	for (ssize_t done = 0, count = 1; count > 0 && text[done]; done += MAX(count, 0))
		count = write(STDERR_FILENO, text + done, strlen(text + done));
}

static void write_line(const char *line)
{
	write_text(progress_hide());
	write_text(line);
	progress_unhide();
}

static void write_queued(UNUSED void *nothing)
{
	pthread_mutex_lock(&queue.lock);
	for (;;) {
		while (queue.written == queue.added)
			pthread_cond_wait(&queue.changed, &queue.lock);

		char *line = queue.lines[queue.written % MAX_QUEUED];
		pthread_mutex_unlock(&queue.lock);
		write_line(line);
		free(line);
		pthread_mutex_lock(&queue.lock);
		queue.written++;
		if (queue.dropped)
			enqueue(xasprintf(
				LOG_WARNING_PREFIX
				"%zu messages were dropped, as standard error was not read\n",
				queue.dropped));
		queue.dropped = 0;
		pthread_cond_broadcast(&queue.changed);
	}
}

void log_flush(void)
{
	uint64_t end_ns = now_ns() + PATIENCE_NS;

	pthread_mutex_lock(&queue.lock);
	for (size_t written = queue.written; written != queue.added && now_ns() < end_ns;) {
		condition_wait(&queue.changed, &queue.lock, end_ns);
		if (written != queue.written)
			end_ns = now_ns() + PATIENCE_NS;
		written = queue.written;
	}
	pthread_mutex_unlock(&queue.lock);
}

int log_in_background(void)
{
	struct task *task = task_start(write_queued, NULL, NULL);

	if (!task)
		return -EAGAIN;
	task_release(task);
	queue.in_use = true;
	atexit(log_flush);
	return 0;
}

/* Takes the line over. */
static void emit(char *line)
{
	if (!queue.in_use) {
		write_line(line);
		free(line);
		return;
	}
	pthread_mutex_lock(&queue.lock);
	if (queue.added - queue.written < MAX_QUEUED) {
		enqueue(line);
	} else {
		queue.dropped++;
		free(line);
	}
	pthread_mutex_unlock(&queue.lock);
}

void log_passed_on(const char *format, va_list args)
{
	char *text;

	if (vasprintf(&text, format, args) >= 0)
		emit(text);
}

static void log_line(const char *prefix, const char *format, va_list args)
{
	char raw[2048], clean[4096];

	vsnprintf(raw, sizeof(raw), format, args);
	text_clean_into(clean, sizeof(clean), raw);
	emit(xasprintf("%s%s\n", prefix, clean));
}

#define LOG_ARGUMENTS(prefix, format)           \
	do {                                    \
		va_list args;                   \
		va_start(args, format);         \
		log_line(prefix, format, args); \
		va_end(args);                   \
	} while (0)

void log_error(const char *format, ...)
{
	LOG_ARGUMENTS("ncclbpf: ", format);
}

void log_warning(const char *format, ...)
{
	LOG_ARGUMENTS(LOG_WARNING_PREFIX, format);
}

void log_debug(const char *format, ...)
{
	if (log_verbose)
		LOG_ARGUMENTS("ncclbpf: ", format);
}

void usage_error(const char *format, ...)
{
	LOG_ARGUMENTS("ncclbpf: ", format);
	exit(EXIT_USAGE);
}
