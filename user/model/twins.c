#include "model/twins.h"

/* A process that has its number from its environment, and has a communicator. */
struct numbered_process {
	uint64_t comm;
	struct trainer *trainer;
	const char *host;
};

typedef VEC(struct numbered_process) numbered_processes;

static void add_process(numbered_processes *all, const struct run *run, struct trainer *trainer,
			uint64_t comm)
{
	if (comm && trainer && trainer->source && trainer->source != RANK_FROM_GROUP && run->host)
		*vec_push(all) = (struct numbered_process){ comm, trainer, run->host };
}

static void add_snapshot(numbered_processes *all, const struct run *run)
{
	vec_for_each (each, &run->processes) {
		struct process_state *process = &(*each)->state;
		struct comm_key first = { 0 };

		vec_for_each (comm, &process->comms)
			first = comm_key_compare(comm->key, first) < 0 ? comm->key : first;
		if (!(*each)->superseded)
			add_process(all, run, &process->trainer, first.hash);
	}
}

static void add_trace(numbered_processes *all, const struct run *run)
{
	struct hashmap trainers = { 0 }; /* by the id of a library's row */

	vec_for_each (row, &run->reading.rows) {
		if (row->trainer.source)
			*hashmap_slot(&trainers, KEY(row->parent)) = &row->trainer;
	}
	vec_for_each (timing, &run->reading.timings) {
		if (timing->numbers_rank)
			add_process(all, run, hashmap_get(&trainers, KEY(timing->parent)),
				    timing->who.comm);
	}
	hashmap_free(&trainers, NULL);
}

static int compare_numbers(const void *left, const void *right)
{
	const struct numbered_process *a = left, *b = right;

	return COMPARE(a->comm, b->comm) ?: COMPARE(a->trainer->rank, b->trainer->rank);
}

void drop_twin_ranks(struct fleet *fleet)
{
	numbered_processes all = { 0 };
	bool any = false;

	vec_for_each (run, &fleet->runs) {
		add_snapshot(&all, *run);
		add_trace(&all, *run);
	}
	vec_sort(&all, compare_numbers);
	for (size_t first = 0, end = 0; first < all.len; first = end) {
		bool are_twins = false;

		while (end < all.len && !compare_numbers(&all.items[first], &all.items[end]))
			are_twins |= strcmp(all.items[first].host, all.items[end++].host) != 0;
		for (size_t i = first; are_twins && i < end; i++)
			*all.items[i].trainer = (struct trainer){ 0 };
		any |= are_twins;
	}
	for (size_t i = 0; any && i < fleet->runs.len; i++)
		run_number_ranks(fleet->runs.items[i]);
	vec_free(&all);
}
