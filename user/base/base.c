#include "base/base.h"
#include "base/log.h"
#include "base/text.h"
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

static void *allocated(void *memory)
{
	if (!memory) {
		log_error("out of memory");
		_exit(EXIT_ERROR);
	}
	return memory;
}

void *xcalloc(size_t count, size_t size)
{
	return allocated(calloc(count ? count : 1, size));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
	return allocated(reallocarray(old, count ? count : 1, size));
}

char *xstrdup(const char *text)
{
	return allocated(strdup(text));
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return allocated(text);
}

void *vec_append(void *items, size_t *len, size_t *capacity, size_t item_size)
{
	char *array;

	memcpy(&array, items, sizeof(array));
	if (*len == *capacity) {
		*capacity = *capacity ? 2 * *capacity : 2;
		array = xreallocarray(array, *capacity, item_size);
		memcpy(items, &array, sizeof(array));
	}
	return memset(array + (*len)++ * item_size, 0, item_size);
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * NS_PER_SEC + time.tv_nsec;
}

uint64_t now_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t wall_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

uint64_t cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

void sleep_ns(uint64_t duration)
{
	struct timespec left = { duration / NS_PER_SEC, duration % NS_PER_SEC };

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

const char *host_name(void)
{
	static char *name;
	struct utsname system;

	if (!name) {
		const char *chosen = getenv("NCCLBPF_HOST");

		uname(&system);
		name = text_clean(chosen && *chosen ? chosen : system.nodename);
	}
	return name;
}
