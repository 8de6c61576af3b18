#include "diagnose/watch.h"
#include "base/task.h"
#include "base/text.h"
#include <errno.h>
#include <string.h>

#define DISCOVERY_NS (10 * NS_PER_SEC)
#define SEARCH_NS (2 * NS_PER_SEC)  /* for communicators, before the first reading */
#define READING_NS (3 * NS_PER_SEC) /* after which a process counts as unreadable */
#define FIRST_INTERVAL_NS (10 * NS_PER_MS)
#define LAST_INTERVAL_NS (250 * NS_PER_MS)

static int read_library(pid_t pid, struct watched_library *library)
{
	struct inspector *inspector = library->inspector;
	struct nccl_state state = { 0 };
	int error = library->history.readings
			    ? inspector_search(inspector)
			    : inspector_search_all(inspector, now_ns() + SEARCH_NS);

	error = error ?: inspector_read_all(inspector, &state);
	if (!error)
		history_extend(&library->history, pid, &state);
	nccl_state_free(&state);
	vec_for_each (each, &library->history.comms) {
		const struct proxy_history *proxy =
			history_proxy(&library->history, each->comm.proxy);

		if (!each->addresses.count && proxy && proxy->proxy.comm_hash == each->comm.hash)
			inspector_read_addresses(inspector, each->comm.proxy, &each->addresses);
	}
	return error;
}

static void take_reading(void *data)
{
	struct reading *reading = data;

	reading->last_ns = now_ns();
	vec_for_each (library, &reading->libraries)
		reading->error = reading->error ?: read_library(reading->pid, library);
	if (!reading->first_ns)
		reading->first_ns = reading->last_ns = now_ns();
}

static void reading_free(struct reading *reading)
{
	if (!reading)
		return;
	vec_for_each (library, &reading->libraries) {
		inspector_free(library->inspector);
		history_free(&library->history);
	}
	vec_free(&reading->libraries);
	free(reading);
}

static void set_problem(struct watched_process *watched, const char *problem)
{
	if (problem && !watched->problem)
		watched->problem = xstrdup(problem);
}

static void add_process(struct watch *watch, const struct process *process)
{
	struct watched_process watched = { .process = process };
	struct reading *reading = xcalloc(1, sizeof(*reading));

	reading->pid = process->pid;
	vec_for_each (module, &process->modules) {
		const struct image *image = module->image;

		if (image_is_nccl(image) && image->layout.source == LAYOUT_NONE)
			set_problem(&watched, image->no_layout);
		else if (image_is_nccl(image))
			*vec_push(&reading->libraries) = (struct watched_library){
				.version = image->version,
				.inspector = inspector_new(process->pid, module),
			};
	}
	/* Trouble with some other file matters only where it may hide NCCL. */
	if (reading->libraries.len) {
		watched.reading = reading;
	} else {
		set_problem(&watched, process->problem);
		reading_free(reading);
	}
	watched.state = run_state_read(process->pid);
	if (watched.reading || watched.problem)
		*vec_push(&watch->processes) = watched;
}

static bool is_complete(const struct watch *watch, const struct watched_process *watched)
{
	const struct reading *reading = watched->reading;

	return !reading || (!watched->task && reading->first_ns &&
			    reading->last_ns - reading->first_ns >= watch->wait_ns);
}

static void start_reading(struct watched_process *watched)
{
	watched->deadline_ns = now_ns() + READING_NS + (watched->reading->first_ns ? 0 : SEARCH_NS);
	watched->task = task_start(take_reading, NULL, watched->reading);
}

static void collect_reading(struct watched_process *watched, uint64_t until_ns)
{
	struct process_stat stat;
	bool finished = task_wait(watched->task, MIN(until_ns, watched->deadline_ns));

	if (!finished && now_ns() < watched->deadline_ns)
		return;
	task_release(watched->task);
	watched->task = NULL;

	enum run_state state = run_state_read(watched->process->pid);
	int error = finished ? watched->reading->error : -ETIMEDOUT;
	if (error == -ESRCH || process_stat(watched->process->pid, &stat) ||
	    stat.start_ticks != watched->process->start_ticks)
		state = RUN_EXITED;
	if (state != watched->state)
		watched->state = state == RUN_EXITED ? RUN_EXITED : RUN_RUNNING;
	if (!error && state != RUN_EXITED)
		return;

	if (state != RUN_EXITED)
		set_problem(
			watched,
			finished
				? "its memory may not be read; ncclbpf needs CAP_SYS_PTRACE"
				: "reading its memory did not return in time; it may be stuck in the kernel or in a driver");
	if (finished)
		reading_free(watched->reading);
	watched->reading = NULL;
}

struct launch_count {
	uint64_t hash, launches;
};

static int compare_hashes(const void *a, const void *b)
{
	return COMPARE(((const struct launch_count *)a)->hash,
		       ((const struct launch_count *)b)->hash);
}

typedef VEC(struct launch_count) launch_count_list;

static void add_launch_counts(const struct history *history, launch_count_list *counts)
{
	vec_for_each (each, &history->comms) {
		const struct nccl_comm *comm = &each->comm;
		uint64_t launches = comm->has_launched || comm->nodes > 1 ? 0 : comm->proxied;

		for (size_t i = 0; i < FUNC_COLLECTIVE_COUNT; i++)
			launches += comm->launched[i];
		if (!each->moved)
			*vec_push(counts) = (struct launch_count){ comm->hash, launches };
	}
}

/* Every rank has moved, no work has stood still, and no rank trails another on this node. */
static bool everything_moved(const struct watch *watch)
{
	launch_count_list counts = { 0 };
	bool all = true, any = false, empty = true;

	vec_for_each (watched, &watch->processes) {
		bool moved = false, has_comms = false;

		if (watched->task) {
			all = false;
			break;
		}
		if (!watched->reading)
			continue;
		vec_for_each (library, &watched->reading->libraries) {
			moved |= library->history.moved;
			has_comms |= library->history.comms.len > 0;
			all &= !history_has_standstill(&library->history);
			add_launch_counts(&library->history, &counts);
		}
		all &= moved || !has_comms;
		any |= moved;
		empty &= !has_comms;
	}
	vec_sort(&counts, compare_hashes);
	for (size_t i = 1; i < counts.len; i++)
		all &= counts.items[i].hash != counts.items[i - 1].hash ||
		       counts.items[i].launches == counts.items[i - 1].launches;
	vec_free(&counts);
	return all && (any || empty);
}

/* When the next reading is due: after the interval, or when the last process's wait is over. */
static uint64_t next_round_ns(const struct watch *watch, uint64_t latest_ns)
{
	uint64_t end_ns = 0;

	vec_for_each (watched, &watch->processes) {
		if (!is_complete(watch, watched))
			end_ns = MAX(end_ns, watched->task
						     ? latest_ns
						     : watched->reading->first_ns + watch->wait_ns);
	}
	return MIN(end_ns, latest_ns);
}

void watch_run(struct watch *watch, const struct target *target, uint64_t wait_ns)
{
	*watch = (struct watch){
		.whole_node = !target->pids.len && !target->cgroup && !target->job,
		.wait_ns = wait_ns,
	};
	target_discover(target, DISCOVERY_NS, &watch->found);
	vec_for_each (process, &watch->found)
		add_process(watch, process);

	uint64_t start_ns = now_ns();
	for (uint64_t interval = FIRST_INTERVAL_NS;;
	     interval = MIN(2 * interval, LAST_INTERVAL_NS)) {
		uint64_t latest_ns = now_ns() + interval;

		vec_for_each (watched, &watch->processes) {
			if (!watched->task && !is_complete(watch, watched))
				start_reading(watched);
		}
		vec_for_each (watched, &watch->processes) {
			if (watched->task)
				collect_reading(watched, latest_ns);
		}
		uint64_t next_ns = next_round_ns(watch, latest_ns), now = now_ns();
		if (!next_ns || everything_moved(watch))
			break;
		if (next_ns > now)
			sleep_ns(next_ns - now);
	}
	watch->watched_ns = MIN(now_ns() - start_ns, wait_ns);

	vec_for_each (watched, &watch->processes) {
		thread_states_read(watched->process->pid, &watched->threads);
		if (!watched->reading)
			continue;
		vec_for_each (library, &watched->reading->libraries)
			set_problem(watched, library->history.limitation);
	}
}

void watch_free(struct watch *watch)
{
	vec_for_each (watched, &watch->processes) {
		reading_free(watched->reading);
		vec_free(&watched->threads);
		free(watched->problem);
	}
	vec_free(&watch->processes);
	process_list_free(&watch->found);
}
