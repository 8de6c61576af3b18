/* The life of a traced process, and the choice of its tracees. */
#include "proc/discovery/ranks.h"
#include "trace/engine.h"
#include <errno.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

struct traced_process *traced_find(const struct tracer *tracer, pid_t pid)
{
	return hashmap_get(&tracer->process_of_pid, KEY(pid));
}

static void add_progress(const struct traced_process *process, bool is_traced, progress_list *list)
{
	if (!process->has_ranks || process->claim.is_worker)
		return;

	struct rank_progress *progress = vec_push(list);
	*progress = process->progress;
	progress->pid = process->process.pid;
	progress->parent = process->claim.parent;
	progress->job = process->process.job;
	progress->trainer = process->claim.trainer;
	progress->is_traced = is_traced;
}

void tracer_read_progress(struct tracer *tracer, progress_list *list)
{
	tracer_lock(tracer);
	vec_for_each (progress, &tracer->final_progress)
		*vec_push(list) = *progress;
	vec_free(&tracer->final_progress);
	vec_for_each (process, &tracer->processes)
		add_progress(*process, true, list);
	tracer_unlock(tracer);
}

void traced_end(struct tracer *tracer, struct traced_process *process)
{
	if (tracer->options.keeps_progress)
		add_progress(process, false, &tracer->final_progress);
	threads_scan(tracer);
	while (process->tracees.len)
		tracee_end(process->tracees.items[0]);
	while (process->threads.len)
		thread_end(tracer, process, process->threads.items[process->threads.len - 1]);
	vec_remove(&tracer->processes, process);
	hashmap_remove(&tracer->process_of_pid, KEY(process->process.pid));
	/* Closing alone is not enough while a child that parses a file still has a copy. */
	epoll_ctl(tracer->epoll, EPOLL_CTL_DEL, process->pidfd, NULL);
	close(process->pidfd);
	vec_free(&process->tracees);
	vec_free(&process->threads);
	vec_free(&process->slotted);
	hashmap_free(&process->thread_of_tid, NULL);
	process_free(&process->process);
	free(process);
}

/*
 * From here a descriptor tells of its exit. Should its pid have passed to another process since it
 * was examined, the follower's next look finds another start time.
 */
static int add_process(struct tracer *tracer, pid_t pid, struct traced_process **added)
{
	struct epoll_event exited = { .events = EPOLLIN, .data.u32 = pid };
	int pidfd = syscall(SYS_pidfd_open, pid, 0);

	if (pidfd < 0 || epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, pidfd, &exited)) {
		int error = -errno;

		if (pidfd >= 0)
			close(pidfd);
		return error;
	}
	*added = *vec_push(&tracer->processes) = xcalloc(1, sizeof(**added));
	(*added)->pidfd = pidfd;
	*hashmap_slot(&tracer->process_of_pid, KEY(pid)) = *added;
	return 0;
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

/* A debug file that was installed meanwhile makes a better image, which is worth a new start. */
static bool is_current(const struct process *found, const struct module *module)
{
	vec_for_each (each, &found->modules) {
		if (same_file(each, module) && each->bias == module->bias)
			return !(module->image->no_edges[0] && !each->image->no_edges[0]) &&
			       !(module->image->no_layout[0] && !each->image->no_layout[0]);
	}
	return false;
}

static int update_tracees(struct tracer *tracer, struct traced_process *process,
			  const struct process *found)
{
	int error = 0;

	/* A file that could not be examined this time has not thereby gone. */
	for (size_t i = process->tracees.len; !found->problem.text && i--;) {
		if (!is_current(found, &process->tracees.items[i]->module))
			tracee_end(process->tracees.items[i]);
	}
	vec_for_each (module, &found->modules) {
		struct tracee *tracee = tracee_of_file(process, module);

		if (!tracee && !tracee_add(tracer, process, module))
			error = -ENOSPC;
		else if (tracee && tracee->module.bias != module->bias)
			TRACEE_NOTE(tracee, "loaded-twice",
				    "%s is loaded twice, and only the first copy is traced",
				    module->path);
	}
	return error;
}

void traced_settle_ranks(struct tracer *tracer)
{
	VEC(struct rank_claim *) claims = { 0 };

	vec_for_each (process, &tracer->processes)
		*vec_push(&claims) = &(*process)->claim;
	claims_settle(claims.items, claims.len);
	vec_for_each (process, &tracer->processes) {
		vec_for_each (tracee, &(*process)->tracees) {
			(*tracee)->library->row.trainer = (*process)->claim.trainer;
			(*tracee)->library->row.is_worker = (*process)->claim.is_worker;
		}
	}
	vec_free(&claims);
}

int traced_update(struct tracer *tracer, const struct process *found)
{
	struct traced_process *process = traced_find(tracer, found->pid);
	int error = 0;

	if (process && process->process.start_ticks != found->start_ticks) {
		traced_end(tracer, process);
		process = NULL;
	}
	notes_drop(&tracer->notes, found->pid, NULL);
	tracer->expects_ranks |= found->told.is_launcher || found->trainer.source;
	if (!process && (found->is_loader || found->told.is_launcher ||
			 !target_keeps(tracer->options.target, found)))
		return 0;
	notes_add(&tracer->notes, note_copy(&found->problem));
	if (!process && found->modules.len)
		error = add_process(tracer, found->pid, &process);
	if (process) {
		/* Its job stays the one that its rows have. */
		struct job job = process->process.pid ? process->process.job : found->job;

		process_free(&process->process);
		process_copy(&process->process, found);
		process->process.job = job;
		error = update_tracees(tracer, process, found);
		/* What it was told stays too: a process may write its title over its environment.
		 */
		if (!process->claim.pid)
			claim_describe(&process->claim, found);
		traced_settle_ranks(tracer);
	}
	if (process && !process->tracees.len)
		traced_end(tracer, process);
	if (error == -ENOSPC)
		notes_add(
			&tracer->notes,
			note_new(
				found->pid, "not-traced",
				"not traced: the limit of 1,023 libraries at once is reached; narrow the target"));
	else if (error && error != -ESRCH)
		notes_add(&tracer->notes,
			  note_new(found->pid, "not-traced",
				   "not traced: %s; raise the tracer's limit on open files",
				   strerror(-error)));
	return error == -ESRCH ? 0 : error;
}
