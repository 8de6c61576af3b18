#include "base/progress.h"
#include "base/task.h"
#include "base/text.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE "\r\033[K"

static const uint64_t DELAY_NS = NS_PER_SEC, PERIOD_NS = 250 * NS_PER_MS;

static struct {
	pthread_mutex_t lock;
	int fd;		  /* the terminal, or -1 */
	const char *what; /* NULL while there is no phase */
	bool is_reading, is_shown;
	unsigned hiders;
	uint64_t due_ns; /* of the first drawing */
	uint64_t began_ns, limit_ns, bytes;
} progress = { PTHREAD_MUTEX_INITIALIZER, .fd = -1 };

/* A job in the background must not draw over its shell. */
static bool is_in_foreground(void)
{
	pid_t group = tcgetpgrp(progress.fd);

	return group <= 0 || group == getpgrp();
}

static struct label amount_text(void)
{
	uint64_t spent_ns = (now_ns() - progress.began_ns) / NS_PER_SEC * NS_PER_SEC;

	if (progress.is_reading)
		return text_bytes(progress.bytes);
	if (!progress.limit_ns || spent_ns > progress.limit_ns)
		return text_clock(spent_ns);
	return text_label("%s of %s", text_clock(spent_ns).text,
			  text_clock(progress.limit_ns).text);
}

static void draw(void)
{
	struct winsize size = { 0 };
	char line[160];

	snprintf(line, sizeof(line), ERASE "ncclbpf: %s: %s", progress.what, amount_text().text);
	/* A line that wraps could not be erased. */
	ioctl(progress.fd, TIOCGWINSZ, &size);
	size_t length = strnlen(line, size.ws_col ? strlen(ERASE) + size.ws_col - 1 : sizeof(line));
	progress.is_shown |= write(progress.fd, line, length) > 0;
}

static void erase(void)
{
	sigset_t stop, before;

	if (!progress.is_shown)
		return;
	/* With `stty tostop`, a write from the background would stop the tracer. */
	sigemptyset(&stop);
	sigaddset(&stop, SIGTTOU);
	pthread_sigmask(SIG_BLOCK, &stop, &before);
	progress.is_shown = is_in_foreground() &&
			    write(progress.fd, ERASE, strlen(ERASE)) != (ssize_t)strlen(ERASE);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void keep_drawing(UNUSED void *nothing)
{
	for (;;) {
		sleep_ns(PERIOD_NS);
		pthread_mutex_lock(&progress.lock);
		if (progress.what && !progress.hiders && now_ns() >= progress.due_ns &&
		    (!progress.is_reading || progress.bytes) && is_in_foreground())
			draw();
		pthread_mutex_unlock(&progress.lock);
	}
}

/* The drawing thread may have held the lock, and the line is not the fork's to erase. */
static void forget_in_fork(void)
{
	progress = (typeof(progress)){ PTHREAD_MUTEX_INITIALIZER, .fd = -1 };
}

/* Opened anew, since O_NONBLOCK on standard error itself would change it for the shell too. */
static void open_terminal(void)
{
	const char *kind = getenv("TERM");
	char path[64];

	if (!kind || !strcmp(kind, "dumb") || ttyname_r(STDERR_FILENO, path, sizeof(path)))
		return;
	progress.fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (progress.fd < 0)
		return;
	task_release(task_start(keep_drawing, NULL, NULL));
	pthread_atfork(NULL, NULL, forget_in_fork);
	atexit(progress_end);
}

static void begin(const char *what, uint64_t limit_ns, bool is_reading)
{
	static pthread_once_t opened = PTHREAD_ONCE_INIT;

	pthread_once(&opened, open_terminal);
	pthread_mutex_lock(&progress.lock);
	progress.began_ns = now_ns();
	if (!progress.what)
		progress.due_ns = progress.began_ns + DELAY_NS;
	progress.what = what;
	progress.limit_ns = limit_ns;
	progress.is_reading = is_reading;
	progress.bytes = 0;
	pthread_mutex_unlock(&progress.lock);
}

void progress_wait(const char *what, uint64_t limit_ns)
{
	begin(what, limit_ns, false);
}

void progress_read(void)
{
	begin("reading", 0, true);
}

void progress_add_bytes(size_t count)
{
	pthread_mutex_lock(&progress.lock);
	progress.bytes += count;
	pthread_mutex_unlock(&progress.lock);
}

void progress_end(void)
{
	pthread_mutex_lock(&progress.lock);
	progress.what = NULL;
	erase();
	pthread_mutex_unlock(&progress.lock);
}

const char *progress_hide(void)
{
	pthread_mutex_lock(&progress.lock);
	progress.hiders++;
	erase();
	const char *first = progress.is_shown ? ERASE : "";
	progress.is_shown = false;
	pthread_mutex_unlock(&progress.lock);
	return first;
}

void progress_unhide(void)
{
	pthread_mutex_lock(&progress.lock);
	progress.hiders--;
	pthread_mutex_unlock(&progress.lock);
}
