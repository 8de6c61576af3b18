/*
 * Ranks that wait in PyTorch's store and have no number yet, as those of mp.spawn have none. Only
 * their parent ties them to the rank that has not come.
 */
#include "analysis/hang/torch_rules.h"
#include "analysis/hang/unread.h"
#include "base/text.h"
#include "model/whereabouts.h"

typedef VEC(const struct seen_process *) process_refs;

static uint64_t family_of(const struct seen_process *process)
{
	return scramble_text(process->state.setup.parent, process_host(process));
}

static int compare_jobs(const void *left, const void *right)
{
	const struct seen_process *a = *(const struct seen_process *const *)left,
				  *b = *(const struct seen_process *const *)right;

	return strcmp(job_name(&a->state.job), job_name(&b->state.job)) ?: strverscmp(process_host(a), process_host(b)) ?: COMPARE(a->state.pid, b->state.pid);
}

static struct rank_id unnumbered_id(const struct seen_process *process)
{
	struct rank_id who = rank_id_of(process_host(process), process->state.pid);

	who.thread = telling_thread(&process->state);
	return who;
}

static void judge_job(const struct cluster *cluster, const struct seen_process *const *processes,
		      size_t count, finding_list *findings)
{
	struct verdict verdict = { .finding.fault = true };
	struct hang_evidence *hang = &verdict.finding.hang;
	struct rank_list away = { 0 };
	struct hashmap families = { 0 };
	size_t waiting = 0;
	bool all_seen = true;

	for (size_t i = 0; i < count; i++) {
		if (!stays_in_first_meeting(&processes[i]->state))
			continue;
		hashmap_add(&families, KEY((uint64_t){ family_of(processes[i]) }));
		hang->wall_ns = MAX(hang->wall_ns, processes[i]->run->wall_ns);
		hang->still_ns = processes[i]->run->elapsed_ns;
		hang->job = &processes[i]->state.job;
		waiting++;
	}
	for (size_t i = 0; i < count; i++) {
		const struct process_state *state = &processes[i]->state;
		const struct thread_stack *thread = telling_thread(state);

		if (!hashmap_get(&families, KEY((uint64_t){ family_of(processes[i]) })) ||
		    stays_in_first_meeting(state))
			continue;
		list_rank(&away, unnumbered_id(processes[i]));
		all_seen &= thread && thread->python &&
			    !call_stack_find_named(thread->python, "init_process_group");
	}
	hashmap_free(&families, NULL);
	if (!waiting)
		return;
	hang->ranks_seen = waiting + away.count;
	add_evidence(
		&verdict,
		"%zu process%s stayed in PyTorch's store throughout; no launcher has numbered them",
		waiting, waiting == 1 ? "" : "es");
	if (away.count && all_seen && away.count <= waiting) {
		verdict.finding.culprits = away;
		conclude_cpu_late(&verdict, FINDING_MISSING,
				  "%s never reached init_process_group, where its siblings wait",
				  away.count == 1
					  ? phrase("the process %d on %s", away.listed.items->pid,
						   away.listed.items->host)
						    .text
					  : "each of the culprits");
	} else {
		verdict.finding.candidates = away;
		conclude(
			&verdict, FINDING_INCONCLUSIVE, WHOLE_JOB_ADVICE,
			"the job is stuck in init_process_group, and who has not come cannot be told");
	}
	fill_in_advice(cluster, &verdict);
	*vec_push(findings) = verdict.finding;
}

void judge_unnumbered(const struct cluster *cluster, finding_list *findings)
{
	process_refs sorted = { 0 };

	vec_for_each (process, &cluster->processes) {
		const struct process_state *state = &(*process)->state;

		if (!state->comms.len && state->setup.settings && process_is_witness(*process) &&
		    !state->trainer.source && !state->loader_of && state->setup.parent &&
		    (*process)->run->elapsed_ns)
			*vec_push(&sorted) = *process;
	}
	vec_sort(&sorted, compare_jobs);
	for (size_t first = 0, end = 0; first < sorted.len; first = end) {
		while (end < sorted.len && !strcmp(job_name(&sorted.items[end]->state.job),
						   job_name(&sorted.items[first]->state.job)))
			end++;
		judge_job(cluster, sorted.items + first, end - first, findings);
	}
	vec_free(&sorted);
}
