#include "commands/stopper.h"
#include "base/log.h"
#include "base/task.h"
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WAIT_SIGNAL, WAIT_REQUEST, WAIT_PROCESSES };

/* After a signal, an output that takes nothing for this long is given up. */
static const uint64_t BLOCKED_NS = 2 * NS_PER_SEC;

static void wait_for(struct stopper *stopper, size_t count, uint64_t duration_ns)
{
	struct timespec timeout = { duration_ns / NS_PER_SEC, duration_ns % NS_PER_SEC };

	ppoll(stopper->waits.items, count, &timeout, NULL);
}

/* Whether there was one. */
static bool take_signals(struct stopper *stopper)
{
	struct signalfd_siginfo taken;
	bool any = false;

	while (read(stopper->waits.items[WAIT_SIGNAL].fd, &taken, sizeof(taken)) > 0)
		any = true;
	return any;
}

static void wait_for_end(struct stopper *stopper)
{
	for (uint64_t now; (now = now_ns()) < stopper->deadline_ns;) {
		/* No descriptor here tells when the last of what they left behind exits. */
		bool named_are_gone =
			stopper->target->pids.len && stopper->waits.len == WAIT_PROCESSES;

		if (named_are_gone &&
		    (stopper->has_command || !tracer_process_count(stopper->tracer)))
			return;
		wait_for(stopper, stopper->waits.len,
			 MIN(stopper->deadline_ns - now,
			     named_are_gone ? 20 * NS_PER_MS : 3600 * NS_PER_SEC));
		if (stopper->waits.items[WAIT_SIGNAL].revents ||
		    stopper->waits.items[WAIT_REQUEST].revents)
			return;
		for (size_t i = stopper->waits.len; i-- > WAIT_PROCESSES;) {
			if (stopper->waits.items[i].revents) {
				close(stopper->waits.items[i].fd);
				vec_swap_remove(&stopper->waits, i);
			}
		}
	}
}

/* A reader may come back, so without a signal the result waits for as long as it takes. */
static void guard_output(struct stopper *stopper)
{
	uint64_t signal_ns = 0;
	eventfd_t requests;

	while (eventfd_read(stopper->request_fd, &requests), !stopper->closing) {
		uint64_t writing_ns = stopper->writing_ns;

		if (take_signals(stopper) && !signal_ns)
			signal_ns = now_ns();
		if (signal_ns && writing_ns && now_ns() > MAX(signal_ns, writing_ns) + BLOCKED_NS) {
			log_error(
				"the output is not being read, so the result is incomplete; the probes are out");
			log_flush();
			_exit(EXIT_ERROR);
		}
		wait_for(stopper, WAIT_PROCESSES, signal_ns ? BLOCKED_NS / 8 : 3600 * NS_PER_SEC);
	}
}

static void run(void *data)
{
	struct stopper *stopper = data;

	pthread_mutex_lock(&stopper->lock);
	while (!stopper->tracer && !stopper->closing)
		pthread_cond_wait(&stopper->changed, &stopper->lock);
	pthread_mutex_unlock(&stopper->lock);
	if (!stopper->tracer)
		return;
	wait_for_end(stopper);
	tracer_settle(stopper->tracer);

	pthread_mutex_lock(&stopper->lock);
	tracer_read(stopper->tracer, &stopper->last);
	stopper->has_stopped = true;
	pthread_cond_broadcast(&stopper->changed);
	pthread_mutex_unlock(&stopper->lock);
	tracer_stop(stopper->tracer);
	guard_output(stopper);
}

static bool add_wait(struct stopper *stopper, int fd)
{
	if (fd >= 0)
		*vec_push(&stopper->waits) = (struct pollfd){ .fd = fd, .events = POLLIN };
	return fd >= 0;
}

bool stopper_open(struct stopper *stopper)
{
	pthread_mutex_init(&stopper->lock, NULL);
	pthread_cond_init(&stopper->changed, NULL);
	sigemptyset(&stopper->signals);
	sigaddset(&stopper->signals, SIGINT);
	sigaddset(&stopper->signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &stopper->signals, NULL);

	bool ready =
		add_wait(stopper, signalfd(-1, &stopper->signals, SFD_CLOEXEC | SFD_NONBLOCK)) &&
		add_wait(stopper, stopper->request_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	vec_for_each (pid, &stopper->target->pids)
		add_wait(stopper, syscall(SYS_pidfd_open, *pid, 0));
	stopper->task = ready ? task_start(run, NULL, stopper) : NULL;
	if (!stopper->task)
		log_error(
			"cannot start a thread, or open a file; raise the limits on processes and open files");
	return stopper->task;
}

void stopper_begin(struct stopper *stopper, struct tracer *tracer, uint64_t deadline_ns)
{
	pthread_mutex_lock(&stopper->lock);
	stopper->tracer = tracer;
	stopper->deadline_ns = deadline_ns;
	pthread_cond_broadcast(&stopper->changed);
	pthread_mutex_unlock(&stopper->lock);
}

void stopper_request(struct stopper *stopper)
{
	eventfd_write(stopper->request_fd, 1);
}

bool stopper_read(struct stopper *stopper, uint64_t time_ns, struct reading *reading)
{
	pthread_mutex_lock(&stopper->lock);
	while (!stopper->has_stopped && (now_ns() < time_ns || time_ns >= stopper->deadline_ns))
		condition_wait(&stopper->changed, &stopper->lock,
			       time_ns < stopper->deadline_ns ? time_ns : UINT64_MAX);

	bool goes_on = !stopper->has_stopped;
	if (goes_on)
		tracer_read(stopper->tracer, reading);
	else
		*reading = stopper->last;
	pthread_mutex_unlock(&stopper->lock);
	return goes_on;
}

void stopper_close(struct stopper *stopper)
{
	pthread_mutex_lock(&stopper->lock);
	stopper->closing = true;
	pthread_cond_broadcast(&stopper->changed);
	pthread_mutex_unlock(&stopper->lock);
	stopper_request(stopper);
	task_wait(stopper->task, UINT64_MAX);
	task_release(stopper->task);
	take_signals(stopper);
	vec_for_each (wait, &stopper->waits)
		close(wait->fd);
	vec_free(&stopper->waits);
	sigprocmask(SIG_UNBLOCK, &stopper->signals, NULL);
}
