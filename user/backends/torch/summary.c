#include "backends/torch/summary.h"

#define OLD_WATCHDOG_NS (100 * NS_PER_MS)
#define NEW_WATCHDOG_NS NS_PER_SEC
#define WATCHDOG_DELAY_NS (500 * NS_PER_MS) /* by which it may be late on a busy host */
/* A CPU that is ahead of a healthy GPU is not this far ahead, so no watch is needed. */
#define LONG_PENDING_NS (10 * NS_PER_SEC)

struct watch_times {
	uint64_t first_ns, last_ns;
	bool is_halted; /* so its watchdogs are too */
};

static void set_age(struct torch_work *work, uint64_t made_ns, const struct watch_times *times)
{
	/* One that was made during the reading has an age too. */
	if (made_ns && made_ns <= now_ns())
		work->age_ns = MAX(times->last_ns, made_ns + 1) - made_ns;
}

static bool is_overdue(const struct seen_group *seen, const struct torch_work *work,
		       const struct watch_times *times)
{
	uint64_t period_ns = seen->is_new ? NEW_WATCHDOG_NS : OLD_WATCHDOG_NS;

	if (work->state == WORK_FAILED)
		return true;
	return !times->is_halted && work->age_ns >= period_ns + WATCHDOG_DELAY_NS &&
	       (times->last_ns - times->first_ns >= period_ns || work->age_ns >= LONG_PENDING_NS);
}

static void join_comm(struct process_group *group, const struct comm_state *comm)
{
	if (!comm || comm->rank != group->rank || comm->key.size != group->size)
		return;
	group->comm = comm->key.hash;
	group->aborted |= comm->phase == PHASE_ABORTED;
	/* PyTorch knows nothing of a graph's replays, so an empty list proves nothing. */
	group->tracks_work &= !comm->has_graphs || group->pending_count;
	if (comm->has_graphs && !group->pending_count)
		group->last.state = WORK_UNTRACKED;
}

static struct process_group take_group(struct seen_group *seen, const struct watch_times *times)
{
	struct process_group group = seen->group;

	set_age(&group.last, seen->last_made_ns, times);
	group.moved |= seen->last_made_ns > times->first_ns && group.last.age_ns;
	vec_reserve(&group.pending, seen->pending.len);
	vec_for_each (call, &seen->pending) {
		set_age(&call->work, call->made_ns, times);
		call->work.overdue = is_overdue(seen, &call->work, times);
		if (call->made_ns == seen->last_made_ns)
			group.last.overdue = call->work.overdue;
		*vec_push(&group.pending) = call->work;
	}
	seen->group = (struct process_group){ 0 };
	seen->pending.len = 0;
	return group;
}

void reading_summarize(struct group_reading *reading, uint64_t first_ns, uint64_t last_ns,
		       struct process_state *state)
{
	const struct watch_times times = { first_ns, last_ns, run_state_is_halted(state->state) };
	struct torch_state *torch = &state->torch;
	struct hashmap comms = { 0 };

	vec_for_each (comm, &state->comms)
		*hashmap_slot(&comms, KEY(comm->address)) = comm;
	torch->known = reading->known;
	torch->problem = note_copy(&reading->problem);
	vec_for_each (seen, &reading->groups) {
		struct process_group *group = vec_push(&torch->groups);

		*group = take_group(seen, &times);
		if (seen->comm_address)
			join_comm(group, hashmap_get(&comms, KEY(seen->comm_address)));
	}
	if (reading->world_size) {
		state->trainer.source = RANK_FROM_GROUP;
		state->trainer.rank = reading->rank;
		state->trainer.world_size = reading->world_size;
	}
	hashmap_free(&comms, NULL);
	group_reading_free(reading);
}
