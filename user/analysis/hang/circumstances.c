/* What any verdict adds about its job's set-up, and about the state of the ranks that it names. */
#include "analysis/hang/differences.h"
#include "analysis/hang/life.h"
#include "analysis/hang/warning.h"
#include "model/known_issues.h"
#include <string.h>

enum { MEMBERS_OF_WARNING = 8, MAX_NETWORKS = 16, RANKS_DESCRIBED = 2 };

/* ---- The job ---- */

static int compare_uses(const void *left, const void *right)
{
	const struct network_use *a = left, *b = right;

	return COMPARE(b->count, a->count) ?: strcmp(a->transport ?: "", b->transport ?: "") ?: strcmp(a->interface ?: "", b->interface ?: "");
}

static void list_networks(struct job_setup *setup, const party_list *parties)
{
	vec_for_each (party, parties) {
		const struct process_state *state = &party->process->state;
		const char *name = state->setup.interface.name;
		struct network_use use = { process_setting(state, SETTING_NETWORK),
					   *name ? name : NULL, 0 },
				   *known = NULL;

		if (!use.transport && !use.interface)
			continue;
		vec_for_each (each, &setup->networks) {
			if (same_text(each->transport, use.transport) &&
			    same_text(each->interface, use.interface))
				known = each;
		}
		if (!known && setup->networks.len < MAX_NETWORKS)
			*(known = vec_push(&setup->networks)) = use;
		if (known)
			known->count++;
	}
	vec_sort(&setup->networks, compare_uses);
}

/* Takes the note and the list over. */
static void add_warning(struct verdict *verdict, const char *code, const char *source,
			struct note note, party_list *parties)
{
	*vec_push(&verdict->finding.hang.setup.warnings) =
		(struct advisory){ code, source,
				   party_group(verdict, note.text, parties->items, parties->len,
					       MEMBERS_OF_WARNING) };
	vec_free(parties);
}

/* Sockets carry nothing in a job whose ranks all reach each other without the network. */
static void warn_of_fallback(struct verdict *verdict, const party_list *parties)
{
	party_list affected = { 0 };
	bool uses_network = false;

	vec_for_each (comm, &verdict->job->comms)
		uses_network |= !comm_is_one_node(*comm);
	vec_for_each (party, parties) {
		if (uses_network && party->process->state.setup.rdma_port)
			*vec_push(&affected) = *party;
	}
	if (affected.len)
		add_warning(verdict, "sockets-beside-rdma", NULL,
			    fallback_note(0, &affected.items->process->state.setup), &affected);
}

static struct issue_context context_of(const struct party *party, struct issue_context of_job)
{
	const struct process_state *state = &party->process->state;

	of_job.version = state->version;
	of_job.setup = &state->setup;
	of_job.cpu = process_setting(state, SETTING_CPU);
	vec_for_each (comm, &state->comms)
		of_job.is_aborting |= comm->phase == PHASE_ABORTED && !comm->moved;
	return of_job;
}

static void warn_of_issues(struct verdict *verdict, const party_list *parties)
{
	const struct issue_context of_job = { .ranks = verdict->job->comms.items[0]->size,
					      .has_mixed_cpus =
						      setting_differs(parties, SETTING_CPU) };
	party_list affected[KNOWN_ISSUE_COUNT] = { 0 };

	vec_for_each (party, parties) {
		struct issue_context context = context_of(party, of_job);

		for (size_t i = 0; i < KNOWN_ISSUE_COUNT; i++) {
			if (issue_applies(&known_issues[i], &context))
				*vec_push(&affected[i]) = *party;
		}
	}
	for (size_t i = 0; i < KNOWN_ISSUE_COUNT; i++) {
		if (!affected[i].len)
			continue;

		struct issue_context context = context_of(affected[i].items, of_job);
		add_warning(verdict, "known-issue", known_issues[i].source,
			    issue_note(0, &known_issues[i], &context), &affected[i]);
	}
}

static void note_unread(struct verdict *verdict, const party_list *parties)
{
	vec_for_each (party, parties) {
		const struct process_state *state = &party->process->state;

		if (state->setup.problem.text) {
			add_evidence(verdict, "the set-up of pid %d on %s is not known in full: %s",
				     state->pid, process_host(party->process),
				     state->setup.problem.text);
			return;
		}
	}
}

static void note_derived_layout(struct verdict *verdict, const party_list *parties)
{
	const struct process_state *least_seen = NULL;

	vec_for_each (party, parties) {
		const struct process_state *state = &party->process->state;

		if (state->layout_gaps &&
		    (!least_seen || strlen(state->layout_gaps) > strlen(least_seen->layout_gaps)))
			least_seen = state;
	}
	if (!least_seen)
		return;
	/* Everything else rests on this, so it takes the last line if there is no other. */
	if (verdict->finding.hang.lines.len == MAX_EVIDENCE)
		free(verdict->finding.hang.lines.items[--verdict->finding.hang.lines.len]);
	add_evidence(
		verdict,
		"NCCL %s was read through a derived layout, found from its code and checked against its memory%s%s",
		least_seen->version ?: "",
		*least_seen->layout_gaps ? "; these could not be seen: " : "",
		least_seen->layout_gaps);
}

/* ---- The ranks that it names ---- */

bool lacks_descriptors(const struct process_state *process)
{
	const struct process_setup *setup = &process->setup;

	return (setup->descriptor_limit && setup->descriptors >= setup->descriptor_limit) ||
	       strstr(process->warning ?: "", "Too many open files");
}

void describe_failure(struct verdict *verdict, const struct seen_process *process)
{
	const struct process_state *state = &process->state;

	if (lacks_descriptors(state) && state->setup.descriptor_limit)
		add_evidence(verdict, "pid %d on %s has %d files open, and its limit is %d",
			     state->pid, process_host(process), state->setup.descriptors,
			     state->setup.descriptor_limit);
	if (warning_is_trouble(state->warning))
		add_evidence(verdict, "NCCL's last warning in pid %d, which may be old, is \"%s\"",
			     state->pid, state->warning);
}

static bool has_circumstances(const struct verdict *verdict, const struct gpu *gpu)
{
	return gpu_closer(gpu) || warning_is_trouble(gpu->process->state.warning) ||
	       lacks_descriptors(&gpu->process->state) ||
	       verdict->finding.kind == FINDING_NETWORK_STALLED;
}

static void describe_named(struct verdict *verdict, const struct gpu *gpu)
{
	const struct process_state *state = &gpu->process->state;
	const char *network = process_setting(state, SETTING_NETWORK);
	const char *mtu = process_setting(state, SETTING_MTU);
	enum finding_kind kind = verdict->finding.kind;
	const struct member *closer = gpu_closer(gpu);

	if (closer && kind != FINDING_TEARDOWN_STALLED)
		add_evidence(verdict, "%s", closing_phrase(closer).text);
	/* The rules for errors and links weigh the warnings themselves. */
	if (kind != FINDING_PROXY_ERROR && kind != FINDING_NETWORK_STALLED)
		describe_failure(verdict, gpu->process);
	if (kind == FINDING_NETWORK_STALLED && mtu && same_text(network, SOCKET_NETWORK))
		add_evidence(
			verdict,
			"%s of pid %d on %s has an MTU of %s, which every port on the way must carry",
			state->setup.interface.name, state->pid, process_host(gpu->process), mtu);
}

void describe_circumstances(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	/* A job can be at rest because its calls have failed. */
	bool is_idle = !verdict->finding.fault && !job->moving;
	size_t described = 0;

	if (!job->comms.len)
		return;

	party_list parties = find_leavers(cluster, job, job->comms.items[0]);
	size_t outsiders = 0;
	vec_for_each (leaver, &parties) {
		if (!leaver->gpu)
			parties.items[outsiders++] = *leaver;
	}
	parties.len = outsiders;
	vec_for_each (gpu, &job->gpus) {
		add_party(&parties, *gpu);
		if ((is_idle || (*gpu)->named) && has_circumstances(verdict, *gpu) &&
		    described++ < RANKS_DESCRIBED)
			describe_named(verdict, *gpu);
	}
	if (verdict->finding.kind == FINDING_MISSING ||
	    verdict->finding.kind == FINDING_INCONCLUSIVE) {
		describe_orphans(cluster, verdict);
		describe_stalled_sockets(verdict);
	}
	list_networks(&verdict->finding.hang.setup, &parties);
	list_differences(verdict, &parties);
	warn_of_fallback(verdict, &parties);
	warn_of_issues(verdict, &parties);
	note_unread(verdict, &parties);
	note_derived_layout(verdict, &parties);
	vec_free(&parties);
}
