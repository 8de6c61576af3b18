/* Keeps the traced processes in step with the target, as they start, load libraries and exit. */
#include "base/log.h"
#include "base/text.h"
#include "trace/engine.h"
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_EXAMINATIONS = 32 }; /* at once, not counting those that are overdue */
/* Lets a burst of mappings pass, and most short-lived processes with it. */
static const uint64_t SETTLE_NS = 5 * NS_PER_MS;
static const uint64_t EXAMINE_TIMEOUT_NS = 3 * NS_PER_SEC;
/* Moving into a cgroup leaves no record, so such targets are also listed now and then. */
static const uint64_t RELIST_NS = NS_PER_SEC;

struct traced_process *follow_find(const struct tracer *tracer, pid_t pid)
{
	vec_for_each (process, &tracer->processes) {
		if ((*process)->process.pid == pid)
			return *process;
	}
	return NULL;
}

void follow_end(struct tracer *tracer, struct traced_process *process)
{
	threads_scan(tracer);
	while (process->tracees.len)
		tracee_end(process->tracees.items[0]);
	while (process->threads.len)
		thread_end(tracer, process, process->threads.items[0]);
	for (size_t i = 0; i < tracer->processes.len; i++) {
		if (tracer->processes.items[i] == process)
			vec_swap_remove(&tracer->processes, i);
	}
	/* Closing alone is not enough while a child that parses a file still has a copy. */
	epoll_ctl(tracer->epoll, EPOLL_CTL_DEL, process->pidfd, NULL);
	close(process->pidfd);
	vec_free(&process->tracees);
	vec_free(&process->threads);
	process_free(&process->process);
	free(process);
}

static struct traced_process *add_process(struct tracer *tracer, const struct process *found)
{
	struct epoll_event exited = { .events = EPOLLIN, .data.u32 = found->pid };
	struct process_stat stat;
	int pidfd = syscall(SYS_pidfd_open, found->pid, 0);

	if (pidfd < 0) {
		if (errno != ESRCH)
			engine_note(tracer, found->pid,
				    "not traced: too many files are open; raise the limit");
		return NULL;
	}
	/* From here the descriptor tells of its exit; before, the pid may have been reused. */
	if (process_stat(found->pid, &stat) || stat.start_ticks != found->start_ticks ||
	    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, pidfd, &exited)) {
		close(pidfd);
		return NULL;
	}
	struct traced_process *process = xcalloc(1, sizeof(*process));
	process->pidfd = pidfd;
	process_copy(&process->process, found);
	return *vec_push(&tracer->processes) = process;
}

static bool same_file(const struct module *a, const struct module *b)
{
	return a->device == b->device && a->inode == b->inode;
}

static struct tracee *tracee_of_file(const struct traced_process *process,
				     const struct module *module)
{
	vec_for_each (tracee, &process->tracees) {
		if (same_file(&(*tracee)->module, module))
			return *tracee;
	}
	return NULL;
}

/*
 * A data loader is a fork of its rank, and never calls NCCL. There can be hundreds, and each
 * probe slows every attach and detach on that file, so they are armed only if they do call it.
 */
static bool is_forked_copy(const struct tracer *tracer, pid_t pid, const struct module *module)
{
	struct process_stat stat;

	if (process_stat(pid, &stat) || !stat.forked)
		return false;
	const struct traced_process *parent = follow_find(tracer, stat.parent);
	return parent && tracee_of_file(parent, module);
}

static bool is_mapped(const struct process *found, const struct module *module)
{
	vec_for_each (each, &found->modules) {
		if (same_file(each, module) && each->bias == module->bias)
			return true;
	}
	return false;
}

static void take_process(struct tracer *tracer, const struct process *found)
{
	struct traced_process *process = follow_find(tracer, found->pid);

	if (process && process->process.start_ticks != found->start_ticks) {
		follow_end(tracer, process);
		process = NULL;
	}
	if (!process && !target_keeps(tracer->options.target, found)) {
		engine_note(tracer, found->pid, NULL);
		return;
	}
	engine_note(tracer, found->pid, found->problem);
	if (!process && (!found->modules.len || !(process = add_process(tracer, found))))
		return;

	/* A file that could not be examined this time has not thereby gone. */
	for (size_t i = process->tracees.len; !found->problem && i--;) {
		if (!is_mapped(found, &process->tracees.items[i]->module))
			tracee_end(process->tracees.items[i]);
	}
	vec_for_each (module, &found->modules) {
		struct tracee *tracee = tracee_of_file(process, module);

		if (!tracee)
			tracee_add(tracer, process, module,
				   is_forked_copy(tracer, found->pid, module));
		else if (tracee->module.bias != module->bias)
			tracee_note(tracee, "%s is loaded twice, and only the first copy is traced",
				    module->path);
	}
	if (!process->tracees.len)
		follow_end(tracer, process);
}

static struct candidate *find_candidate(const struct tracer *tracer, pid_t pid)
{
	vec_for_each (candidate, &tracer->candidates) {
		if (candidate->pid == pid)
			return candidate;
	}
	return NULL;
}

static void suspect(struct tracer *tracer, pid_t pid)
{
	struct candidate *candidate = find_candidate(tracer, pid);

	if (!candidate) {
		candidate = vec_push(&tracer->candidates);
		*candidate = (struct candidate){ .pid = pid, .due_ns = now_ns() + SETTLE_NS };
	}
	/* The first can miss a mapping whose bounds move under it, which leaves no further record.
	 */
	candidate->looks = 2;
}

static void on_change(void *context, enum change change, pid_t pid, pid_t parent)
{
	struct tracer *tracer = context;
	struct traced_process *process = follow_find(tracer, pid);

	if (change == CHANGE_LOST) {
		tracer->changes_lost = true;
	} else if (change == CHANGE_THREAD && process) {
		/* Every new communicator starts threads. */
		vec_for_each (tracee, &process->tracees)
			sampler_hint(*tracee, NULL);
	} else if (change == CHANGE_CODE ||
		   (change == CHANGE_FORK &&
		    (follow_find(tracer, parent) || find_candidate(tracer, parent)))) {
		suspect(tracer, pid);
	}
}

static void relist(struct tracer *tracer, bool everyone)
{
	pid_list pids = { 0 };

	pthread_mutex_unlock(&tracer->lock);
	target_list(tracer->options.target, &pids);
	pthread_mutex_lock(&tracer->lock);
	vec_for_each (pid, &pids) {
		if (everyone || !tracer->listed.len ||
		    !bsearch(pid, tracer->listed.items, tracer->listed.len, sizeof(*pid),
			     compare_pids))
			suspect(tracer, *pid);
	}
	vec_free(&tracer->listed);
	tracer->listed = pids;
}

void follow_start(struct tracer *tracer)
{
	struct epoll_event readable = { .events = EPOLLIN };
	process_list found = { 0 };

	/* First, so that no process slips between the listing and the watch. */
	tracer->watch = watch_open(on_change, tracer, tracer->options.unhurried);
	if (!tracer->watch ||
	    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, watch_fd(tracer->watch), &readable)) {
		char *text = xasprintf(
			"processes that start or load a library from now on are not followed: perf_event_open: %s",
			strerror(errno));

		engine_note(tracer, 0, text);
		free(text);
	}
	target_discover(tracer->options.target, EXAMINE_TIMEOUT_NS, &found);

	pthread_mutex_lock(&tracer->lock);
	tracer->listed_ns = now_ns();
	vec_for_each (process, &found) {
		take_process(tracer, process);
		if (process->problem && !process->modules.len)
			suspect(tracer, process->pid); /* it may answer yet */
	}
	pthread_mutex_unlock(&tracer->lock);
	process_list_free(&found);
}

/* False while it is still running. */
static bool finish_examination(struct tracer *tracer, struct candidate *candidate, uint64_t now)
{
	struct examination *examination = candidate->examination;
	uint64_t took = now - MIN(now, examination->started_ns);

	if (!task_wait(examination->task, 0)) {
		if (took > EXAMINE_TIMEOUT_NS)
			engine_note(
				tracer, candidate->pid,
				"its mappings cannot be read; it may be stuck in the kernel or on a file server");
		return false;
	}
	if (examination->result)
		engine_note(tracer, candidate->pid, NULL);
	else
		take_process(tracer, &examination->process);
	task_release(examination->task);
	candidate->examination = NULL;
	/* A process that loads hundreds of libraries is not read again for each. */
	candidate->due_ns = now + MIN(MAX(4 * took, SETTLE_NS), 20 * SETTLE_NS);
	return true;
}

uint64_t follow_step(struct tracer *tracer, uint64_t now)
{
	const struct target *target = tracer->options.target;
	uint64_t next = UINT64_MAX;
	size_t running = 0;

	if (tracer->watch)
		watch_drain(tracer->watch);
	if (tracer->changes_lost || target->cgroup || target->job) {
		if (now >= tracer->listed_ns + RELIST_NS) {
			bool everyone = tracer->changes_lost;

			tracer->changes_lost = false;
			tracer->listed_ns = now;
			relist(tracer, everyone);
		}
		next = tracer->listed_ns + RELIST_NS;
	}

	for (size_t i = tracer->candidates.len; !tracer->stopping && i--;) {
		struct candidate *candidate = &tracer->candidates.items[i];

		if (!candidate->examination && now >= candidate->due_ns &&
		    running < MAX_EXAMINATIONS) {
			if (!candidate->looks || !(follow_find(tracer, candidate->pid) ||
						   target_selects(target, candidate->pid))) {
				vec_swap_remove(&tracer->candidates, i);
				continue;
			}
			candidate->looks--;
			candidate->examination =
				examination_start(candidate->pid, target->debug_file);
		}
		if (candidate->examination && !finish_examination(tracer, candidate, now)) {
			uint64_t age = now - MIN(now, candidate->examination->started_ns);

			running += age < EXAMINE_TIMEOUT_NS;
			next = MIN(next, now + MAX(NS_PER_MS, age / 4));
		} else {
			next = MIN(next, MAX(candidate->due_ns, now + NS_PER_MS));
		}
	}
	return next;
}
