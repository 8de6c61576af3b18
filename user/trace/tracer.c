/* Starts and stops the tracer, and runs the loop that drains its ring and follows processes. */
#include "base/log.h"
#include "elf/plan.h"
#include "proc/cgroup.h"
#include "trace/engine.h"
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

static const uint64_t TICK_NS = 250 * NS_PER_MS, IDLE_TICK_NS = 2 * NS_PER_SEC;
/* After this the start waits no longer for a process that does not answer. */
static const uint64_t START_TIMEOUT_NS = 5 * NS_PER_SEC;
static const uint64_t STOP_TIMEOUT_NS = 10 * NS_PER_SEC, SETTLE_TIMEOUT_NS = 2 * NS_PER_SEC;

void tracer_lock(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->lock);
	blocking_forbidden = true;
}

void tracer_unlock(struct tracer *tracer)
{
	blocking_forbidden = false;
	pthread_mutex_unlock(&tracer->lock);
}

void tracer_wait(struct tracer *tracer, pthread_cond_t *condition, uint64_t deadline_ns)
{
	condition_wait(condition, &tracer->lock, deadline_ns);
}

static void drop_notes_of_the_dead(struct tracer *tracer)
{
	for (size_t i = tracer->notes.len; i--;) {
		pid_t pid = i < tracer->notes.len ? tracer->notes.items[i].pid : 0;

		if (pid && getpgid(pid) < 0 && errno == ESRCH)
			notes_drop(&tracer->notes, pid, NULL);
	}
}

static void take_event(struct tracer *tracer, const void *record)
{
	const struct event *event = record;
	struct tracee *tracee = tracer->tracee_at[event->tracee % MAX_TRACEES];

	if (event->type == EVENT_THREAD) {
		threads_scan(tracer);
	} else if (!tracee || !tracee->process) {
		return;
	} else if (event->type == EVENT_ALARM) {
		/* The thread pays for the probes of all the process's libraries. */
		vec_for_each (each, &tracee->process->tracees)
			pthread_cond_signal(&(*each)->wake_prober);
	} else if (tracee->backend->on_event) {
		tracee->backend->on_event(tracee, event);
	}
}

static void tick_backends(struct tracer *tracer)
{
	vec_for_each (tracee, &tracer->tracees) {
		if ((*tracee)->process && (*tracee)->backend->tick)
			(*tracee)->backend->tick(*tracee, tracer->drained_ns);
	}
}

static void tick(struct tracer *tracer, uint64_t now)
{
	threads_scan(tracer);
	vec_for_each (tracee, &tracer->tracees)
		tracee_start(*tracee);
	if (!tracer->sched_reader)
		tracer->sched_reader = task_start(sched_reader_run, NULL, tracer);
	tick_backends(tracer);
	keyed_step(tracer, now);
	tracees_reap(tracer, now);
	if (tracer->options.keep_ended_ns)
		drop_notes_of_the_dead(tracer);
}

static void run_loop(void *data)
{
	struct tracer *tracer = data;
	struct epoll_event ready[16];
	uint64_t tick_ns = 0;
	bool emptied = true;

	tracer_lock(tracer);
	while (!tracer->following)
		tracer_wait(tracer, &tracer->wake_loop, UINT64_MAX);
	while (!tracer->stopping) {
		uint64_t now = now_ns();

		if (now >= tick_ns + TICK_NS) {
			tick(tracer, now);
			tick_ns = now;
		}

		uint64_t next = follow_step(tracer, now);
		next = MIN(next, tick_ns + (tracer->processes.len ? TICK_NS : IDLE_TICK_NS));
		/* A ring that is not empty wakes nobody. The short wait lets others have the lock.
		 */
		next = emptied ? next : MIN(next, now + NS_PER_MS);
		tracer_unlock(tracer);
		int count = epoll_wait(tracer->epoll, ready, ARRAY_LEN(ready),
				       next > now ? howmany(next - now, NS_PER_MS) : 0);
		tracer_lock(tracer);

		emptied = rings_drain(tracer);
		for (int i = 0; i < count && !tracer->stopping; i++) {
			pid_t pid = ready[i].data.u32; /* of a process that has exited, or 0 */
			struct traced_process *process = traced_find(tracer, pid);

			if (process)
				traced_end(tracer, process);
		}
	}
	tracer_unlock(tracer);
}

static int open_loop(struct tracer *tracer)
{
	struct epoll_event readable = { .events = EPOLLIN };

	tracer->epoll = epoll_create1(EPOLL_CLOEXEC);
	tracer->wake_fd = eventfd(0, EFD_CLOEXEC);

	int error = tracer->epoll < 0 || tracer->wake_fd < 0 ||
				    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, tracer->wake_fd,
					      &readable) ||
				    !ring_open(tracer, tracer->kernel.bpf->maps.events, take_event)
			    ? -errno
			    : 0;
	for (size_t i = 0; !error && i < backend_count; i++)
		error = backends[i]->open ? backends[i]->open(tracer) : 0;
	if (error)
		log_error(
			"cannot open the ring buffer: %s; check the limits on open files and memory",
			strerror(-error));
	return error;
}

static bool is_busy(const struct tracer *tracer, bool at_start)
{
	vec_for_each (each, &tracer->tracees) {
		const struct tracee *tracee = *each;

		if (at_start && tracee->prober && tracee->phase == TRACEE_ARMING)
			return true;
		if (!tracee->worker || task_wait(tracee->worker, 0))
			continue;
		if (tracee->backend->is_busy && tracee->backend->is_busy(tracee))
			return true;
	}
	return false;
}

static void wait_while_busy(struct tracer *tracer, bool at_start, uint64_t deadline_ns)
{
	while (is_busy(tracer, at_start) && now_ns() < deadline_ns) {
		tracer_unlock(tracer);
		sleep_ns(NS_PER_MS / 2);
		tracer_lock(tracer);
	}
}

/* Each traced process keeps five files open, and each perf-event probe two. */
static void allow_many_files(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static struct tracer *fail_for_threads(void)
{
	log_error("cannot start a thread; raise the limit on processes");
	return NULL;
}

struct tracer *tracer_start(const struct tracer_options *options)
{
	/* Never freed: a thread that is stuck on a wedged process may outlive tracer_stop(). */
	static struct tracer the_tracer = { .lock = PTHREAD_MUTEX_INITIALIZER,
					    .wake_sched_reader = PTHREAD_COND_INITIALIZER,
					    .wake_loop = PTHREAD_COND_INITIALIZER };
	struct tracer *tracer = &the_tracer;

	allow_many_files();
	cgroups_see_host();
	tracer->options = *options;
	if (kernel_load(&tracer->kernel, options->budget > 0, options->timeline_bytes) ||
	    kernel_calibrate(&tracer->kernel, &tracer->calibration) || open_loop(tracer))
		return NULL;
	/* No thread that can hold probes in may ever wait for a reader of standard error. */
	if (log_in_background())
		return fail_for_threads();

	/* The loop gets its thread before the processes can use them all up. */
	if (!(tracer->loop = task_start(run_loop, NULL, tracer)))
		return fail_for_threads();
	follow_start(tracer);

	/* Until every process that was found is armed, and its starting state known. */
	tracer_lock(tracer);
	tracer->following = true;
	pthread_cond_signal(&tracer->wake_loop);
	wait_while_busy(tracer, true, now_ns() + START_TIMEOUT_NS);
	tracer->ready = true;
	if (!tracer->began_ns)
		tracer->began_ns = now_ns();
	tracer_unlock(tracer);
	return tracer;
}

void tracer_read(struct tracer *tracer, struct reading *reading)
{
	*reading =
		(struct reading){ .uprobes = tracer->kernel.multi ? "uprobe_multi" : "perf-event",
				  .budget = tracer->options.budget,
				  .edge_cost_ns = tracer->kernel.emulated_ns };

	tracer_lock(tracer);
	threads_scan(tracer);
	sched_refresh(tracer);
	rings_drain(tracer);
	threads_scan(tracer);
	tick_backends(tracer);
	vec_for_each (process, &tracer->processes) {
		vec_for_each (tracee, &(*process)->tracees)
			accounts_advance(*tracee);
	}
	tracer->read_ns = now_ns();
	reading->elapsed_ns = tracer->read_ns - tracer->began_ns;
	reading->wall_ns = wall_ns();

	preemptors_collect(tracer);
	vec_for_each (tracee, &tracer->tracees)
		tracee_read(*tracee, reading);
	notes_append_copies(&reading->notes, &tracer->notes);
	for (size_t i = 0; i < backend_count; i++) {
		if (backends[i]->read_host)
			backends[i]->read_host(tracer, reading);
	}
	tracer_unlock(tracer);
	reading_finish(reading);
}

void tracer_settle(struct tracer *tracer)
{
	tracer_lock(tracer);
	rings_drain(tracer);
	vec_for_each (tracee, &tracer->tracees) {
		if ((*tracee)->process)
			tracee_notify(*tracee, TRACEE_LAST_READING);
	}
	wait_while_busy(tracer, false, now_ns() + SETTLE_TIMEOUT_NS);
	tracer_unlock(tracer);
}

void tracer_ignore_ctrl_z(void)
{
	signal(SIGTSTP, SIG_IGN);
}

size_t tracer_process_count(struct tracer *tracer)
{
	tracer_lock(tracer);
	size_t count = tracer->processes.len;
	tracer_unlock(tracer);
	return count;
}

bool tracer_expects_ranks(struct tracer *tracer)
{
	tracer_lock(tracer);
	bool expects = tracer->expects_ranks;
	tracer_unlock(tracer);
	return expects;
}

int tracer_timeline_fd(const struct tracer *tracer)
{
	return bpf_map__fd(tracer->kernel.bpf->maps.timeline);
}

void tracer_stop(struct tracer *tracer)
{
	tracer_lock(tracer);
	tracer->stopping = true;
	while (tracer->processes.len)
		traced_end(tracer, tracer->processes.items[0]);
	pthread_cond_signal(&tracer->wake_sched_reader);
	tracer_unlock(tracer);
	eventfd_write(tracer->wake_fd, 1);
	task_wait(tracer->loop, UINT64_MAX);

	/* The probers detach side by side. What is left at our exit the kernel does one by one. */
	uint64_t deadline = now_ns() + STOP_TIMEOUT_NS;
	vec_for_each (tracee, &tracer->tracees) {
		if ((*tracee)->prober)
			task_wait((*tracee)->prober, deadline);
	}
	if (tracer->calibration)
		task_wait(tracer->calibration, deadline);
}
