/* Watches a process's groups during a snapshot. */
#include "backends/observer.h"
#include "backends/torch/recorder.h"
#include "backends/torch/summary.h"
#include <errno.h>

/* A process with hundreds of groups is read in fewer rounds, for this share of a core at most. */
enum { ROUND_SHARE = 50 };

#define TURN_NS (1200 * NS_PER_MS)

/* What a group was like when it was first read. */
struct group_log {
	uint64_t progress; /* a hash of what changes when a call is made or finished */
	uint64_t oldest_ns;
	bool moved;
};

struct torch_log {
	pid_t pid;
	struct address_space space;
	struct torch_build build;
	int error; /* of finding that; -ENOENT if there is nothing to report */
	struct remote *remote;
	struct hashmap groups; /* by their backends' addresses */
	struct group_reading reading;
	uint64_t first_ns, last_ns, next_ns; /* of readings */
	bool moved, has_standstill, is_finished;
};

static void *start(const struct process *process)
{
	struct torch_log *log = xcalloc(1, sizeof(*log));

	log->pid = process->pid;
	return log;
}

static bool find_torch(struct torch_log *log)
{
	if (log->remote || (log->error && log->error != -ETIMEDOUT && !is_shortage(log->error)))
		return !log->error;
	address_space_free(&log->space);
	log->error = address_space_read(&log->space, log->pid)
			     ?: torch_build_find(&log->space, &log->build);
	if (log->error)
		address_space_free(&log->space);
	else
		log->remote = remote_new(log->pid, &log->build);
	return !log->error;
}

static uint64_t oldest_ns(const struct seen_group *seen)
{
	return seen->pending.len ? seen->pending.items->made_ns : 0;
}

static uint64_t progress_of(const struct seen_group *seen)
{
	const struct process_group *group = &seen->group;
	const uint64_t parts[] = { group->collectives, group->p2ps, group->pending_count,
				   seen->last_completed, oldest_ns(seen) };
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_LEN(parts); i++)
		hash = scramble(hash + parts[i]);
	return hash;
}

/* An abort empties the lists too, and is no progress. */
static void note_progress(struct torch_log *log)
{
	log->has_standstill = false;
	vec_for_each (seen, &log->reading.groups) {
		void **slot = hashmap_slot(&log->groups, KEY(seen->backend));
		struct group_log *first = *slot;

		if (!first) {
			first = *slot = xcalloc(1, sizeof(*first));
			*first = (struct group_log){ progress_of(seen), oldest_ns(seen), false };
			first->moved = oldest_ns(seen) > log->first_ns;
		}
		first->moved |= first->progress != progress_of(seen) && !seen->group.aborted;
		seen->group.moved = first->moved;
		log->moved |= first->moved;
		log->has_standstill |= first->oldest_ns && first->oldest_ns == oldest_ns(seen);
	}
}

static void take_turn(struct torch_log *log, enum reading_depth depth)
{
	uint64_t began_ns = cpu_ns();
	bool had_world = log->reading.world_size;

	group_reading_free(&log->reading);
	remote_begin(log->remote, TURN_NS);
	log->last_ns = now_ns();
	log->first_ns = log->first_ns ?: log->last_ns;
	groups_read(log->remote, depth, &log->reading);
	if (!had_world && groups_are_inherited(log->remote, &log->reading)) {
		log->error = -ENOENT;
	} else {
		note_progress(log);
		if (depth == READ_ALL)
			recorder_describe(log->remote, &log->space, &log->reading);
	}
	memory_close(&log->remote->memory); /* there can be more processes than descriptors */
	log->next_ns = now_ns() + ROUND_SHARE * (cpu_ns() - began_ns);
}

static void read_round(void *data)
{
	struct torch_log *log = data;

	if (now_ns() >= log->next_ns && find_torch(log))
		take_turn(log, READ_PROGRESS);
}

static void finish(void *data, UNUSED bool moved)
{
	struct torch_log *log = data;

	if (find_torch(log))
		take_turn(log, READ_ALL);
	log->is_finished = true;
}

static bool has_moved(const void *data)
{
	return ((const struct torch_log *)data)->moved;
}

static bool has_standstill(const void *data)
{
	return ((const struct torch_log *)data)->has_standstill;
}

static void describe(void *data, struct process_state *state)
{
	struct torch_log *log = data;

	/* Without a version, no library of PyTorch's was seen. */
	if (log->error == -ENOENT || !*log->build.version)
		return;
	state->torch.version = xstrdup(log->build.version);
	if (log->error || !log->is_finished) {
		state->torch.problem = note_new(log->pid, "torch-unreadable",
						"PyTorch's groups cannot be read: %s",
						strerror(log->error ? -log->error : EAGAIN));
		return;
	}
	reading_summarize(&log->reading, log->first_ns, log->last_ns, state);
}

static void log_free(void *data)
{
	struct torch_log *log = data;

	group_reading_free(&log->reading);
	hashmap_free(&log->groups, free);
	remote_free(log->remote);
	address_space_free(&log->space);
	free(log);
}

const struct observer torch_observer = {
	.start = start,
	.read = read_round,
	.finish = finish,
	.has_moved = has_moved,
	.has_standstill = has_standstill,
	.describe = describe,
	.free = log_free,
};
