#include "backends/cuda/cpu_watch.h"
#include "backends/cuda/launch_probes.h"
#include "backends/cuda/place.h"
#include "base/task.h"
#include "trace/stacks.h"
#include <errno.h>
#include <string.h>

enum { LOOKS = 5, MAX_WATCHED_THREADS = 4096 };

#define HIT_CHECK_NS (10 * NS_PER_MS)
/* For how long a hit by a thread of unknown role leaves the probes in, for a look to tell it. */
#define ROLE_WAIT_NS (500 * NS_PER_MS)
/* Likewise a wait for the GPU, to see whether the process also gives that any work. */
#define WORK_WAIT_NS (200 * NS_PER_MS)
/* The probes come out this long before the end, so that the snapshot need not wait for that. */
#define MULTI_DETACH_NS (400 * NS_PER_MS)
#define PERF_DETACH_NS (65 * NS_PER_MS) /* for each probe on the node */

/* The looker takes stacks and the prober minds the probes, so that neither holds up the other. */
struct cpu_watch {
	struct cpu_watch_request request;
	pthread_mutex_t lock; /* guards the rest, and is never held across anything that blocks */
	pthread_cond_t released;
	int owners;
	bool is_released;

	struct place_log places;
	int look_error;

	struct launch_hits hits;
	uint64_t hit_ns; /* when the first was seen, or 0 */
	struct poll_log polls;
	bool was_covered; /* every way to launch was probed for half of the wait */
	char *uncovered;  /* why not; or NULL, while that is open */
};

static void drop_owner(struct cpu_watch *watch)
{
	pthread_mutex_lock(&watch->lock);
	bool is_last = !--watch->owners;
	pthread_mutex_unlock(&watch->lock);
	if (!is_last)
		return;
	place_log_free(&watch->places);
	vec_free(&watch->hits.callers);
	vec_free(&watch->polls.series);
	free(watch->uncovered);
	pthread_cond_destroy(&watch->released);
	pthread_mutex_destroy(&watch->lock);
	free(watch);
}

/* Under the lock. */
static bool has_caller(const struct cpu_watch *watch, enum thread_role role)
{
	vec_for_each (tid, &watch->hits.callers) {
		if (place_log_role(&watch->places, *tid) == role)
			return true;
	}
	return false;
}

/* Under the lock. */
static bool has_seen_enough(const struct cpu_watch *watch)
{
	return has_caller(watch, THREAD_OF_APPLICATION) &&
	       (watch->hits.has_launched || now_ns() >= watch->hit_ns + WORK_WAIT_NS);
}

/* Sleeps until then. False if there is nothing more to learn. */
static bool pause_until(struct cpu_watch *watch, uint64_t until_ns)
{
	pthread_mutex_lock(&watch->lock);
	while (!watch->is_released && now_ns() < until_ns)
		condition_wait(&watch->released, &watch->lock, until_ns);

	bool goes_on = !watch->is_released && !has_seen_enough(watch);
	pthread_mutex_unlock(&watch->lock);
	return goes_on;
}

/* ---- The looker ---- */

static int look(struct cpu_watch *watch)
{
	pid_list all = { 0 }, wanted = { 0 };
	thread_stack_list stacks = { 0 };
	struct stack_troubles troubles;
	struct address_space space;
	int error = address_space_read(&space, watch->request.pid) ?: threads_list(space.pid, &all);

	if (all.len > MAX_WATCHED_THREADS)
		error = -E2BIG;
	/* Only this thread changes the log, so it may read it without the lock. */
	vec_for_each (tid, &all) {
		if (!error && place_log_role(&watch->places, *tid) != THREAD_OF_SERVICE)
			*vec_push(&wanted) = *tid;
	}
	error = error
			?: stacks_take(&(struct stacks_request){ &space, &wanted,
								 .deadline_ns = UINT64_MAX },
				       &stacks, &troubles);
	error = error ?: troubles.names; /* without names, CUDA may pass for other code */

	pthread_mutex_lock(&watch->lock);
	if (error)
		watch->look_error = error;
	else
		place_log_add(&watch->places, &stacks);
	pthread_mutex_unlock(&watch->lock);
	thread_stacks_free(&stacks);
	address_space_free(&space);
	vec_free(&wanted);
	vec_free(&all);
	return error;
}

static void run_looker(void *data)
{
	struct cpu_watch *watch = data;
	uint64_t start_ns = now_ns(), end_ns = MAX(watch->request.end_ns, start_ns);

	/* The last comes half a step before the end, which leaves it time to finish. */
	for (int i = 0; i < LOOKS; i++) {
		if (!pause_until(watch, start_ns + (end_ns - start_ns) * 2 * i / (2 * LOOKS - 1)) ||
		    look(watch) == -ESRCH)
			break;
	}
	drop_owner(watch);
}

/* ---- The prober ---- */

/* Takes the text over. */
static void set_uncovered(struct cpu_watch *watch, char *why)
{
	pthread_mutex_lock(&watch->lock);
	watch->uncovered = why;
	pthread_mutex_unlock(&watch->lock);
}

/* Until `out_ns`, or until a hit that is not a service thread's. */
static void mind_probes(struct cpu_watch *watch, const struct launch_probes *probes,
			uint64_t covered_ns, uint64_t out_ns)
{
	struct launch_hits hits = { 0 };
	uint64_t stranger_ns = 0; /* since when some caller's role has been unknown */

	for (uint64_t now = now_ns(); now < out_ns &&
				      (!stranger_ns || now < stranger_ns + ROLE_WAIT_NS) &&
				      pause_until(watch, MIN(now + HIT_CHECK_NS, out_ns));) {
		now = now_ns();
		launch_probes_read(probes, &hits);

		pthread_mutex_lock(&watch->lock);
		struct launch_hits older = watch->hits;
		watch->hits = hits;
		hits = older;
		watch->hit_ns = watch->hit_ns ?: watch->hits.callers.len ? now : 0;
		watch->was_covered = now >= covered_ns && !probes->sites->gap;
		stranger_ns = has_caller(watch, THREAD_ROLE_UNKNOWN) ? stranger_ns ?: now : 0;
		pthread_mutex_unlock(&watch->lock);
	}
	vec_free(&hits.callers);

	struct poll_log polls = { 0 };
	launch_probes_read_polls(probes, &polls);
	pthread_mutex_lock(&watch->lock);
	watch->polls = polls;
	pthread_mutex_unlock(&watch->lock);
}

static void probe(struct cpu_watch *watch, const struct launch_sites *sites)
{
	const struct cpu_watch_request *request = &watch->request;
	struct launch_probes probes = { .pid = request->pid, .sites = sites };
	uint64_t detach_ns = launch_probes_are_multi()
				     ? MIN(MULTI_DETACH_NS, request->wait_ns / 4)
				     : PERF_DETACH_NS * sites->count * request->local_ranks;

	if (detach_ns > request->wait_ns * 2 / 5) {
		set_uncovered(
			watch,
			xasprintf(
				"this kernel takes probes out too slowly; use --wait %.0f, or Linux 6.10",
				detach_ns * 2.5 / NS_PER_SEC + 1));
		return;
	}
	if (!pause_until(watch, 0) || now_ns() + request->wait_ns / 2 > request->end_ns)
		return;

	int error = launch_probes_arm(&probes);
	if (error) {
		set_uncovered(watch, xasprintf("its probes could not be set: %s",
					       error == -ESTALE
						       ? "a library was changed after it was loaded"
						       : strerror(-error)));
		return;
	}
	if (sites->gap)
		set_uncovered(watch, xstrdup(sites->gap));

	uint64_t covered_ns = now_ns() + request->wait_ns / 2;
	mind_probes(watch, &probes, covered_ns, MAX(covered_ns, request->end_ns - detach_ns));
	launch_probes_disarm(&probes);
}

static void find_and_probe(struct cpu_watch *watch)
{
	struct launch_sites sites;
	int error = launch_probes_load();

	if (error) {
		set_uncovered(
			watch,
			xasprintf(
				"BPF cannot be loaded: %s; `ncclbpf doctor` says what this host lacks",
				strerror(-error)));
		return;
	}
	error = launch_sites_find(watch->request.pid, &sites);
	if (error)
		set_uncovered(watch,
			      xasprintf("its files cannot be examined: %s", strerror(-error)));
	else
		probe(watch, &sites);
	launch_sites_free(&sites);
}

static void run_prober(void *watch)
{
	find_and_probe(watch);
	drop_owner(watch);
}

/* ---- The snapshot's side ---- */

/* Under the lock, so that the task cannot end before it is counted. */
static bool start_part(struct cpu_watch *watch, void (*run)(void *))
{
	struct task *task = task_start(run, NULL, watch);

	watch->owners += task != NULL;
	task_release(task);
	return task;
}

struct cpu_watch *cpu_watch_start(const struct cpu_watch_request *request)
{
	struct cpu_watch *watch = xcalloc(1, sizeof(*watch));

	*watch = (struct cpu_watch){ .request = *request,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .released = PTHREAD_COND_INITIALIZER,
				     .owners = 1,
				     .places.pid = request->pid };
	pthread_mutex_lock(&watch->lock);
	if (!request->may_probe)
		watch->uncovered =
			xstrdup("no probe is set while a process on this node is wedged");
	else if (!start_part(watch, run_prober))
		watch->uncovered = xstrdup("no thread could be started for its probes");
	if (!start_part(watch, run_looker))
		watch->look_error = -EAGAIN;
	pthread_mutex_unlock(&watch->lock);
	return watch;
}

bool cpu_watch_saw_launch(struct cpu_watch *watch)
{
	if (!watch)
		return false;
	pthread_mutex_lock(&watch->lock);
	bool saw = has_seen_enough(watch);
	pthread_mutex_unlock(&watch->lock);
	return saw;
}

static struct note conclude_place(const struct cpu_watch *watch, struct cpu_state *cpu)
{
	pid_t pid = watch->request.pid;

	if (watch->look_error)
		return note_new(pid, "stack-unread", "its stacks cannot be read: %s",
				strerror(-watch->look_error));

	struct note note = place_log_conclude(&watch->places, cpu);
	if (cpu->place != CPU_ELSEWHERE || !watch->hits.main_thread_polled)
		return note;
	free(cpu->function);
	*cpu = (struct cpu_state){ 0 };
	return note_new(pid, "cpu-polling",
			"its main thread polls the GPU, so it may be waiting for it");
}

/* NULL if it is certain that nothing was launched. */
static char *why_not_quiet(const struct cpu_watch *watch)
{
	pid_t unprobed = place_log_unprobed_caller(&watch->places);

	if (has_caller(watch, THREAD_ROLE_UNKNOWN) || watch->hits.lost)
		return xstrdup("CUDA or NCCL was called, perhaps only by a thread of their own");
	if (!watch->was_covered)
		return xstrdup(
			watch->uncovered
				?: "its probes were not in for half of the wait; try a longer --wait");
	if (unprobed)
		return xasprintf("thread %d entered CUDA by a function that has no probe",
				 unprobed);
	return NULL;
}

static void conclude(const struct cpu_watch *watch, struct process_state *process)
{
	if (has_caller(watch, THREAD_OF_APPLICATION)) {
		process->cpu.activity = CPU_LAUNCHING;
		process->cpu.only_waits = !watch->hits.has_launched;
		return;
	}
	notes_append(&process->cpu_notes, conclude_place(watch, &process->cpu));

	char *why = why_not_quiet(watch);
	if (why)
		NOTE(&process->cpu_notes, process->pid, "launches-unseen",
		     "whether it launches work is not known: %s", why);
	else
		process->cpu.activity = CPU_QUIET;
	if (!why)
		notes_append(&process->cpu_notes,
			     poll_log_conclude(&watch->polls, &watch->places, &process->cpu));
	free(why);
}

void cpu_watch_describe(struct cpu_watch *watch, struct process_state *process)
{
	if (!watch)
		return;
	pthread_mutex_lock(&watch->lock);
	conclude(watch, process);
	pthread_mutex_unlock(&watch->lock);
}

void cpu_watch_describe_missed(struct process_state *process)
{
	struct cpu_watch nothing_seen = { .request.pid = process->pid, .places.pid = process->pid };

	conclude(&nothing_seen, process);
}

void cpu_watch_release(struct cpu_watch *watch)
{
	if (!watch)
		return;
	pthread_mutex_lock(&watch->lock);
	watch->is_released = true;
	pthread_cond_broadcast(&watch->released);
	pthread_mutex_unlock(&watch->lock);
	drop_owner(watch);
}
