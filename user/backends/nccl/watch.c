#include "backends/nccl/watch.h"
#include "backends/nccl/watched.h"
#include "base/log.h"
#include "proc/discovery/ranks.h"
#include "proc/hardware.h"
#include "proc/host_ips.h"
#include "proc/run_state.h"
#include <errno.h>

enum { MAX_LOADERS_SEEN = 128 };

#define DISCOVERY_NS (10 * NS_PER_SEC)
#define READING_NS (3 * NS_PER_SEC) /* after which a process counts as unreadable */
/* Naming frames reads the symbols of large libraries, which may come from a file server. */
#define LAST_LOOK_NS (10 * NS_PER_SEC)
#define SHORTAGE_NS NS_PER_SEC /* for how long a reading that meets one is tried again */
#define FIRST_INTERVAL_NS (10 * NS_PER_MS)
#define LAST_INTERVAL_NS (250 * NS_PER_MS)
/* A rank that has not moved for this long, or for a sixteenth of the wait, has its CPU watched. */
#define STILL_NS (100 * NS_PER_MS)

/* ---- Which processes ---- */

static bool is_wedged(const struct process_state *state)
{
	const char *code = state->problem.code;

	return !strcmp(code, "memory-blocked") || !strcmp(code, "mappings-blocked");
}

static void add_process(struct watch *watch, struct run *snapshot, const struct process *process)
{
	struct process_state state = { .pid = process->pid,
				       .job = process->job,
				       .trainer = process->trainer };
	struct process_reader *reader = process_reader_new(process, watch->wait_ns, &state);

	if (!reader->libraries.len && !state.problem.text && !state.trainer.source &&
	    !watch->target->any_program) {
		process_reader_free(reader);
		return;
	}
	reader->observations = observations_start(process, false);
	if (!reader->libraries.len && (!reader->observations || is_wedged(&state))) {
		process_reader_free(reader);
		reader = NULL;
	}
	state.name = xstrdup(process->name);
	state.state = run_state_read(process->pid);

	struct process_state *kept = &run_add_process(snapshot, process->pid)->state;
	*kept = state;
	*vec_push(&watch->processes) =
		(struct watched_process){ process, .state = kept, .reader = reader };
}

/*
 * A fork that has no thread in NCCL may be a rank that is still in its bootstrap, which only a
 * search of its memory shows. But CUDA does not survive a fork, so the fork of a rank is a data
 * loader, and needs no reading. False while the parent has yet to be read.
 */
static bool settle_fork(struct watched_process *watched)
{
	const struct watched_process *parent = watched->elder;

	if (!watched->process->is_loader || watched->reader->has_searched || !parent ||
	    parent->process->pid != watched->process->parent || !parent->reader)
		return true;
	if (parent->task || !parent->reader->has_searched)
		return false;
	if (parent->nccl.has_ready_comm) {
		process_reader_free(watched->reader);
		watched->reader = NULL;
	}
	return true;
}

/* ---- Readings ---- */

static bool is_complete(const struct watch *watch, const struct watched_process *watched)
{
	const struct process_reader *reader = watched->reader;

	return !reader || (!watched->task && reader->first_ns &&
			   reader->last_ns >= process_reader_end_ns(reader, watch->wait_ns));
}

static void finish_reading(struct watched_process *watched, int error)
{
	struct process_state *state = watched->state;
	enum run_state now = run_state_read(state->pid);
	struct process_stat stat;
	int stat_error = process_stat(state->pid, &stat);

	if (error == -ESRCH || stat_error == -ESRCH ||
	    (!stat_error && stat.start_ticks != watched->process->start_ticks))
		now = RUN_EXITED;
	if (now != state->state)
		state->state = now == RUN_EXITED ? RUN_EXITED : RUN_RUNNING;
	watched->failing_ns = is_shortage(error) ? watched->failing_ns ?: now_ns() : 0;
	if (now != RUN_EXITED &&
	    (!error || (watched->failing_ns && now_ns() < watched->failing_ns + SHORTAGE_NS)))
		return;
	if (now != RUN_EXITED)
		set_problem(state, unreadable_note(state->pid, error));
	if (error != -ETIMEDOUT)
		process_reader_free(watched->reader);
	watched->reader = NULL;
}

static void start_reading(struct watched_process *watched)
{
	watched->deadline_ns =
		now_ns() + READING_NS + (watched->reader->first_ns ? 0 : 2 * SEARCH_TURN_NS);
	watched->task = task_start(process_reader_run, NULL, watched->reader);
	if (!watched->task)
		finish_reading(watched, -EAGAIN);
}

static void collect_reading(struct watched_process *watched, uint64_t until_ns)
{
	bool finished = task_wait(watched->task, MIN(until_ns, watched->deadline_ns));

	if (!finished && now_ns() < watched->deadline_ns)
		return;
	task_release(watched->task);
	watched->task = NULL;
	if (finished)
		watched->nccl = process_reader_summary(watched->reader);
	finish_reading(watched, finished ? watched->reader->error : -ETIMEDOUT);
}

/* Work that crosses the network shows in NCCL's memory, so there a launch is no progress. */
static bool has_moved(const struct watched_process *watched)
{
	return watched->nccl.moved || observations_have_moved(watched->reader->observations) ||
	       (watched->nccl.local_ranks > 1 && cpu_watch_saw_launch(watched->cpu));
}

static bool has_standstill(const struct watched_process *watched)
{
	return watched->nccl.has_standstill || watched->nccl.in_transition ||
	       observations_have_standstill(watched->reader->observations);
}

static bool needs_cpu_watch(const struct watch *watch, const struct watched_process *watched)
{
	return watch->wait_ns && watched->reader && !watched->nccl.moved &&
	       may_be_rank(watch, watched);
}

/* Where NCCL's memory shows no progress, the CPU tells a rank that waits from one that works. */
static void watch_cpus(const struct watch *watch)
{
	bool may_probe = true, all_answered = true;
	int still = 0;

	vec_for_each (watched, &watch->processes) {
		may_probe &= !is_wedged(watched->state);
		all_answered &= !watched->task;
		still += needs_cpu_watch(watch, watched);
	}
	vec_for_each (watched, &watch->processes) {
		const struct process_reader *reader = watched->reader;

		if (!needs_cpu_watch(watch, watched)) {
			cpu_watch_release(watched->cpu);
			watched->cpu = NULL;
		} else if (!watched->cpu && all_answered && reader->first_ns &&
			   reader->last_ns - reader->first_ns >=
				   MIN(watch->wait_ns / 16, STILL_NS)) {
			watched->cpu = cpu_watch_start(&(struct cpu_watch_request){
				watched->process->pid, watch->wait_ns,
				reader->first_ns + watch->wait_ns, still, may_probe });
		}
	}
}

/*
 * Every rank has moved, no work has stood still, and no rank trails another on this node. A rank
 * that has no communicator, or is setting one up or tearing one down, is watched until that ends.
 */
static bool everything_moved(const struct watch *watch)
{
	struct hashmap counts = { 0 };
	bool all = true, any = false;

	vec_for_each (watched, &watch->processes) {
		all = all && !watched->task && (!watched->reader || watched->reader->first_ns);
		if (!all || !watched->reader)
			continue;
		all = !has_standstill(watched) && process_reader_is_level(watched->reader, &counts);
		if (!watched_is_rank(watched))
			continue;
		/* Where NCCL cannot be read, an observer may still see progress. */
		all &= has_moved(watched) &&
		       (watched->nccl.has_ready_comm || !watched->reader->libraries.len);
		any = true;
	}
	hashmap_free(&counts, NULL);
	return all && any;
}

/* When the next reading is due: after the interval, or when the last process's wait is over. */
static uint64_t next_round_ns(const struct watch *watch, uint64_t latest_ns)
{
	uint64_t end_ns = 0;

	vec_for_each (watched, &watch->processes) {
		if (is_complete(watch, watched))
			continue;
		if (watched->task || watched->failing_ns)
			end_ns = latest_ns;
		else
			end_ns = MAX(end_ns, watched->reader->first_ns
						     ? process_reader_end_ns(watched->reader,
									     watch->wait_ns)
						     : 1);
	}
	return MIN(end_ns, latest_ns);
}

/* Communicators that are remade can be ready for only moments at a time. */
static uint64_t next_interval(const struct watch *watch, uint64_t interval)
{
	vec_for_each (watched, &watch->processes) {
		if (watched->nccl.remakes_comms)
			return 2 * FIRST_INTERVAL_NS;
	}
	return MIN(2 * interval, LAST_INTERVAL_NS);
}

static void run_rounds(struct watch *watch)
{
	for (uint64_t interval = FIRST_INTERVAL_NS;; interval = next_interval(watch, interval)) {
		uint64_t latest_ns = now_ns() + interval;

		/* Forks first, while their parents' readers are not in use. */
		for (int forks = 1; forks >= 0; forks--) {
			vec_for_each (watched, &watch->processes) {
				if (watched->process->is_loader == forks && !watched->task &&
				    !is_complete(watch, watched) && settle_fork(watched) &&
				    watched->reader)
					start_reading(watched);
			}
		}
		vec_for_each (watched, &watch->processes) {
			if (watched->task)
				collect_reading(watched, latest_ns);
		}

		find_launchers(watch);
		watch_cpus(watch);

		uint64_t next_ns = next_round_ns(watch, latest_ns), now = now_ns();
		if (!next_ns || everything_moved(watch))
			return;
		if (next_ns > now)
			sleep_ns(next_ns - now);
	}
}

/* ---- The end ---- */

static bool stands_still(const struct watched_process *watched)
{
	return watched->reader && (!has_moved(watched) || has_standstill(watched));
}

static enum last_look_kind choose_look(const struct watch *watch,
				       const struct watched_process *watched)
{
	/* A node can have hundreds of workers that its ranks have spawned, and they never move. */
	bool is_bystander =
		served_rank(watched) || (watched->is_launcher && !watched_is_rank(watched));

	/* With no CUDA or NCCL to be inside of, Python's frames and the system call say it all. */
	if (watch->purpose == FOR_STACKS && !watched->process->modules.len)
		return LOOK_BRIEFLY;
	if (!stands_still(watched) || (is_bystander && watch->purpose == FOR_SNAPSHOT))
		return LOOK_BRIEFLY;
	return watch->wait_ns || watch->purpose != FOR_SNAPSHOT || has_standstill(watched)
		       ? LOOK_FULLY
		       : LOOK_AT_A_GLANCE;
}

/* A rank that waits for its data is explained by its loaders, so those get a look too. */
static void start_last_looks(struct watch *watch)
{
	size_t loaders = 0;

	/* Loaders first, while their ranks' observers are not in use. */
	vec_for_each (watched, &watch->processes) {
		const struct watched_process *rank = served_rank(watched);
		struct process_state *state = watched->state;

		state->loader_of = rank ? rank->process->pid : 0;
		if (!rank || watched->reader || state->problem.text || state->state == RUN_EXITED ||
		    !stands_still(rank))
			continue;
		if (loaders++ < MAX_LOADERS_SEEN)
			watched->last_look = observations_start(watched->process, true);
		else if (loaders == MAX_LOADERS_SEEN + 1)
			NOTE(&rank->state->stack_notes, rank->process->pid, "loaders-limit",
			     "only the first %d loaders of its node have stacks", MAX_LOADERS_SEEN);
		observations_finish(watched->last_look, LOOK_FULLY);
	}
	vec_for_each (watched, &watch->processes) {
		if (!watched->reader)
			continue;

		enum last_look_kind kind = choose_look(watch, watched);
		watched->last_look = watched->reader->observations;
		watched->reader->observations = NULL;
		observations_finish(watched->last_look, kind);
	}
}

/* All but what the observers have. */
static void describe(const struct watch *watch, const struct watched_process *watched)
{
	struct process_state *state = watched->state;

	thread_statuses_read(state->pid, &state->threads);
	vec_for_each (thread, &state->threads) {
		if (thread->state == 'D' && !state->disk_wait)
			state->disk_wait = xstrdup(thread->function);
	}
	if (!watched->cpu && needs_cpu_watch(watch, watched))
		cpu_watch_describe_missed(state);
	cpu_watch_describe(watched->cpu, state);
	if (watched->reader)
		process_reader_describe(watched->reader, watch->wait_ns > 0, state);
}

static void finish(struct watch *watch, struct run *snapshot)
{
	vec_for_each (watched, &watch->processes)
		describe(watch, watched);
	start_last_looks(watch);
	vec_for_each (watched, &watch->processes) {
		cpu_watch_release(watched->cpu);
		process_reader_free(watched->reader);
	}

	uint64_t deadline_ns = now_ns() + LAST_LOOK_NS;
	hardware_read(snapshot);
	host_ips_read(snapshot);
	vec_for_each (watched, &watch->processes)
		observations_end(watched->last_look, deadline_ns, watched->state);
	vec_free(&watch->processes);
}

static struct run *take_snapshot(const struct target *target, uint64_t wait_ns,
				 enum watch_purpose purpose, const struct process_filter *filter)
{
	struct watch watch = { target, wait_ns, .purpose = purpose };
	process_list found = { 0 };
	int error = target_discover(target, DISCOVERY_NS, &found);

	if (error) {
		log_error(
			"cannot list the processes: %s; raise the limits on open files and threads",
			strerror(-error));
		process_list_free(&found);
		return NULL;
	}

	struct run *snapshot = xcalloc(1, sizeof(*snapshot));
	*snapshot =
		(struct run){ .kind = RUN_OF_SNAPSHOT,
			      .id = random_id(),
			      .has_header = true,
			      .host = xstrdup(host_name()),
			      .elapsed_ns = wait_ns,
			      .whole_node = !target->pids.len && !target->cgroup && !target->job };
	vec_for_each (process, &found) {
		if (!filter || filter->keeps(filter->context, process, &found))
			add_process(&watch, snapshot, process);
	}
	vec_for_each (watched, &watch.processes)
		watched->elder = find_elder(&watch, watched->process);

	uint64_t start_ns = now_ns();
	run_rounds(&watch);
	snapshot->watched_ns = MIN(now_ns() - start_ns, wait_ns);
	finish(&watch, snapshot);
	ranks_settle_snapshot(snapshot, &found);
	snapshot->wall_ns = wall_ns();
	process_list_free(&found);
	return snapshot;
}

struct run *watch_node(const struct target *target, uint64_t wait_ns)
{
	return take_snapshot(target, wait_ns, FOR_SNAPSHOT, NULL);
}

struct run *watch_some(const struct target *target, uint64_t wait_ns,
		       const struct process_filter *filter)
{
	return take_snapshot(target, wait_ns, FOR_SNAPSHOT, filter);
}

struct run *watch_stacks(const struct target *target, bool in_full)
{
	return take_snapshot(target, 0, in_full ? FOR_ALL_STACKS : FOR_STACKS, NULL);
}
