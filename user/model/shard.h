/*
 * A fleet is read in shards, so that threads can read it side by side. All records of one run go to
 * the same shard, and one thread at a time has a shard.
 */
#pragma once
#include "base/pool.h"
#include "model/fleet.h"

enum { MOST_USUAL = 64 };

struct shard {
	struct fleet *fleet; /* of which a thread may touch only what its `lock` guards */
	run_list runs;
	struct hashmap runs_by_id, processes_by_id;
	struct seen_process *latest; /* of the last record, which the next is likely to be of */
	/*
	 * Ranks are alike, so a new process or trace gets room for as much as the last whole one
	 * had. Lists that grew by realloc() would make the threads wait for each other's heaps.
	 */
	struct {
		size_t comms, links, records; /* of a snapshot's process */
		size_t libraries, timings;    /* of a trace */
	} usual;
	uint64_t position;		 /* in the input, of the record that is being read */
	size_t process_count, row_count; /* that the fleet's counts do not have yet */
	struct stack_table stacks;
	struct pool pool;
	VEC(char *) counting_hosts;
	bool has_other_runs, has_reports;
	char apart[64]; /* so that no two share a cache line */
};

/* Gives the fleet its shards, unless it has them. */
void shards_open(struct fleet *fleet);
/* Each finds it, or adds an empty one. */
struct run *shard_run(struct shard *shard, uint64_t id);
struct seen_process *shard_process(struct shard *shard, uint64_t run, pid_t pid);
/* Whether the fleet has reached a limit on its input. */
bool shard_is_full(struct shard *shard);

/* Moves what has been read into the fleet, with the runs in the order of the input. */
void shards_gather(struct fleet *fleet);
void shards_free(struct fleet *fleet);
