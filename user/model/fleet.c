#include "model/fleet.h"
#include "base/parallel.h"
#include "model/job_choice.h"
#include "model/row_type.h"
#include "model/shard.h"
#include "model/shrunk.h"
#include "model/sleepers.h"
#include "model/twins.h"

struct seen_process *run_add_process(struct run *run, pid_t pid)
{
	struct seen_process *process = *vec_push(&run->processes) = xcalloc(1, sizeof(*process));

	process->run = run;
	process->state.pid = pid;
	return process;
}

/* ---- Snapshots ---- */

static int compare_comms(const void *left, const void *right)
{
	const struct comm_state *a = left, *b = right;

	return COMPARE(a->key.hash, b->key.hash) ?: COMPARE(a->rank, b->rank) ?: COMPARE(a->key.order, b->key.order) ?: COMPARE(a->proxy.tid, b->proxy.tid);
}

void process_count_records(struct seen_process *process)
{
	if (process->has_all_records || !process->described)
		return;
	vec_sort(&process->records, compare_u64);
	process->has_all_records =
		(int64_t)vec_unique(&process->records, compare_u64) == process->records_promised;
	if (process->has_all_records)
		vec_free(&process->records);
}

/* Returns whether a record was lost. A link that came twice is dropped when links are paired. */
static bool drop_repeats(struct seen_process *process)
{
	typeof(process->state.comms) *comms = &process->state.comms;
	size_t kept = 0;

	process_count_records(process);
	vec_free(&process->records);

	vec_sort(comms, compare_comms);
	vec_for_each (comm, comms) {
		if (kept && !compare_comms(comm, &comms->items[kept - 1]))
			comm_state_free(comm);
		else
			comms->items[kept++] = *comm;
	}
	comms->len = kept;
	/* Room may have been made for some that never came. */
	if (!kept)
		vec_free(comms);
	if (!process->state.links.len)
		vec_free(&process->state.links);
	return !process->has_all_records;
}

static struct call_stack *drop_if_empty(struct call_stack *stack)
{
	if (!stack || stack->frames.len)
		return stack;
	call_stack_release(stack);
	return NULL;
}

/* Stacks that were lost cost only themselves: the process's other records are as good as before. */
static void settle_stacks(struct seen_process *process)
{
	struct process_state *state = &process->state;

	thread_stacks_sort(&state->stacks, state->pid);
	vec_trim(&state->stacks);

	bool lost = state->stacks.len < process->stacks_promised;
	vec_for_each (thread, &state->stacks) {
		lost |= (thread->python && thread->python->lost_part) ||
			(thread->native && thread->native->lost_part);
		thread->python = drop_if_empty(thread->python);
		thread->native = drop_if_empty(thread->native);
	}
	if (lost)
		NOTE(&state->stack_notes, state->pid, "stack-lost",
		     "some records of its stacks were lost on the way");
}

static void judge_snapshot(struct run *run)
{
	run->complete = run->has_header && (int64_t)run->processes.len == run->promised;
	vec_for_each (each, &run->processes) {
		struct seen_process *process = *each;
		bool lost = drop_repeats(process);

		torch_state_settle(&process->state.torch, process->state.pid);
		settle_stacks(process);
		process->lost_records = lost;
		process->incomplete = lost || process->state.problem.text;
		run->complete &= !lost;
		run->has_gaps |= process->incomplete;
		vec_for_each (comm, &process->state.comms)
			process->incomplete |= comm->proxy.partial;
	}
	run->has_gaps |= !run->complete;
	for (size_t i = 0; run->recording && i < run->recording->ranks.len; i++) {
		struct thread_stack *thread = &run->recording->ranks.items[i].thread;

		thread->python = drop_if_empty(thread->python);
	}
}

/* By pid, and of two snapshots of one process the better first: the whole one, then the later. */
static int compare_sightings(const void *left, const void *right)
{
	const struct seen_process *a = *(struct seen_process *const *)left,
				  *b = *(struct seen_process *const *)right;

	return COMPARE(a->state.pid, b->state.pid) ?: COMPARE(a->incomplete, b->incomplete) ?: COMPARE(b->run->wall_ns, a->run->wall_ns) ?: COMPARE(a->run->id, b->run->id);
}

/*
 * srun starts a snapshot for every task, so a host often sends several. Containers can share a
 * host name and a pid, so two sightings are of one process only if they also share a rank.
 */
static void supersede_processes(struct run **runs, size_t count)
{
	VEC(struct seen_process *) all = { 0 };
	struct hashmap ranks = { 0 };

	for (size_t i = 0; count > 1 && i < count; i++) {
		vec_for_each (process, &runs[i]->processes)
			*vec_push(&all) = *process;
	}
	vec_sort(&all, compare_sightings);
	vec_for_each (process, &all) {
		vec_for_each (comm, &(*process)->state.comms) {
			const uint64_t key[] = { (*process)->state.pid, comm->key.hash,
						 comm->rank };
			void **first = hashmap_slot(&ranks, KEY(key));

			*first = *first ?: *process;
			(*process)->superseded |= *first != *process;
		}
	}
	hashmap_free(&ranks, NULL);
	vec_free(&all);
}

/* ---- Traces ---- */

/* Keeps the items for which the expression holds, which may use `item`, and frees the others. */
#define KEEP_IF(vec, holds, free_item)                        \
	do {                                                  \
		size_t kept = 0;                              \
		vec_for_each (item, vec) {                    \
			if (holds)                            \
				(vec)->items[kept++] = *item; \
			else                                  \
				(free_item);                  \
		}                                             \
		(vec)->len = kept;                            \
	} while (0)

/* False if the library is not of the chosen job, or its record was lost. */
static bool tie(const struct hashmap *libraries, uint64_t parent, pid_t *pid)
{
	const struct row *library = hashmap_get(libraries, KEY(parent));

	*pid = library ? library->who.pid : 0;
	return library;
}

static int compare_parents(const void *a, const void *b)
{
	return COMPARE(((const struct row *)a)->parent, ((const struct row *)b)->parent);
}

static bool has_pid(const struct hashmap *pids, const char *job, pid_t pid)
{
	return pids->len && (!job || !pid || hashmap_get(pids, KEY(pid)));
}

static pid_t first_culprit(const struct finding *finding)
{
	return finding->culprits.listed.len ? finding->culprits.listed.items->pid : 0;
}

void run_number_ranks(struct run *run)
{
	reading_number_ranks(&run->reading);
	vec_for_each (finding, &run->findings) {
		vec_for_each (culprit, &finding->culprits.listed)
			reading_identify(&run->reading, culprit);
	}
}

/* Stored timings and the like name only their library's row, which has the process and the job. */
static void tie_rows(struct run *run, const char *job, const struct hashmap *chosen)
{
	struct reading *reading = &run->reading;
	struct hashmap libraries = { 0 }, pids = { 0 };

	KEEP_IF(&reading->rows, !job || hashmap_get(chosen, KEY(item)), row_free(item));
	vec_sort(&reading->rows, compare_parents);
	vec_for_each (row, &reading->rows) {
		*hashmap_slot(&libraries, KEY(row->parent)) = row;
		hashmap_add(&pids, KEY(row->who.pid));
	}
	KEEP_IF(&reading->timings, tie(&libraries, item->parent, &item->who.pid),
		free(item->slow.wide));
	KEEP_IF(&reading->links, tie(&libraries, item->parent, &item->pid), (void)0);
	KEEP_IF(&reading->steps, tie(&libraries, item->parent, &item->pid), vec_free(&item->spans));
	KEEP_IF(&reading->profiles, tie(&libraries, item->parent, &item->pid), profile_free(item));
	KEEP_IF(&reading->settings, has_pid(&pids, job, item->pid),
		settings_release(item->settings));
	KEEP_IF(&reading->call_samples, has_pid(&pids, job, item->who.pid),
		vec_free(&item->stretches));
	KEEP_IF(&reading->notes, has_pid(&pids, job, item->pid), note_free(item));
	KEEP_IF(&run->findings, has_pid(&pids, job, first_culprit(item)), finding_free(item));
	run_number_ranks(run);
	run->traced = pids.len;
	run->complete = run->in_order + (int64_t)run->others.len + 1 == run->promised;
	hashmap_free(&libraries, NULL);
	hashmap_free(&pids, NULL);
}

/* The runs are of one host, with the one to trust first. Each process is to count once. */
static void supersede_traces(struct run **runs, size_t count)
{
	struct hashmap taken = { 0 };

	for (struct run **each = runs; count > 1 && each < runs + count; each++) {
		struct run *run = *each;

		vec_for_each (row, &run->reading.rows)
			run->superseded |= hashmap_get(&taken, KEY(row->who.pid)) != NULL;
		if (run->superseded) {
			reading_free(&run->reading);
			findings_free(&run->findings);
			run->traced = 0;
		}
		vec_for_each (row, &run->reading.rows)
			hashmap_add(&taken, KEY(row->who.pid));
	}
	hashmap_free(&taken, NULL);
}

/* ---- Both ---- */

/* By host, and on each the run to trust first: whole, of more processes, later. */
static int compare_runs(const void *left, const void *right)
{
	const struct run *a = *(struct run *const *)left, *b = *(struct run *const *)right;

	return strverscmp(run_host(a), run_host(b)) ?: COMPARE(b->complete, a->complete) ?: COMPARE(b->traced, a->traced) ?: COMPARE(b->wall_ns, a->wall_ns) ?: COMPARE(a->id, b->id);
}

void fleet_merge(struct fleet *fleet)
{
	struct run **runs = fleet->runs.items;

	vec_sort(&fleet->runs, compare_runs);
	for (size_t first = 0, end = 0; first < fleet->runs.len; first = end) {
		while (end < fleet->runs.len && !strcmp(run_host(runs[first]), run_host(runs[end])))
			end++;
		(fleet->kind == RUN_OF_SNAPSHOT ? supersede_processes
						: supersede_traces)(runs + first, end - first);
	}
	drop_shrunk_comms(fleet);
	place_sleepers(fleet);
	drop_twin_ranks(fleet);
}

struct fleet_choice {
	const struct fleet *fleet;
	const char *job;
	struct hashmap chosen;
};

static void settle_run(void *context, size_t index)
{
	const struct fleet_choice *choice = context;
	struct run *run = choice->fleet->runs.items[index];

	if (run->kind == RUN_OF_SNAPSHOT)
		judge_snapshot(run);
	else
		tie_rows(run, choice->job, &choice->chosen);
}

void fleet_finish(struct fleet *fleet, const char *job)
{
	struct fleet_choice choice = { fleet, .job = job };
	struct hashmap *chosen = &choice.chosen;
	size_t kept = 0;

	shards_gather(fleet);
	if (job)
		choose_job(fleet, job, chosen);
	parallel_for(fleet->runs.len, RUNS_FOR_A_THREAD, settle_run, &choice);
	vec_for_each (each, &fleet->runs) {
		struct run *run = *each;

		if (run->recording && job && !hashmap_get(chosen, KEY(run)))
			run_free(run);
		else if (run->recording)
			*vec_push(&fleet->recorded) = run;
		else
			fleet->runs.items[kept++] = run;
	}
	fleet->runs.len = kept;
	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes)
			(*process)->superseded |= job && !hashmap_get(chosen, KEY(*process));
	}
	hashmap_free(chosen, NULL);
	fleet_merge(fleet);
}

void run_free(struct run *run)
{
	recording_free(run->recording);
	vec_for_each (ip, &run->ips)
		free(*ip);
	vec_for_each (process, &run->processes) {
		process_state_free(&(*process)->state);
		vec_free(&(*process)->records);
		free(*process);
	}
	vec_free(&run->ips);
	vec_free(&run->processes);
	hashmap_free(&run->others, NULL);
	reading_free(&run->reading);
	findings_free(&run->findings);
	free(run->host);
	free(run);
}

void fleet_free(struct fleet *fleet)
{
	shards_gather(fleet);
	vec_for_each (run, &fleet->runs) {
		run_free(*run);
	}
	vec_for_each (run, &fleet->recorded)
		run_free(*run);
	vec_for_each (host, &fleet->counting_hosts)
		free(*host);
	vec_for_each (host, &fleet->silent_hosts)
		free(*host);
	vec_free(&fleet->recorded);
	vec_free(&fleet->silent_hosts);
	vec_free(&fleet->runs);
	vec_free(&fleet->counting_hosts);
	hashmap_free(&fleet->libraries, NULL);
	hashmap_free(&fleet->settings, settings_release);
	shards_free(fleet);
}
