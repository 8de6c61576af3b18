/*
 * A program whose threads are at known places. Each is named after what it does, and is in
 * inner_NAME, called from middle, called from outer. It ends when its input does.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

struct planted_thread {
	const char *name;
	void (*inner)(void);
};

static atomic_int arrived;
static volatile int forever = 1;

static KEPT void inner_blocked(void)
{
	for (arrived++; forever;)
		pause();
}

static KEPT void inner_spinning(void)
{
	for (arrived++; forever;)
		continue;
}

static KEPT void inner_yielding(void)
{
	for (arrived++; forever;)
		sched_yield();
}

/* It is nearly always in the vDSO. */
static KEPT void inner_timing(void)
{
	struct timespec now;

	for (arrived++; forever;)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

static KEPT void nap_left(void)
{
	usleep(20);
}

/* Its frame is the larger, so the two leave different words at the same places of the stack. */
static KEPT void nap_right(void)
{
	volatile char room[64] = { 30 };

	usleep(room[0]);
}

static KEPT void go_left(void)
{
	nap_left();
}

static KEPT void go_right(void)
{
	nap_right();
}

/* A torn copy of it would mix left with right. */
static KEPT void inner_restless(void)
{
	for (arrived++; forever;) {
		go_left();
		go_right();
	}
}

/* Its callers lie beyond what is copied of a stack. */
static KEPT void inner_deep(void)
{
	volatile char room[512 << 10];

	room[0] = 1;
	for (arrived++; forever && room[0];)
		pause();
}

static KEPT void middle(const struct planted_thread *thread)
{
	thread->inner();
}

static KEPT void *outer(void *argument)
{
	const struct planted_thread *thread = argument;

	pthread_setname_np(pthread_self(), thread->name);
	middle(thread);
	return NULL;
}

int main(void)
{
	static struct planted_thread threads[] = {
		{ "blocked", inner_blocked },	{ "spinning", inner_spinning },
		{ "yielding", inner_yielding }, { "timing", inner_timing },
		{ "restless", inner_restless }, { "deep", inner_deep },
	};
	const int count = sizeof(threads) / sizeof(*threads);
	pthread_t thread;

	for (int i = 0; i < count; i++) {
		if (pthread_create(&thread, NULL, outer, &threads[i]))
			return 1;
	}
	while (arrived < count)
		usleep(1000);
	puts("ready");
	fflush(stdout);
	return getchar() != EOF;
}
