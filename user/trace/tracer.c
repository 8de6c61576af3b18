/* Starts and stops the tracer, and runs the loop that drains its ring and follows processes. */
#include "base/log.h"
#include "rocm/rocm.h"
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MAX_NOTES = 256 };
static const uint64_t TICK_NS = 250 * NS_PER_MS, IDLE_TICK_NS = 2 * NS_PER_SEC;
/* After this the start waits no longer for a process that does not answer. */
static const uint64_t START_TIMEOUT_NS = 5 * NS_PER_SEC;
static const uint64_t STOP_TIMEOUT_NS = 10 * NS_PER_SEC, SETTLE_TIMEOUT_NS = 2 * NS_PER_SEC;

void engine_wait(struct tracer *tracer, pthread_cond_t *condition, uint64_t deadline_ns)
{
	struct timespec deadline = { deadline_ns / NS_PER_SEC, deadline_ns % NS_PER_SEC };

	pthread_cond_clockwait(condition, &tracer->lock, CLOCK_MONOTONIC, &deadline);
}

static void drop_note(struct tracer *tracer, size_t index)
{
	free(tracer->notes.items[index].text);
	vec_swap_remove(&tracer->notes, index);
}

void engine_note(struct tracer *tracer, pid_t pid, const char *text)
{
	for (size_t i = tracer->notes.len; pid && i--;) {
		if (tracer->notes.items[i].pid == pid)
			drop_note(tracer, i);
	}
	if (text && tracer->notes.len < MAX_NOTES)
		*vec_push(&tracer->notes) = (struct note){ pid, xstrdup(text) };
}

static void drop_notes_of_the_dead(struct tracer *tracer)
{
	struct process_stat stat;

	for (size_t i = tracer->notes.len; i--;) {
		if (tracer->notes.items[i].pid && process_stat(tracer->notes.items[i].pid, &stat))
			drop_note(tracer, i);
	}
}

static int on_event(void *context, void *data, UNUSED size_t size)
{
	struct tracer *tracer = context;
	const struct event *event = data;
	struct tracee *tracee = tracer->tracee_at[event->tracee % MAX_TRACEES];

	if (event->type == EVENT_THREAD) {
		threads_scan(tracer);
		return 0;
	}
	if (!tracee || !tracee->process)
		return 0;
	switch (event->type) {
	case EVENT_ALARM: /* the thread pays for the probes of all the process's libraries */
		vec_for_each (each, &tracee->process->tracees)
			pthread_cond_signal(&(*each)->wake_prober);
		break;
	case EVENT_CALL:
		sequences_add(tracer->sequences, tracee->process->process.pid, data);
		break;
	default:
		sampler_hint(tracee, event);
	}
	return 0;
}

static void tick(struct tracer *tracer, uint64_t now)
{
	threads_scan(tracer);
	rivals_step(tracer, now);
	tracees_reap(tracer, now);
	if (tracer->options.keep_ended_ns)
		drop_notes_of_the_dead(tracer);
}

static void run_loop(void *data)
{
	struct tracer *tracer = data;
	struct epoll_event ready[16];
	uint64_t tick_ns = 0;

	pthread_mutex_lock(&tracer->lock);
	while (!tracer->stopping) {
		uint64_t now = now_ns();

		if (now >= tick_ns + TICK_NS) {
			tick(tracer, now);
			tick_ns = now;
		}
		uint64_t next = follow_step(tracer, now);
		next = MIN(next, tick_ns + (tracer->processes.len ? TICK_NS : IDLE_TICK_NS));

		pthread_mutex_unlock(&tracer->lock);
		int count = epoll_wait(tracer->epoll, ready, ARRAY_LEN(ready),
				       next > now ? howmany(next - now, NS_PER_MS) : 0);
		pthread_mutex_lock(&tracer->lock);

		ring_buffer__consume(tracer->events);
		rocm_drain(tracer);
		for (int i = 0; i < count && !tracer->stopping; i++) {
			pid_t pid = ready[i].data.u32; /* of a process that has exited, or 0 */
			struct traced_process *process = pid ? follow_find(tracer, pid) : NULL;

			if (process)
				follow_end(tracer, process);
		}
	}
	pthread_mutex_unlock(&tracer->lock);
}

static int open_loop(struct tracer *tracer)
{
	struct epoll_event readable = { .events = EPOLLIN };

	tracer->events = ring_buffer__new(bpf_map__fd(tracer->kernel.bpf->maps.events), on_event,
					  tracer, NULL);
	tracer->epoll = epoll_create1(EPOLL_CLOEXEC);
	tracer->wake_fd = eventfd(0, EFD_CLOEXEC);
	/* Edge-triggered: most events are written without a wake-up, and wait for the next tick. */
	struct epoll_event woken = { .events = EPOLLIN | EPOLLET };
	if (!tracer->events || rocm_open(tracer) ||
	    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, tracer->wake_fd, &readable) ||
	    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, bpf_map__fd(tracer->kernel.bpf->maps.events),
		      &woken)) {
		log_error(
			"cannot open the ring buffer: %s; check the limits on open files and memory",
			strerror(errno));
		return -1;
	}
	return 0;
}

/* Whether every process found at the start is armed, and its starting state known. */
static bool is_settled(const struct tracer *tracer)
{
	vec_for_each (each, &tracer->tracees) {
		const struct tracee *tracee = *each;
		bool sampling = tracee->sampler && !task_wait(tracee->sampler, 0);

		if (tracee->phase == TRACEE_ARMING ||
		    (tracee->phase != TRACEE_ENDED && sampling && !tracee->sampled_ns))
			return false;
	}
	return true;
}

/* Each traced thread keeps a file open, and each perf-event probe two. */
static void allow_many_files(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

struct tracer *tracer_start(const struct tracer_options *options)
{
	/* Never freed: a thread that is stuck on a wedged process may outlive tracer_stop(). */
	static struct tracer the_tracer = { .lock = PTHREAD_MUTEX_INITIALIZER };
	struct tracer *tracer = &the_tracer;

	allow_many_files();
	tracer->options = *options;
	tracer->sequences = sequences_new();
	if (kernel_load(&tracer->kernel, options->budget > 0, options->timeline_bytes) ||
	    !(tracer->calibration = kernel_calibrate(&tracer->kernel)) || open_loop(tracer))
		return NULL;

	follow_start(tracer);
	tracer->loop = task_start(run_loop, NULL, tracer);

	uint64_t deadline = now_ns() + START_TIMEOUT_NS;
	pthread_mutex_lock(&tracer->lock);
	while (!is_settled(tracer) && now_ns() < deadline) {
		pthread_mutex_unlock(&tracer->lock);
		sleep_ns(NS_PER_MS / 2);
		pthread_mutex_lock(&tracer->lock);
	}
	tracer->ready = true;
	if (!tracer->began_ns)
		tracer->began_ns = now_ns();
	pthread_mutex_unlock(&tracer->lock);
	return tracer;
}

void tracer_read(struct tracer *tracer, struct reading *reading)
{
	*reading =
		(struct reading){ .uprobes = tracer->kernel.multi ? "uprobe_multi" : "perf-event",
				  .budget = tracer->options.budget,
				  .edge_cost_ns = tracer->kernel.emulated_ns };

	pthread_mutex_lock(&tracer->lock);
	ring_buffer__consume(tracer->events);
	threads_scan(tracer);
	vec_for_each (process, &tracer->processes) {
		vec_for_each (tracee, &(*process)->tracees)
			accounts_advance(*tracee);
	}
	tracer->read_ns = now_ns();
	reading->elapsed_ns = tracer->read_ns - tracer->began_ns;
	reading->wall_ns = wall_ns();

	vec_for_each (process, &tracer->processes) {
		vec_for_each (thread, &(*process)->threads)
			sched_update(*thread);
	}
	rivals_collect(tracer);
	vec_for_each (tracee, &tracer->tracees)
		tracee_read(*tracee, reading);
	vec_for_each (note, &tracer->notes)
		reading_add_note(reading, note->pid, "%s", note->text);
	sequences_read(tracer->sequences, reading);
	pthread_mutex_unlock(&tracer->lock);
	reading_finish(reading);
}

static bool is_busy(const struct tracer *tracer)
{
	vec_for_each (tracee, &tracer->tracees) {
		if (rocm_is_busy(*tracee))
			return true;
	}
	return false;
}

void tracer_settle(struct tracer *tracer)
{
	uint64_t deadline = now_ns() + SETTLE_TIMEOUT_NS;

	pthread_mutex_lock(&tracer->lock);
	rocm_drain(tracer);
	while (is_busy(tracer) && now_ns() < deadline) {
		pthread_mutex_unlock(&tracer->lock);
		sleep_ns(NS_PER_MS);
		pthread_mutex_lock(&tracer->lock);
	}
	pthread_mutex_unlock(&tracer->lock);
}

void tracer_ignore_ctrl_z(void)
{
	signal(SIGTSTP, SIG_IGN);
}

size_t tracer_process_count(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->lock);
	size_t count = tracer->processes.len;
	pthread_mutex_unlock(&tracer->lock);
	return count;
}

int tracer_timeline_fd(const struct tracer *tracer)
{
	return bpf_map__fd(tracer->kernel.bpf->maps.timeline);
}

void tracer_stop(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->lock);
	tracer->stopping = true;
	while (tracer->processes.len)
		follow_end(tracer, tracer->processes.items[0]);
	pthread_mutex_unlock(&tracer->lock);
	eventfd_write(tracer->wake_fd, 1);
	task_wait(tracer->loop, UINT64_MAX);

	/* The probers detach side by side. What is left at our exit the kernel does one by one. */
	uint64_t deadline = now_ns() + STOP_TIMEOUT_NS;
	vec_for_each (tracee, &tracer->tracees) {
		if ((*tracee)->prober)
			task_wait((*tracee)->prober, deadline);
	}
	task_wait(tracer->calibration, deadline);
}
