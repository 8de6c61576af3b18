#include "backends/nccl/watch.h"
#include "backends/cuda/cpu_watch.h"
#include "backends/nccl/motion.h"
#include "backends/nccl/plan.h"
#include "backends/observer.h"
#include "base/log.h"
#include "base/task.h"
#include "proc/discovery/examination.h"
#include "proc/hardware.h"
#include "proc/run_state.h"
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/random.h>
#include <unistd.h>

enum { HOST_ADDRESSES = 16 };

#define DISCOVERY_NS (10 * NS_PER_SEC)
/* A search through memory comes before the first reading, and may take this and the wait again. */
#define SEARCH_NS (10 * NS_PER_SEC)
#define SEARCH_TURN_NS NS_PER_SEC
#define READING_NS (3 * NS_PER_SEC) /* after which a process counts as unreadable */
#define SHORTAGE_NS NS_PER_SEC	    /* for how long a reading that meets one is tried again */
#define FIRST_INTERVAL_NS (10 * NS_PER_MS)
#define LAST_INTERVAL_NS (250 * NS_PER_MS)
/* A rank that has not moved for this long, or for a sixteenth of the wait, has its CPU watched. */
#define STILL_NS (100 * NS_PER_MS)

struct observation {
	const struct observer *observer;
	void *log;
};

/* What the task that reads a process works on. One that never returns keeps it for good. */
struct process_reader {
	VEC(struct motion_log) libraries;
	VEC(struct observation) observations;
	bool moved; /* as the observers are told at the end */
	uint64_t search_until_ns;
	bool has_searched;
	uint64_t first_ns, last_ns; /* when the first reading ended, and the last began */
	int error;
};

struct watched_process {
	const struct process *process;
	struct process_state *state;   /* in the snapshot */
	struct process_reader *reader; /* NULL if there is nothing to read */
	struct cpu_watch *cpu;	       /* while it has not moved; or NULL */
	struct task *task;
	uint64_t deadline_ns; /* of that task */
	uint64_t failing_ns;  /* since when readings have met a shortage, or 0 */
};

struct watch {
	uint64_t wait_ns;
	VEC(struct watched_process) processes; /* by pid */
};

/* ---- On the task ---- */

static int search(const struct process_reader *reader, struct collector *collector)
{
	uint64_t until_ns = reader->first_ns ? 0 : now_ns() + SEARCH_TURN_NS;
	int error = reader->has_searched ? collector_search(collector)
					 : collector_search_all(collector, until_ns);

	while (!error && collector_state(collector)->searching && now_ns() < until_ns)
		error = collector_search(collector);
	return error;
}

static void take_reading(void *data)
{
	struct process_reader *reader = data;
	uint64_t began_ns = now_ns();
	bool is_early = false;
	int error = 0;

	vec_for_each (log, &reader->libraries) {
		error = error ?: search(reader, log->collector);
		is_early |= !reader->first_ns && collector_state(log->collector)->searching &&
			    now_ns() < reader->search_until_ns;
	}
	reader->has_searched |= !error;
	vec_for_each (log, &reader->libraries) {
		error = error || is_early ? error : motion_read(log);
		collector_pause(log->collector); /* there can be more processes than descriptors */
	}
	reader->error = error;
	if (error || is_early)
		return;
	vec_for_each (each, &reader->observations) {
		if (each->observer->read)
			each->observer->read(each->log);
	}
	reader->last_ns = reader->first_ns ? began_ns : now_ns();
	reader->first_ns = reader->first_ns ?: reader->last_ns;
}

static void take_last_look(void *data)
{
	struct process_reader *reader = data;

	vec_for_each (each, &reader->observations)
		each->observer->finish(each->log, reader->moved);
}

static void reader_free(void *data)
{
	struct process_reader *reader = data;

	if (!reader)
		return;
	vec_for_each (log, &reader->libraries)
		motion_free(log);
	vec_free(&reader->libraries);
	vec_for_each (each, &reader->observations)
		each->observer->free(each->log);
	vec_free(&reader->observations);
	free(reader);
}

/* ---- One process ---- */

/* The first problem is the one that is kept. */
static void set_problem(struct process_state *state, struct note problem)
{
	if (state->problem.text)
		note_free(&problem);
	else
		state->problem = problem;
}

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
	struct process_reader *reader = xcalloc(1, sizeof(*reader));

	reader->search_until_ns = now_ns() + SEARCH_NS + watch->wait_ns;
	vec_for_each (module, &process->modules) {
		struct collector *collector = collector_new(process->pid, module);

		if (collector) {
			*vec_push(&reader->libraries) =
				(struct motion_log){ process->pid, .collector = collector };
			state.version = state.version ?: xstrdup(module->image->version);
		} else if (is_nccl_or_rccl(module->image)) {
			set_problem(&state, note_new(process->pid, "no-layout", "%s",
						     module->image->no_layout));
		}
	}
	/* Trouble with some other file matters only where it may hide NCCL. */
	if (!reader->libraries.len)
		set_problem(&state, note_copy(&process->problem));
	if (!reader->libraries.len && !state.problem.text && !state.trainer.source) {
		reader_free(reader);
		return;
	}
	for (const struct observer *const *each = observers; *each; each++) {
		void *log = (*each)->start(process);

		if (log)
			*vec_push(&reader->observations) = (struct observation){ *each, log };
	}
	if (!reader->libraries.len && (!reader->observations.len || is_wedged(&state))) {
		reader_free(reader);
		reader = NULL;
	}
	state.name = xstrdup(process->name);
	state.state = run_state_read(process->pid);

	struct process_state *kept = &run_add_process(snapshot, process->pid)->state;
	*kept = state;
	*vec_push(&watch->processes) = (struct watched_process){ process, kept, .reader = reader };
}

/* For a process that has been read, and whose reader no task is using. */
static uint64_t wait_end_ns(const struct watch *watch, const struct process_reader *reader)
{
	uint64_t end_ns = reader->first_ns + watch->wait_ns;

	vec_for_each (log, &reader->libraries)
		end_ns = MAX(end_ns, log->moved ? 0 : log->next_copy_ns);
	return end_ns;
}

static bool is_complete(const struct watch *watch, const struct watched_process *watched)
{
	const struct process_reader *reader = watched->reader;

	return !reader || (!watched->task && reader->first_ns &&
			   reader->last_ns >= wait_end_ns(watch, reader));
}

static bool has_ready_comm(const struct motion_log *log)
{
	vec_for_each (comm, &collector_state(log->collector)->comms) {
		if (!(*comm)->initializing)
			return true;
	}
	return false;
}

static int compare_pid(const void *pid, const void *watched)
{
	return COMPARE(*(const pid_t *)pid,
		       ((const struct watched_process *)watched)->process->pid);
}

/*
 * A fork that has no thread in NCCL may be a rank that is still in its bootstrap, which only a
 * search of its memory shows. But CUDA does not survive a fork, so the fork of a rank is a data
 * loader, and needs no reading. False while the parent has yet to be read.
 */
static bool settle_fork(const struct watch *watch, struct watched_process *watched)
{
	const struct watched_process *parent =
		vec_search(&watch->processes, &watched->process->parent, compare_pid);
	bool is_of_rank = false;

	if (!watched->process->is_loader || watched->reader->has_searched || !parent ||
	    !parent->reader)
		return true;
	if (parent->task || !parent->reader->has_searched)
		return false;
	vec_for_each (log, &parent->reader->libraries)
		is_of_rank |= has_ready_comm(log);
	if (is_of_rank) {
		reader_free(watched->reader);
		watched->reader = NULL;
	}
	return true;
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
		reader_free(watched->reader);
	watched->reader = NULL;
}

static void start_reading(struct watched_process *watched)
{
	watched->deadline_ns =
		now_ns() + READING_NS + (watched->reader->first_ns ? 0 : 2 * SEARCH_TURN_NS);
	watched->task = task_start(take_reading, NULL, watched->reader);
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
	finish_reading(watched, finished ? watched->reader->error : -ETIMEDOUT);
}

static bool has_moved(const struct watched_process *watched)
{
	bool moved = cpu_watch_saw_launch(watched->cpu);

	vec_for_each (log, &watched->reader->libraries)
		moved |= log->moved;
	vec_for_each (each, &watched->reader->observations)
		moved |= each->observer->has_moved && each->observer->has_moved(each->log);
	return moved;
}

/* 0 once it has moved. */
static int local_ranks_if_still(const struct process_reader *reader)
{
	int most = 0;

	vec_for_each (log, &reader->libraries) {
		if (log->moved)
			return 0;
		vec_for_each (comm, &collector_state(log->collector)->comms)
			most = MAX(most, (*comm)->state.local_ranks);
	}
	return most;
}

/* Collectives within a node leave no trace in NCCL's memory, so there the CPU has to tell. */
static void watch_cpus(const struct watch *watch)
{
	bool may_probe = true, all_answered = true;

	vec_for_each (watched, &watch->processes) {
		may_probe &= !is_wedged(watched->state);
		all_answered &= !watched->task;
	}
	vec_for_each (watched, &watch->processes) {
		const struct process_reader *reader = watched->reader;

		if (watched->task)
			continue;

		int local_ranks = reader ? local_ranks_if_still(reader) : 0;
		if (local_ranks < 2) {
			cpu_watch_release(watched->cpu);
			watched->cpu = NULL;
		} else if (!watched->cpu && all_answered && watch->wait_ns &&
			   reader->last_ns - reader->first_ns >=
				   MIN(watch->wait_ns / 16, STILL_NS)) {
			watched->cpu = cpu_watch_start(&(struct cpu_watch_request){
				watched->process->pid, watch->wait_ns,
				reader->first_ns + watch->wait_ns, local_ranks, may_probe });
		}
	}
}

static void describe(struct watched_process *watched, bool waited)
{
	struct process_state *state = watched->state;

	thread_statuses_read(state->pid, &state->threads);
	vec_for_each (thread, &state->threads) {
		if (thread->state == 'D' && !state->disk_wait)
			state->disk_wait = xstrdup(thread->function);
	}
	if (waited && !watched->cpu && watched->reader && local_ranks_if_still(watched->reader) > 1)
		cpu_watch_describe_missed(state);
	cpu_watch_describe(watched->cpu, state);
	cpu_watch_release(watched->cpu);
	if (!watched->reader)
		return;
	vec_for_each (log, &watched->reader->libraries) {
		set_problem(state, collector_limitation(log->collector));
		if (!motion_describe(log, waited, state))
			set_problem(
				state,
				note_new(
					state->pid, "creator-gone",
					"a proxy's operations are left out, as the communicator that created it is gone"));
	}
	vec_for_each (each, &watched->reader->observations)
		each->observer->describe(each->log, state);
	reader_free(watched->reader);
}

/* ---- The node ---- */

/* Whether each communicator that has not moved has the same count as on the ranks seen before. */
static bool is_level(const struct motion_log *log, struct hashmap *counts)
{
	vec_for_each (each, &collector_state(log->collector)->comms) {
		const struct comm_state *comm = &(*each)->state;
		uint64_t launches = comm_launched(comm) +
				    (comm->has_launched || comm->nodes > 1 ? 0 : comm->proxied);

		if (comm_has_moved(*each))
			continue;

		uintptr_t *count = (uintptr_t *)hashmap_slot(counts, KEY(comm->key.hash));
		if (*count && *count != launches + 1)
			return false;
		*count = launches + 1;
	}
	return true;
}

/*
 * Every rank has moved, no work has stood still, and no rank trails another on this node. A job
 * that is between two generations of communicators is watched until it has the next.
 */
static bool everything_moved(const struct watch *watch)
{
	struct hashmap counts = { 0 };
	bool all = true, any = false;

	vec_for_each (watched, &watch->processes) {
		bool is_rank = false, is_ready = false;

		all = all && !watched->task && (!watched->reader || watched->reader->first_ns);
		if (!all || !watched->reader)
			continue;
		vec_for_each (log, &watched->reader->libraries) {
			is_rank |= log->has_had_comms;
			is_ready |= has_ready_comm(log);
			all &= !motion_has_standstill(log) && is_level(log, &counts);
		}
		vec_for_each (each, &watched->reader->observations)
			all &= !each->observer->has_standstill ||
			       !each->observer->has_standstill(each->log);
		all &= (has_moved(watched) && is_ready) || !is_rank;
		any |= is_rank;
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
						     ? wait_end_ns(watch, watched->reader)
						     : 1);
	}
	return MIN(end_ns, latest_ns);
}

static void run_rounds(struct watch *watch)
{
	for (uint64_t interval = FIRST_INTERVAL_NS;;
	     interval = MIN(2 * interval, LAST_INTERVAL_NS)) {
		uint64_t latest_ns = now_ns() + interval;

		/* Forks first, while their parents' readers are not in use. */
		for (int forks = 1; forks >= 0; forks--) {
			vec_for_each (watched, &watch->processes) {
				if (watched->process->is_loader == forks && !watched->task &&
				    !is_complete(watch, watched) && settle_fork(watch, watched) &&
				    watched->reader)
					start_reading(watched);
			}
		}
		vec_for_each (watched, &watch->processes) {
			if (watched->task)
				collect_reading(watched, latest_ns);
		}

		watch_cpus(watch);

		uint64_t next_ns = next_round_ns(watch, latest_ns), now = now_ns();
		if (!next_ns || everything_moved(watch))
			return;
		if (next_ns > now)
			sleep_ns(next_ns - now);
	}
}

static void take_last_looks(struct watch *watch)
{
	vec_for_each (watched, &watch->processes) {
		if (!watched->reader || !watched->reader->observations.len)
			continue;
		watched->reader->moved = has_moved(watched);
		watched->deadline_ns = now_ns() + READING_NS;
		watched->task = task_start(take_last_look, NULL, watched->reader);
	}
	vec_for_each (watched, &watch->processes) {
		if (watched->task)
			collect_reading(watched, UINT64_MAX);
	}
}

/* They tell a host whose ranks have all died from one that sent nothing. */
static void add_host_addresses(struct run *snapshot)
{
	struct ifaddrs *interfaces = NULL;

	getifaddrs(&interfaces);
	for (struct ifaddrs *each = interfaces; each && snapshot->ips.len < HOST_ADDRESSES;
	     each = each->ifa_next) {
		const struct sockaddr_in *v4 = (void *)each->ifa_addr;
		const struct sockaddr_in6 *v6 = (void *)each->ifa_addr;
		struct label ip;

		if (!v4 || each->ifa_flags & IFF_LOOPBACK ||
		    (v4->sin_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)))
			continue;
		if (inet_ntop(v4->sin_family,
			      v4->sin_family == AF_INET ? (const void *)&v4->sin_addr
							: &v6->sin6_addr,
			      ip.text, sizeof(ip.text)))
			*vec_push(&snapshot->ips) = xstrdup(ip.text);
	}
	freeifaddrs(interfaces);
}

struct run *watch_node(const struct target *target, uint64_t wait_ns)
{
	struct watch watch = { .wait_ns = wait_ns };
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
			      .host = xstrdup(host_name()),
			      .elapsed_ns = wait_ns,
			      .whole_node = !target->pids.len && !target->cgroup && !target->job };
	if (getrandom(&snapshot->id, sizeof(snapshot->id), 0) != sizeof(snapshot->id))
		snapshot->id = wall_ns() ^ (uint64_t)getpid() << 40;
	vec_for_each (process, &found)
		add_process(&watch, snapshot, process);

	uint64_t start_ns = now_ns();
	run_rounds(&watch);
	snapshot->watched_ns = MIN(now_ns() - start_ns, wait_ns);
	take_last_looks(&watch);
	vec_for_each (watched, &watch.processes)
		describe(watched, wait_ns > 0);
	hardware_read(snapshot);
	snapshot->wall_ns = wall_ns();
	add_host_addresses(snapshot);
	vec_free(&watch.processes);
	process_list_free(&found);
	return snapshot;
}
