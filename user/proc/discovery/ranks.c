#include "proc/discovery/ranks.h"

void claim_describe(struct rank_claim *claim, const struct process *process)
{
	/* PyTorch renames its main thread to pt_main_thread. */
	bool is_python = !strncmp(process->name, "python", 6) || !strncmp(process->name, "pt_", 3);

	claim->pid = process->pid;
	claim->parent = process->parent;
	claim->start_ticks = process->start_ticks;
	claim->is_fork = process->is_fork;
	claim->kind = process->modules.len ? CLAIMANT_WITH_LIBRARY
		      : is_python	   ? CLAIMANT_PYTHON
					   : CLAIMANT_OTHER;
	claim->told = process->told;
}

struct rank_claim *claims_describe(const process_list *found)
{
	struct rank_claim *claims = xcalloc(found->len, sizeof(*claims));

	for (size_t i = 0; i < found->len; i++)
		claim_describe(&claims[i], &found->items[i]);
	return claims;
}

void claims_settle_array(struct rank_claim *claims, size_t count)
{
	VEC(struct rank_claim *) all = { 0 };

	for (size_t i = 0; i < count; i++)
		*vec_push(&all) = &claims[i];
	claims_settle(all.items, all.len);
	vec_free(&all);
}

/* Ranks of one launch; or where that has no name, of one launcher. */
static uint64_t launch_of(const struct process *process)
{
	return process->told.trainer.launch ?: (uint64_t)process->told.launcher;
}

/*
 * Slurm and MPI number every program that they start, so the number alone does not make a rank.
 * `launches` has those of which some process has loaded a library.
 */
static bool is_early_rank(const struct target *target, const struct process *process,
			  const struct hashmap *launches)
{
	uint64_t launch = launch_of(process);

	return process->trainer.source && process->trainer.world_size > 1 &&
	       (target->pids.len || process->told.by_torchrun ||
		hashmap_get(launches, KEY(launch)));
}

void ranks_choose(const struct target *target, process_list *found)
{
	struct rank_claim *claims = claims_describe(found);
	struct hashmap launches = { 0 };
	size_t kept = 0;

	claims_settle_array(claims, found->len);
	vec_for_each (process, found) {
		uint64_t launch = launch_of(process);

		process->trainer = claims[process - found->items].trainer;
		if (process->modules.len && process->trainer.source)
			hashmap_add(&launches, KEY(launch));
	}
	vec_for_each (process, found) {
		if (process->modules.len || process->problem.text || target->any_program ||
		    is_early_rank(target, process, &launches))
			found->items[kept++] = *process;
		else
			process_free(process);
	}
	found->len = kept;
	hashmap_free(&launches, NULL);
	free(claims);
}

static int compare_claim_pid(const void *pid, const void *claim)
{
	return COMPARE(*(const pid_t *)pid, ((const struct rank_claim *)claim)->pid);
}

struct rank_claim *claim_find(const struct rank_claim *claims, size_t count, pid_t pid)
{
	return bsearch(&pid, claims, count, sizeof(*claims), compare_claim_pid);
}

void ranks_settle_snapshot(struct run *snapshot, const process_list *found)
{
	struct rank_claim *claims = claims_describe(found);

	vec_for_each (seen, &snapshot->processes) {
		const struct process_state *state = &(*seen)->state;
		struct rank_claim *claim = claim_find(claims, found->len, state->pid);

		if (state->trainer.source == RANK_FROM_GROUP)
			claim->grouped = (struct trainer){ RANK_FROM_GROUP, state->trainer.rank,
							   state->trainer.world_size, 0 };
		vec_for_each (comm, &state->comms)
			claim_add_comm(claim, comm->key.size,
				       comm->phase == PHASE_INITIALIZING ? NOT_KNOWN : comm->gpu);
	}
	claims_settle_array(claims, found->len);
	vec_for_each (seen, &snapshot->processes)
		(*seen)->state.trainer =
			claim_find(claims, found->len, (*seen)->state.pid)->trainer;
	free(claims);
}
