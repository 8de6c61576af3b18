/* Keeps the traced processes in step with the target, as they start, load libraries and exit. */
#include "proc/discovery/changes.h"
#include "proc/discovery/examination.h"
#include "trace/engine.h"
#include <errno.h>

#include <sys/epoll.h>
#include <unistd.h>

enum { MAX_EXAMINATIONS = 32 }; /* at once, not counting those that are overdue */

/* Lets a burst of mappings pass, and most short-lived processes with it. */
static const uint64_t SETTLE_NS = 5 * NS_PER_MS;
static const uint64_t EXAMINE_TIMEOUT_NS = 3 * NS_PER_SEC;
/* Moving into a cgroup leaves no record, so such targets are also listed now and then. */
static const uint64_t RELIST_NS = NS_PER_SEC;
/* Without a feed, every process is examined this often, as any may have loaded a library. */
static const uint64_t POLL_NS = 5 * NS_PER_SEC;
/* After a shortage; and for a library that lacks a debug file, which may be installed meanwhile. */
static const uint64_t RETRY_NS = NS_PER_SEC, DEBUG_RETRY_NS = 60 * NS_PER_SEC;

/* A process that is to be looked at, or is being. */
struct candidate {
	struct suspect suspect;
	int looks; /* still to be taken */
	bool was_examined;
	uint64_t due_ns;
	struct examination *examination;
};

struct listing {
	const struct target *target;
	pid_list pids;
	int error;
};

struct follower {
	struct change_feed *feed; /* NULL if the kernel refuses */
	VEC(struct candidate *) candidates;
	struct hashmap candidate_of_pid;
	/*
	 * The traced process that each data loader is a fork of. That entry is all that a loader
	 * costs. It is examined only when it starts a thread or maps code.
	 */
	struct hashmap origin_of_loader;
	/* Within one batch of changes: other processes that started a thread, and those that
	 * exited. */
	struct hashmap early_threads;
	pid_list exited;

	pid_list listed; /* what the target selected when last listed */
	uint64_t listed_ns, all_listed_ns;
	bool changes_lost; /* so every process is to be looked at again */
	struct task *lister;
	struct listing listing; /* the lister's */
	bool lists_everyone;
};

static pid_t origin_of_loader(const struct follower *follower, pid_t pid)
{
	return (intptr_t)hashmap_get(&follower->origin_of_loader, KEY(pid));
}

/* The traced process whose libraries a fork of this one has; or NULL. */
static const struct process *origin_for(const struct tracer *tracer, pid_t parent)
{
	const struct traced_process *traced =
		traced_find(tracer, parent)
			?: traced_find(tracer, origin_of_loader(tracer->follower, parent));

	return traced ? &traced->process : NULL;
}

static void add_loader(struct follower *follower, pid_t pid, const struct process *origin)
{
	*hashmap_slot(&follower->origin_of_loader, KEY(pid)) = (void *)(intptr_t)origin->pid;
}

static struct candidate *look_at(struct follower *follower, pid_t pid, uint64_t delay_ns)
{
	struct candidate **slot =
		(struct candidate **)hashmap_slot(&follower->candidate_of_pid, KEY(pid));

	if (!*slot) {
		*slot = *vec_push(&follower->candidates) = xcalloc(1, sizeof(**slot));
		**slot = (struct candidate){ { pid, .parent = origin_of_loader(follower, pid) },
					     .due_ns = UINT64_MAX };
	}

	struct candidate *candidate = *slot;
	uint64_t due_ns = now_ns() + delay_ns;
	/* One that has just been examined keeps its turn, but none waits out a long retry. */
	if (candidate->due_ns > due_ns + 20 * SETTLE_NS)
		candidate->due_ns = due_ns;
	/* The first can miss a mapping whose bounds move under it, or a thread that has yet to run.
	 */
	candidate->looks = delay_ns > SETTLE_NS ? MAX(candidate->looks, 1) : 2;
	return candidate;
}

static void on_fork(struct tracer *tracer, pid_t pid, pid_t parent)
{
	struct follower *follower = tracer->follower;
	const struct process *origin = origin_for(tracer, parent);

	hashmap_remove(&follower->origin_of_loader, KEY(pid));
	if (origin && process_has_loaders(origin))
		add_loader(follower, pid, origin);
	/* Records come by CPU, not in order, so one of a thread or of new code may have come first.
	 */
	if (origin && process_has_loaders(origin) &&
	    !hashmap_get(&follower->early_threads, KEY(pid)))
		return;
	if (origin || hashmap_get(&follower->candidate_of_pid, KEY(parent)))
		look_at(follower, pid, SETTLE_NS)->suspect.parent = parent;
}

static void on_change(void *context, enum change change, pid_t pid, pid_t parent)
{
	struct tracer *tracer = context;
	struct follower *follower = tracer->follower;
	struct traced_process *process = traced_find(tracer, pid);

	switch (change) {
	case CHANGE_CODE:
		look_at(follower, pid, SETTLE_NS)->suspect.has_new_code = true;
		break;
	case CHANGE_FORK:
		on_fork(tracer, pid, parent);
		break;
	case CHANGE_THREAD:
	case CHANGE_THREAD_EXIT: /* every communicator starts and ends threads */
		for (size_t i = 0; process && i < process->tracees.len; i++)
			tracee_notify(process->tracees.items[i], TRACEE_THREADS_CHANGED);
		if (process || change == CHANGE_THREAD_EXIT)
			break;
		if (origin_of_loader(follower, pid) ||
		    hashmap_get(&follower->candidate_of_pid, KEY(pid)))
			look_at(follower, pid, SETTLE_NS);
		else
			hashmap_add(&follower->early_threads, KEY(pid));
		break;
	case CHANGE_EXIT:
		*vec_push(&follower->exited) = pid;
		break;
	case CHANGE_LOST:
		follower->changes_lost = true;
	}
}

static void take_changes(struct tracer *tracer)
{
	struct follower *follower = tracer->follower;

	changes_drain(follower->feed);
	hashmap_free(&follower->early_threads, NULL);
	/* Only now, since its fork may have been among them. The pid may be in use again, too. */
	vec_for_each (pid, &follower->exited) {
		if (hashmap_remove(&follower->origin_of_loader, KEY(*pid)) && getpgid(*pid) >= 0)
			look_at(follower, *pid, RETRY_NS);
	}
	follower->exited.len = 0;
}

/* ---- Listing ---- */

static void list_target(void *data)
{
	struct listing *listing = data;

	listing->error = target_list(listing->target, &listing->pids);
}

static void note_listing(struct tracer *tracer, int error)
{
	notes_drop(&tracer->notes, 0, "not-listed");
	if (error)
		notes_add(
			&tracer->notes,
			note_new(
				0, "not-listed",
				"processes cannot be listed, so some may not be traced: %s; raise the tracer's limits on open files and threads",
				strerror(-error)));
	tracer->follower->changes_lost |= error;
}

static void take_listing(struct tracer *tracer)
{
	struct follower *follower = tracer->follower;
	struct listing *listing = &follower->listing;

	if (follower->lists_everyone && !listing->error) /* their exits may have been lost too */
		hashmap_free(&follower->origin_of_loader, NULL);
	vec_for_each (pid, &listing->pids) {
		if (follower->lists_everyone || !vec_search(&follower->listed, pid, compare_ints))
			look_at(follower, *pid, SETTLE_NS);
	}
	vec_free(&follower->listed);
	follower->listed = listing->pids;
	note_listing(tracer, listing->error);
	task_release(follower->lister);
	follower->lister = NULL;
}

/* Returns when it next has something to do. */
static uint64_t step_listing(struct tracer *tracer, uint64_t now)
{
	const struct target *target = tracer->options.target;
	struct follower *follower = tracer->follower;

	if (follower->lister && task_wait(follower->lister, 0))
		take_listing(tracer);
	if (follower->lister)
		return now + MAX(SETTLE_NS, (now - follower->listed_ns) / 4);
	if (!follower->feed && now >= follower->all_listed_ns + POLL_NS)
		follower->changes_lost = true;
	if (!follower->changes_lost && !target->cgroup && !target->job)
		return follower->feed ? UINT64_MAX : follower->all_listed_ns + POLL_NS;
	if (now < follower->listed_ns + RELIST_NS)
		return follower->listed_ns + RELIST_NS;
	follower->listed_ns = now;
	follower->lists_everyone = follower->changes_lost;
	follower->all_listed_ns = follower->lists_everyone ? now : follower->all_listed_ns;
	follower->changes_lost = false;
	follower->listing = (struct listing){ .target = target };
	follower->lister = task_start(list_target, NULL, &follower->listing);
	if (!follower->lister)
		note_listing(tracer, -EAGAIN);
	return now + SETTLE_NS;
}

/* ---- Examining ---- */

static bool lacks_debug_file(const struct process *process)
{
	vec_for_each (module, &process->modules) {
		const struct image *image = module->image;

		if (image->wants_debug_file && (image->no_edges[0] || image->no_layout[0]))
			return true;
	}
	return false;
}

static void take_process(struct tracer *tracer, const struct process *found)
{
	struct follower *follower = tracer->follower;
	const struct process *origin = found->is_loader ? origin_for(tracer, found->parent) : NULL;

	hashmap_remove(&follower->origin_of_loader, KEY(found->pid));
	if (origin && !traced_find(tracer, found->pid))
		add_loader(follower, found->pid, origin);
	if (traced_update(tracer, found) || found->try_again || (found->is_loader && !origin))
		look_at(follower, found->pid, RETRY_NS);
	else if (traced_find(tracer, found->pid) && lacks_debug_file(found))
		look_at(follower, found->pid, DEBUG_RETRY_NS);
}

static void finish_examination(struct tracer *tracer, struct candidate *candidate, uint64_t now)
{
	struct examination *examination = candidate->examination;
	uint64_t took = now - MIN(now, examination->started_ns);
	pid_t pid = candidate->suspect.pid;

	/* A process that loads hundreds of libraries is not read again for each. */
	candidate->due_ns =
		candidate->looks ? now + MIN(MAX(4 * took, SETTLE_NS), 20 * SETTLE_NS) : UINT64_MAX;
	candidate->examination = NULL;
	candidate->was_examined |= examination->outcome != PROCESS_NEEDS_PARENT;
	switch (examination->outcome) {
	case PROCESS_FOUND:
		take_process(tracer, &examination->process);
		break;
	case PROCESS_UNWANTED:
		notes_drop(&tracer->notes, pid, NULL);
		break;
	case PROCESS_NEEDS_PARENT:
		candidate->suspect.parent = examination->process.parent;
		candidate->looks++;
		candidate->due_ns = now;
		break;
	case PROCESS_POSTPONED:
		notes_set(&tracer->notes, note_copy(&examination->process.problem));
		candidate->looks = MAX(candidate->looks, 1);
		candidate->due_ns = now + RETRY_NS;
	}
	examination_release(examination);
}

/* A fork is known for a loader only by its parent's libraries, so that is examined first. */
static bool waits_for_parent(const struct tracer *tracer, const struct candidate *candidate,
			     uint64_t now)
{
	const struct candidate *parent =
		hashmap_get(&tracer->follower->candidate_of_pid, KEY(candidate->suspect.parent));

	if (!parent || origin_for(tracer, parent->suspect.pid) ||
	    now > candidate->due_ns + EXAMINE_TIMEOUT_NS)
		return false;
	return parent->examination || !parent->was_examined;
}

/* Returns when it next needs a look. Counts the examinations that run and are not overdue. */
static uint64_t step_candidate(struct tracer *tracer, struct candidate *candidate, uint64_t now,
			       size_t *running)
{
	if (!candidate->examination && candidate->looks && now >= candidate->due_ns &&
	    *running < MAX_EXAMINATIONS && !waits_for_parent(tracer, candidate, now)) {
		candidate->looks--;
		candidate->examination =
			examination_start(tracer->options.target, candidate->suspect,
					  origin_for(tracer, candidate->suspect.parent));
		++*running;
	}
	if (candidate->examination && examination_wait(candidate->examination, 0))
		finish_examination(tracer, candidate, now);
	if (!candidate->examination)
		return MAX(candidate->due_ns, now + NS_PER_MS);

	uint64_t age = now - MIN(now, candidate->examination->started_ns);
	if (age > EXAMINE_TIMEOUT_NS)
		notes_set(
			&tracer->notes,
			note_new(
				candidate->suspect.pid, "mappings-blocked",
				"its mappings cannot be read; it may be stuck in the kernel or on a file server"));
	return now + MIN(MAX(NS_PER_MS, age / 4), RETRY_NS);
}

uint64_t follow_step(struct tracer *tracer, uint64_t now)
{
	struct follower *follower = tracer->follower;
	size_t running = 0;

	if (follower->feed)
		take_changes(tracer);

	uint64_t next = step_listing(tracer, now);
	vec_for_each (candidate, &follower->candidates)
		running += (*candidate)->examination &&
			   now < (*candidate)->examination->started_ns + EXAMINE_TIMEOUT_NS;
	for (size_t i = follower->candidates.len; i--;) {
		struct candidate *candidate = follower->candidates.items[i];
		uint64_t due = step_candidate(tracer, candidate, now, &running);

		if (candidate->examination || candidate->looks) {
			next = MIN(next, due);
			continue;
		}
		hashmap_remove(&follower->candidate_of_pid, KEY(candidate->suspect.pid));
		vec_swap_remove(&follower->candidates, i);
		free(candidate);
	}
	return next;
}

enum following tracer_following(struct tracer *tracer, struct phrase *reason)
{
	enum following worst = FOLLOWS_AT_ONCE;

	tracer_lock(tracer);
	vec_for_each (note, &tracer->notes) {
		enum following following = FOLLOWS_AT_ONCE;

		if (!strcmp(note->code, "not-following"))
			following = FOLLOWS_BY_LISTING;
		else if (!strcmp(note->code, "not-listed") || !strcmp(note->code, "not-traced") ||
			 !strcmp(note->code, "not-examined"))
			following = FOLLOWS_NOTHING;
		if (following < worst && reason)
			*reason = phrase("cannot follow new jobs%s: %s",
					 following ? " at once" : "", note->text);
		worst = MIN(worst, following);
	}
	tracer_unlock(tracer);
	return worst;
}

static int compare_ages(const void *left, const void *right)
{
	const struct process *a = left, *b = right;

	return COMPARE(a->is_loader, b->is_loader) ?: COMPARE(a->start_ticks, b->start_ticks);
}

void follow_start(struct tracer *tracer)
{
	struct epoll_event readable = { .events = EPOLLIN };
	struct follower *follower = tracer->follower = xcalloc(1, sizeof(*follower));
	process_list found = { 0 };

	/* First, so that no process slips between the listing and the feed. */
	follower->feed = changes_open(on_change, tracer, tracer->options.unhurried);
	if (follower->feed &&
	    epoll_ctl(tracer->epoll, EPOLL_CTL_ADD, changes_fd(follower->feed), &readable))
		follower->feed = NULL;
	if (!follower->feed)
		NOTE(&tracer->notes, 0, "not-following",
		     "new jobs are found only by listing all processes every 5 s, so their start is missed: perf_event_open: %s; `ncclbpf doctor` has the remedy",
		     strerror(errno));

	int error = target_discover(tracer->options.target, EXAMINE_TIMEOUT_NS, &found);
	tracer_lock(tracer);
	follower->listed_ns = follower->all_listed_ns = now_ns();
	note_listing(tracer, error);
	/* Loaders come last, and from the oldest on, so that each finds its origin. */
	vec_sort(&found, compare_ages);
	vec_for_each (process, &found) {
		take_process(tracer, process);
		*vec_push(&follower->listed) = process->pid;
	}
	vec_sort(&follower->listed, compare_ints);
	tracer_unlock(tracer);
	process_list_free(&found);
}
