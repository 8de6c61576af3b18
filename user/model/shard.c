#include "model/shard.h"
#include "base/parallel.h"

enum { MAX_PROCESSES = 1 << 22, MAX_ROWS = 1 << 25 };
/* The fleet's counts are shared between threads, so they are added to only this often. */
enum { COUNTED_AT_ONCE = 1024 };

void shards_open(struct fleet *fleet)
{
	if (fleet->shards)
		return;
	fleet->shards = xcalloc(FLEET_SHARDS, sizeof(*fleet->shards));
	for (size_t i = 0; i < FLEET_SHARDS; i++)
		fleet->shards[i] = (struct shard){ fleet, .stacks.distinct = &fleet->stacks };
}

struct run *shard_run(struct shard *shard, uint64_t id)
{
	if (shard->runs.len && shard->runs.items[shard->runs.len - 1]->id == id)
		return shard->runs.items[shard->runs.len - 1];

	struct run **run = (struct run **)hashmap_slot(&shard->runs_by_id, KEY(id));
	if (!*run) {
		*run = *vec_push(&shard->runs) = xcalloc(1, sizeof(**run));
		(*run)->kind = shard->fleet->kind;
		(*run)->id = id;
		(*run)->position = shard->position;
		shard->row_count += MAX_ROWS / MAX_PROCESSES;
	}
	return *run;
}

struct seen_process *shard_process(struct shard *shard, uint64_t run, pid_t pid)
{
	const uint64_t key[] = { run, pid };

	if (shard->latest && shard->latest->state.pid == pid && shard->latest->run->id == run)
		return shard->latest;

	struct seen_process **process = (void *)hashmap_slot(&shard->processes_by_id, KEY(key));
	if (!*process) {
		*process = run_add_process(shard_run(shard, run), pid);
		vec_reserve(&(*process)->state.comms, MIN(shard->usual.comms, MOST_USUAL));
		vec_reserve(&(*process)->state.links, MIN(shard->usual.links, MOST_USUAL));
		vec_reserve(&(*process)->records, MIN(shard->usual.records, 2 * MOST_USUAL));
		shard->process_count++;
	}
	return shard->latest = *process;
}

static void add_counts(struct shard *shard)
{
	shard->fleet->process_count += shard->process_count;
	shard->fleet->row_count += shard->row_count;
	shard->process_count = shard->row_count = 0;
}

bool shard_is_full(struct shard *shard)
{
	if (shard->process_count + shard->row_count >= COUNTED_AT_ONCE)
		add_counts(shard);
	return shard->fleet->process_count >= MAX_PROCESSES || shard->fleet->row_count >= MAX_ROWS;
}

static void close_shard(void *shards, size_t index)
{
	struct shard *shard = (struct shard *)shards + index;

	add_counts(shard);
	stack_table_finish(&shard->stacks);
	hashmap_free(&shard->runs_by_id, NULL);
	hashmap_free(&shard->processes_by_id, NULL);
	shard->latest = NULL;
}

static int compare_positions(const void *a, const void *b)
{
	return COMPARE((*(struct run *const *)a)->position, (*(struct run *const *)b)->position);
}

void shards_gather(struct fleet *fleet)
{
	if (!fleet->shards)
		return;
	parallel_for(FLEET_SHARDS, fleet->row_count ? 1 : FLEET_SHARDS, close_shard, fleet->shards);
	for (struct shard *shard = fleet->shards; shard < fleet->shards + FLEET_SHARDS; shard++) {
		vec_for_each (run, &shard->runs)
			*vec_push(&fleet->runs) = *run;
		vec_for_each (host, &shard->counting_hosts)
			*vec_push(&fleet->counting_hosts) = *host;
		fleet->has_other_runs |= shard->has_other_runs;
		fleet->has_reports |= shard->has_reports;
		vec_free(&shard->runs);
		vec_free(&shard->counting_hosts);
	}
	vec_sort(&fleet->runs, compare_positions);
	stack_set_free(&fleet->stacks);
}

void shards_free(struct fleet *fleet)
{
	for (size_t i = 0; fleet->shards && i < FLEET_SHARDS; i++)
		pool_free(&fleet->shards[i].pool);
	free(fleet->shards);
	fleet->shards = NULL;
}
