/* Jobs whose library cannot be read, and whose ranks no launcher has numbered. */
#include "analysis/hang/conduct.h"
#include "analysis/hang/parties.h"
#include "analysis/hang/unread.h"
#include <string.h>

/* Processes are taken for one job if they have one job's name, or else one parent. */
static uint64_t family_of(const struct seen_process *process)
{
	const char *name = job_name(&process->state.job);

	return *name ? scramble_text(0, name)
		     : scramble_text(process->state.setup.parent, process_host(process));
}

static int compare_families(const void *left, const void *right)
{
	const struct seen_process *a = ((const struct party *)left)->process,
				  *b = ((const struct party *)right)->process;

	return COMPARE(family_of(a), family_of(b)) ?: strverscmp(process_host(a), process_host(b)) ?: COMPARE(a->state.pid, b->state.pid);
}

/* How many ranks there should be is not known, so only a halted process is a culprit. */
static void judge_family(const struct cluster *cluster, const struct party *parties, size_t count,
			 finding_list *findings)
{
	struct verdict verdict = { .finding.fault = true };
	struct finding *finding = &verdict.finding;
	struct census census = { 0 };

	for (size_t i = 0; i < count; i++) {
		const struct seen_process *process = parties[i].process;

		if (run_state_is_halted(process->state.state))
			list_rank(&finding->culprits, party_id(&verdict, parties[i]));
		else
			census_add(&census, process);
		finding->hang.wall_ns = MAX(finding->hang.wall_ns, process->run->wall_ns);
	}
	if (!finding->culprits.count &&
	    (census.counts[CONDUCT_BUSY] || 2 * census.waiting < census.seen))
		return;
	if (census.waiting)
		describe_census(&verdict, &census);
	for (size_t i = 0; !finding->culprits.count && i < count; i++) {
		if (census.waiting == count || !conduct_waits(conduct_of(parties[i].process)))
			list_rank(&finding->candidates, party_id(&verdict, parties[i]));
	}
	if (finding->culprits.count)
		conclude(
			&verdict, FINDING_STOPPED,
			"See whether a signal, a debugger or its cgroup holds pid {pid} on {host}.",
			"the process %d on %s is stopped", finding->culprits.listed.items->pid,
			finding->culprits.listed.items->host);
	else
		conclude_waiting(&verdict, &census, 0);
	add_evidence(&verdict, "no launcher has numbered these processes, so some may be missing");
	describe_unread_library(&verdict, parties->process);
	finding->hang.job = &parties->process->state.job;
	finding->hang.ranks_seen = count;
	finding->hang.still_ns = parties->process->run->elapsed_ns;
	verdict.is_rccl = parties->process->state.setup.is_rccl;
	fill_in_advice(cluster, &verdict);
	*vec_push(findings) = *finding;
}

/*
 * Launchers and data loaders have the library too, but neither wait in it nor run its threads. Nor
 * does a rank that has yet to join, so while others make a communicator their namesakes count too.
 */
static size_t keep_ranks(struct party *family, size_t count)
{
	const struct process_state *joiner = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		const struct seen_process *process = family[i].process;

		if (conduct_of(process) == CONDUCT_IN_LIBRARY && is_making_comm(&process->state))
			joiner = &process->state;
	}
	for (size_t i = 0; i < count; i++) {
		const struct process_state *state = &family[i].process->state;
		enum conduct conduct = conduct_of(family[i].process);

		if (has_library_thread(state) || conduct_waits(conduct) ||
		    (joiner && conduct == CONDUCT_AWAY &&
		     !strcmp(state->name ?: "", joiner->name ?: "")))
			family[kept++] = family[i];
	}
	return kept;
}

void judge_unread_unlaunched(const struct cluster *cluster, finding_list *findings)
{
	party_list parties = { 0 };

	vec_for_each (process, &cluster->processes) {
		if (process_is_unread(*process) && !(*process)->state.trainer.launch)
			*vec_push(&parties) = (struct party){ .process = *process };
	}
	vec_sort(&parties, compare_families);
	for (size_t first = 0, end = 0; first < parties.len; first = end) {
		while (end < parties.len && family_of(parties.items[end].process) ==
						    family_of(parties.items[first].process))
			end++;

		size_t count = keep_ranks(parties.items + first, end - first);
		if (count)
			judge_family(cluster, parties.items + first, count, findings);
	}
	vec_free(&parties);
}
