#include "base/base.h"

#include "base/text.h"
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

enum { ALLOCATION_TRIES = 40, MAX_HOST_NAME = 64 };

_Thread_local bool blocking_forbidden;

/* Returns when it is time for the next try. It bypasses the log, which needs memory. */
void wait_for_memory(int tries)
{
	static const char message[] = "ncclbpf: out of memory\n";

	if (tries == ALLOCATION_TRIES) {
		UNUSED ssize_t written = write(STDERR_FILENO, message, strlen(message));

		_exit(EXIT_ERROR);
	}
	nanosleep(&(struct timespec){ .tv_nsec = 50 * NS_PER_MS }, NULL);
}

void *xcalloc(size_t count, size_t size)
{
	void *memory;

	for (int tries = 1; !(memory = calloc(count ? count : 1, size)); tries++)
		wait_for_memory(tries);
	return memory;
}

void *xreallocarray(void *old, size_t count, size_t size)
{
	void *memory;

	for (int tries = 1; !(memory = reallocarray(old, count ? count : 1, size)); tries++)
		wait_for_memory(tries);
	return memory;
}

char *xstrdup(const char *text)
{
	return memcpy(xreallocarray(NULL, strlen(text) + 1, 1), text, strlen(text) + 1);
}

char *xasprintf(const char *format, ...)
{
	for (int tries = 1;; tries++) {
		va_list args;
		char *text;

		va_start(args, format);
		int length = vasprintf(&text, format, args);
		va_end(args);
		if (length >= 0)
			return text;
		wait_for_memory(tries);
	}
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

size_t array_unique(void *items, size_t count, size_t item_size,
		    int (*compare)(const void *, const void *))
{
	char *array = items;
	size_t kept = 0;

	for (char *item = array; count--; item += item_size) {
		if (!kept || compare(item, array + (kept - 1) * item_size))
			memmove(array + kept++ * item_size, item, item_size);
	}
	return kept;
}

int compare_ints(const void *a, const void *b)
{
	return COMPARE(*(const int *)a, *(const int *)b);
}

int compare_u64(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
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

	may_block();
	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

bool is_shortage(int error)
{
	return error == -ENOMEM || error == -EMFILE || error == -ENFILE || error == -EAGAIN;
}

static char host[MAX_HOST_NAME + 1];

/*
 * A record can hold the name three times, and must stay within the line that srun passes on whole.
 * So a longer name is cut, and ends in a hash of all of it that keeps it apart from others.
 */
static void find_host_name(void)
{
	const char *chosen = getenv("NCCLBPF_HOST");
	struct utsname system;
	uint64_t hash = 0;

	uname(&system);
	char *name = text_clean(chosen && *chosen ? chosen : system.nodename);
	bool fits = strlen(name) <= MAX_HOST_NAME;

	for (const char *letter = name; *letter; letter++)
		hash = scramble(hash + *letter);
	text_clean_into(host, sizeof(host) - (fits ? 0 : strlen("~01234567")), name);
	if (!fits)
		sprintf(host + strlen(host), "~%08" PRIx64, hash >> 32);
	free(name);
}

const char *host_name(void)
{
	static pthread_once_t found = PTHREAD_ONCE_INIT;

	pthread_once(&found, find_host_name);
	return host;
}

uint64_t random_id(void)
{
	uint64_t id;

	return getrandom(&id, sizeof(id), 0) == sizeof(id) ? id
							   : wall_ns() ^ (uint64_t)getpid() << 40;
}
