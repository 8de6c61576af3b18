#include "backends/nccl/watched.h"
#include "proc/status.h"
#include <string.h>

enum { MAX_GENERATIONS = 16 };

static int compare_pid(const void *pid, const void *watched)
{
	return COMPARE(*(const pid_t *)pid,
		       ((const struct watched_process *)watched)->process->pid);
}

struct watched_process *find_elder(const struct watch *watch, const struct process *process)
{
	struct process_stat stat = { .parent = process->parent };

	for (int i = 0; i < MAX_GENERATIONS && stat.parent > 1; i++) {
		struct watched_process *found =
			vec_search(&watch->processes, &stat.parent, compare_pid);

		if (found)
			return found->process->start_ticks <= process->start_ticks ? found : NULL;
		if (process_stat(stat.parent, &stat))
			break;
	}
	return NULL;
}

struct watched_process *served_rank(const struct watched_process *watched)
{
	struct watched_process *elder = watched->nccl.has_had_comms ? NULL : watched->elder;

	for (int i = 0; elder && i < MAX_GENERATIONS; i++, elder = elder->elder) {
		const struct trainer *own = &watched->process->trainer;

		/* One that was given another number is a rank itself. */
		if (elder->nccl.has_had_comms)
			return own->source && !trainer_equals(own, &elder->process->trainer)
				       ? NULL
				       : elder;
	}
	return NULL;
}

bool watched_is_rank(const struct watched_process *watched)
{
	return watched->nccl.has_had_comms ||
	       (watched->process->trainer.source && !watched->is_launcher && !served_rank(watched));
}

void find_launchers(const struct watch *watch)
{
	vec_for_each (watched, &watch->processes) {
		const struct trainer *trainer = &watched->process->trainer;
		struct watched_process *elder = watched->elder;

		if (elder &&
		    (watched->nccl.has_had_comms ||
		     (trainer->source && !trainer_equals(trainer, &elder->process->trainer))))
			elder->is_launcher = true;
	}
}

bool may_be_rank(const struct watch *watch, const struct watched_process *watched)
{
	if (watched_is_rank(watched) || watched->is_launcher || served_rank(watched))
		return watched_is_rank(watched);

	/* Where no rank is known at all, any process whose library cannot be read may be one. */
	bool is_unread =
		!strcmp(watched->state->problem.code, "no-layout") && !watched->process->is_loader;
	vec_for_each (other, &watch->processes) {
		if (other->process->parent == watched->process->parent && other->nccl.has_had_comms)
			return true;
		is_unread &= !watched_is_rank(other);
	}
	return is_unread;
}
