#include "analysis/stacks/jobs.h"
#include "base/union_find.h"

struct entry {
	const struct seen_process *seen;
	struct entry *rank;   /* that it is a loader of, or NULL */
	struct entry *leader; /* towards the one that stands for its job */
	size_t job;	      /* of a leader: its place in the list, from 1 */
	int number;	      /* its first rank, once it has one */
};

typedef VEC(struct entry) entry_list;

/* Containers can share a host name and a pid, so their trainer's numbers count too. */
static bool is_first_sighting(struct hashmap *sightings, const struct seen_process *seen)
{
	const struct process_state *state = &seen->state;
	const uint64_t key[] = { state->pid, state->trainer.launch, state->trainer.rank };

	return hashmap_add(sightings, KEY(key));
}

/* The runs are those of one host. A process that several of them have is listed once. */
static void list_host(struct run *const *runs, size_t count, entry_list *entries)
{
	struct hashmap sightings = { 0 }, by_pid = { 0 };
	size_t first = entries->len;

	for (int with_comms = 1; with_comms >= 0; with_comms--) {
		for (size_t i = 0; i < count; i++) {
			vec_for_each (each, &runs[i]->processes) {
				const struct seen_process *seen = *each;

				if (!seen->superseded && !!seen->state.comms.len == with_comms &&
				    (is_first_sighting(&sightings, seen) || with_comms))
					*vec_push(entries) =
						(struct entry){ seen, .number = NOT_KNOWN };
			}
		}
	}
	for (struct entry *entry = entries->items + first; entry < entries->items + entries->len;
	     entry++) {
		const struct process_state *state = &entry->seen->state;
		void **slot = hashmap_slot(&by_pid, KEY(state->pid));

		entry->rank = state->comms.len ? NULL : hashmap_get(&by_pid, KEY(state->loader_of));
		if (!*slot && !state->loader_of)
			*slot = entry;
	}
	hashmap_free(&sightings, NULL);
	hashmap_free(&by_pid, NULL);
}

static void list_processes(const struct fleet *fleet, entry_list *entries)
{
	struct run *const *runs = fleet->runs.items;
	size_t count = 1;

	vec_for_each (run, &fleet->runs)
		count += (*run)->processes.len;
	vec_reserve(entries, count); /* they point to each other */
	for (size_t first = 0, end = 0; first < fleet->runs.len; first = end) {
		while (end < fleet->runs.len && !strcmp(run_host(runs[first]), run_host(runs[end])))
			end++;
		list_host(runs + first, end - first, entries);
	}
}

/* Unites it with the others that have this key. */
static void meet(struct hashmap *firsts, const void *key, size_t size, struct entry *entry)
{
	void **first = hashmap_slot(firsts, key, size);

	*first = *first ?: entry;
	unite(*first, entry);
}

/* Communicators and launches join ranks. What has neither goes by its job's name and its size. */
static void join_jobs(entry_list *entries)
{
	struct hashmap by_comm = { 0 }, by_launch = { 0 }, by_name = { 0 };

	vec_for_each (entry, entries) {
		const struct process_state *state = &entry->seen->state;

		vec_for_each (comm, &state->comms) {
			if (comm->key.hash)
				meet(&by_comm, KEY(comm->key.hash), entry);
		}
		if (entry->rank) {
			unite(entry->rank, entry);
		} else if (state->trainer.launch) {
			meet(&by_launch, KEY(state->trainer.launch), entry);
		} else if (!state->comms.len) {
			struct phrase name =
				phrase("%d %s", state->trainer.world_size, job_name(&state->job));

			meet(&by_name, TEXT_KEY(name.text), entry);
		}
	}
	hashmap_free(&by_comm, NULL);
	hashmap_free(&by_launch, NULL);
	hashmap_free(&by_name, NULL);
}

static void measure_job(struct stack_job *job, const struct process_state *state)
{
	job->name = job->name && *job->name ? job->name : job_name(&state->job);
	job->has_ranks |= state->comms.len || state->trainer.source;
	job->by_trainer |= state->trainer.source;
	if (state->trainer.source)
		job->size = MAX(job->size, state->trainer.world_size);
	vec_for_each (comm, &state->comms) {
		if (comm->key.hash && comm_key_compare(comm->key, job->comm) < 0)
			job->comm = comm->key;
	}
}

/* A child inherits its rank's environment, so a number goes to the first that claims it. */
static void claim(struct stack_job *job, struct entry *entry, int rank, struct hashmap *taken)
{
	const uint64_t key[] = { leader_of(entry)->job, rank };

	if (!hashmap_add(taken, KEY(key)))
		return;
	entry->number = entry->number == NOT_KNOWN ? rank : entry->number;
	*vec_push(&job->processes) = (struct job_process){ entry->seen, rank, false };
}

static void number_ranks(entry_list *entries, stack_job_list *jobs)
{
	struct hashmap taken = { 0 };

	/* The trainer's numbers first, so that no communicator's takes one of them. */
	for (int by_trainer = 1; by_trainer >= 0; by_trainer--) {
		vec_for_each (entry, entries) {
			const struct process_state *state = &entry->seen->state;
			struct stack_job *job = &jobs->items[leader_of(entry)->job - 1];

			if (entry->rank || !!state->trainer.source != by_trainer)
				continue;
			if (by_trainer)
				claim(job, entry, state->trainer.rank, &taken);
			vec_for_each (comm, &state->comms) {
				if (!by_trainer && comm->key.hash &&
				    comm->key.hash == job->comm.hash)
					claim(job, entry, comm->rank, &taken);
			}
		}
	}
	vec_for_each (entry, entries) {
		if (entry->number == NOT_KNOWN)
			*vec_push(&jobs->items[leader_of(entry)->job - 1].processes) =
				(struct job_process){ entry->seen,
						      entry->rank ? entry->rank->number : NOT_KNOWN,
						      entry->rank };
	}
	hashmap_free(&taken, NULL);
}

static int compare_jobs(const void *left, const void *right)
{
	const struct stack_job *a = left, *b = right;

	return COMPARE(b->has_ranks, a->has_ranks) ?: COMPARE(b->size, a->size) ?: strverscmp(a->name, b->name) ?: COMPARE(a->comm.hash, b->comm.hash);
}

void stack_jobs_find(const struct fleet *fleet, stack_job_list *jobs)
{
	entry_list entries = { 0 };

	list_processes(fleet, &entries);
	join_jobs(&entries);
	vec_for_each (entry, &entries) {
		struct entry *leader = leader_of(entry);

		if (!leader->job) {
			vec_push(jobs)->name = "";
			leader->job = jobs->len;
		}
		if (!entry->rank)
			measure_job(&jobs->items[leader->job - 1], &entry->seen->state);
	}
	vec_for_each (job, jobs)
		job->size = job->size ?: job->comm.size;
	number_ranks(&entries, jobs);
	vec_sort(jobs, compare_jobs);
	vec_free(&entries);
}

void stack_jobs_free(stack_job_list *jobs)
{
	vec_for_each (job, jobs)
		vec_free(&job->processes);
	vec_free(jobs);
}
