#include "proc/discovery/examination.h"
#include "base/hashmap.h"
#include "base/task.h"
#include "proc/discovery/ranks.h"
#include "proc/job.h"
#include <errno.h>

/* A process that takes longer than this is left to finish beside the next ones. */
static const uint64_t HEAD_START_NS = 3 * NS_PER_MS;

enum { MAX_TRIES = 3 };

static void postpone(struct examination *examination, int error)
{
	pid_t pid = examination->suspect.pid;

	examination->outcome = PROCESS_POSTPONED;
	examination->process = (struct process){
		.pid = pid,
		.try_again = true,
		.problem = note_new(
			pid, "not-examined",
			"cannot examine it: %s; raise the tracer's limits on open files, threads and memory",
			strerror(-error)),
	};
}

static void examine(void *data)
{
	struct examination *examination = data;
	const struct suspect *suspect = &examination->suspect;
	struct process_query query = { examination->target->debug_file,
				       examination->origin.pid ? &examination->origin : NULL,
				       suspect->has_new_code, suspect->is_listed };
	struct process_stat stat;
	int selected = target_selects(examination->target, suspect->pid, suspect->is_listed);
	int error = selected > 0 ? process_stat(suspect->pid, &stat) : selected ?: -ESRCH;

	if (!error && stat.forked && !suspect->parent && stat.parent) {
		examination->outcome = PROCESS_NEEDS_PARENT;
		examination->process.parent = stat.parent;
		return;
	}
	error = error ?: process_examine(suspect->pid, &query, &examination->process);
	examination->outcome = error ? PROCESS_UNWANTED : PROCESS_FOUND;
	if (is_shortage(error))
		postpone(examination, error);
}

static void dispose(void *data)
{
	struct examination *examination = data;

	process_free(&examination->origin);
	process_free(&examination->process);
	free(examination);
}

struct examination *examination_start(const struct target *target, struct suspect suspect,
				      const struct process *origin)
{
	struct examination *examination = xcalloc(1, sizeof(*examination));

	*examination = (struct examination){ .target = target,
					     .suspect = suspect,
					     .started_ns = now_ns() };
	if (origin)
		process_copy(&examination->origin, origin);
	examination->task = task_start(examine, dispose, examination);
	if (!examination->task)
		postpone(examination, -EAGAIN);
	return examination;
}

bool examination_wait(struct examination *examination, uint64_t deadline_ns)
{
	return !examination->task || task_wait(examination->task, deadline_ns);
}

void examination_release(struct examination *examination)
{
	if (examination->task)
		task_release(examination->task);
	else
		dispose(examination);
}

/* ---- All that a target selects ---- */

struct discovery {
	const struct target *target;
	uint64_t timeout_ns;
	struct hashmap listed; /* struct listed_process, by pid */
};

struct listed_process {
	struct suspect suspect;
	struct process_stat stat;
	size_t generation;
	struct examination *examination; /* its latest */
};

/* NULL if it has not answered in time. */
static const struct process *await(const struct discovery *discovery,
				   const struct listed_process *listed)
{
	struct examination *examination = listed->examination;

	return examination && examination_wait(examination,
					       examination->started_ns + discovery->timeout_ns)
		       ? &examination->process
		       : NULL;
}

static const struct process *origin_of(const struct discovery *discovery,
				       const struct listed_process *listed)
{
	const struct listed_process *parent =
		listed->stat.forked ? hashmap_get(&discovery->listed, KEY(listed->stat.parent))
				    : NULL;

	return parent ? await(discovery, parent) : NULL;
}

static void start(const struct discovery *discovery, struct listed_process *listed,
		  uint64_t head_start_ns)
{
	if (listed->examination)
		examination_release(listed->examination);
	listed->examination =
		examination_start(discovery->target, listed->suspect, origin_of(discovery, listed));
	examination_wait(listed->examination, now_ns() + head_start_ns);
}

/* How many forks lie between it and a listed process that is none. Pids can be in any order. */
static size_t generation_of(const struct discovery *discovery, const struct listed_process *listed)
{
	size_t generation = 0;

	while (listed->stat.forked && generation < discovery->listed.len &&
	       (listed = hashmap_get(&discovery->listed, KEY(listed->stat.parent))))
		generation++;
	return generation;
}

static int compare_generations(const void *a, const void *b)
{
	return COMPARE((*(struct listed_process *const *)a)->generation,
		       (*(struct listed_process *const *)b)->generation);
}

static void add_unanswered(process_list *found, const struct listed_process *listed,
			   uint64_t timeout_ns)
{
	struct process *process = vec_push(found);

	process->pid = listed->suspect.pid;
	process->parent = listed->stat.parent;
	process->start_ticks = listed->stat.start_ticks;
	process->try_again = true;
	text_clean_into(process->name, sizeof(process->name), listed->stat.name);
	job_from_cgroup(process->pid, &process->job);
	process->problem = note_new(
		process->pid, "mappings-blocked",
		"its mappings could not be read within %s; it may be stuck in the kernel or on a file server",
		text_duration(timeout_ns).text);
}

/* A shortage may have come of examining many at once, so such a one is tried again alone. */
static void collect(const struct discovery *discovery, struct listed_process *listed,
		    process_list *found)
{
	const struct process *process = await(discovery, listed);

	for (int tries = 1; process && process->try_again && tries < MAX_TRIES; tries++) {
		start(discovery, listed, 0);
		process = await(discovery, listed);
	}
	if (!process)
		add_unanswered(found, listed, discovery->timeout_ns);
	else if (listed->examination->outcome == PROCESS_POSTPONED ||
		 target_keeps(discovery->target, process))
		process_copy(vec_push(found), process);
}

static void free_listed(void *data)
{
	struct listed_process *listed = data;

	examination_release(listed->examination);
	free(listed);
}

static int compare_pids(const void *a, const void *b)
{
	return COMPARE(((const struct process *)a)->pid, ((const struct process *)b)->pid);
}

int target_discover(const struct target *target, uint64_t timeout_ns, process_list *found)
{
	struct discovery discovery = { .target = target, .timeout_ns = timeout_ns };
	VEC(struct listed_process *) all = { 0 };
	pid_list pids = { 0 };
	int error = target_list(target, &pids);

	vec_for_each (pid, &pids) {
		struct listed_process *listed = *vec_push(&all) = xcalloc(1, sizeof(*listed));

		process_stat(*pid, &listed->stat);
		/* Parents are seen to here, so no examination is to ask for one. */
		listed->suspect =
			(struct suspect){ *pid, listed->stat.parent ?: *pid, .is_listed = true };
		*hashmap_slot(&discovery.listed, KEY(*pid)) = listed;
	}
	vec_for_each (listed, &all)
		(*listed)->generation = generation_of(&discovery, *listed);
	vec_sort(&all, compare_generations);
	vec_for_each (listed, &all)
		start(&discovery, *listed, HEAD_START_NS);
	vec_for_each (listed, &all)
		collect(&discovery, *listed, found);
	vec_sort(found, compare_pids);
	ranks_choose(target, found);
	hashmap_free(&discovery.listed, free_listed);
	vec_free(&all);
	vec_free(&pids);
	return error;
}

void process_list_free(process_list *list)
{
	vec_for_each (process, list)
		process_free(process);
	vec_free(list);
}
