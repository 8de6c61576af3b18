#include "analysis/hang/unread.h"
#include "analysis/hang/conduct.h"
#include "analysis/hang/differences.h"
#include "analysis/hang/torch_rules.h"
#include <string.h>

bool process_is_unread(const struct seen_process *process)
{
	const char *code = process->state.problem.code;

	return process->state.problem.text && !process->state.comms.len &&
	       (!strcmp(code, "no-layout") || !strcmp(code, "layout-refuted"));
}

bool process_is_witness(const struct seen_process *process)
{
	return !process->incomplete || (process_is_unread(process) && !process->lost_records);
}

static const struct seen_process *first_unread(const struct job_view *job)
{
	for (size_t i = 0; !job->comms.len && i < job->trainers.len; i++) {
		if (process_is_unread(job->trainers.items[i]->process))
			return job->trainers.items[i]->process;
	}
	return NULL;
}

bool job_is_unread(const struct job_view *job)
{
	return first_unread(job);
}

static struct census take_census(const struct job_view *job)
{
	struct census census = { 0 };

	vec_for_each (trainer, &job->trainers)
		census_add(&census, (*trainer)->process);
	return census;
}

static size_t count_absent(const struct job_view *job)
{
	size_t world_size = job_process(job)->state.trainer.world_size;

	return world_size - MIN(world_size, job->trainers.len);
}

/* ---- Rules ---- */

static void mark_waiters(const struct job_view *job)
{
	vec_for_each (trainer, &job->trainers)
		(*trainer)->waiting |= conduct_waits(conduct_of((*trainer)->process));
}

static void name_those_not_waiting(struct verdict *verdict, struct rank_list *list)
{
	vec_for_each (each, &verdict->job->trainers) {
		struct trainer_process *trainer = *each;

		if (!trainer->waiting && !trainer->running && !trainer->queued)
			name_trainer(verdict, list, trainer);
	}
}

static party_list job_parties(const struct job_view *job)
{
	party_list parties = { 0 };

	vec_for_each (trainer, &job->trainers)
		*vec_push(&parties) = (struct party){ .process = (*trainer)->process };
	return parties;
}

/*
 * Applies if a few ranks are in no snapshot while others wait. Nothing says that those wait for
 * them, or that their hosts were asked, so they are only candidates.
 */
bool rule_unread_absent(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	size_t absent = count_absent(job);

	if (!absent || absent >= job->trainers.len)
		return false;

	struct census census = take_census(job);
	bool has_overdue_call = false;
	vec_for_each (trainer, &job->trainers)
		has_overdue_call |= (*trainer)->running || (*trainer)->queued;
	if (census.counts[CONDUCT_BUSY] || (!has_overdue_call && 2 * census.waiting <= census.seen))
		return false;

	mark_waiters(job);
	list_absent_trainers(verdict, absent, &verdict->finding.candidates);

	struct phrase who = ranks_phrase(&verdict->finding.candidates);
	name_those_not_waiting(verdict, &verdict->finding.candidates);
	if (census.waiting)
		describe_census(verdict, &census);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"If every host of the job was asked, read the launcher's log: that rank has probably died.",
		"the job is stuck, and %s %s in no snapshot", who.text, absent == 1 ? "is" : "are");
	return true;
}

/*
 * Whether the ranks that do not wait must be what the others wait for. A rank without a
 * communicator may have another task, unless the others have got no further than making one.
 */
static bool singles_out(const struct job_view *job, const struct census *census)
{
	size_t away = census->counts[CONDUCT_AWAY];

	if (count_absent(job) || !away || away + census->waiting != census->seen ||
	    away >= census->waiting)
		return false;
	vec_for_each (each, &job->trainers) {
		const struct trainer_process *trainer = *each;

		if (!trainer->waiting &&
		    (trainer->has_pending ||
		     !(has_library_thread(&trainer->process->state) ||
		       (census->some_make_comm && !census->counts[CONDUCT_AWAITS_GPU]))))
			return false;
	}
	return true;
}

static void conclude_away(struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;
	bool has_joined = false;

	vec_for_each (trainer, &verdict->job->trainers)
		has_joined |=
			!(*trainer)->waiting && has_library_thread(&(*trainer)->process->state);
	name_those_not_waiting(verdict, &finding->culprits);
	add_evidence(verdict, "this rests on where the ranks' threads are: no call was counted");
	finding->action = ACTION_INVESTIGATE;
	if (has_joined)
		conclude_not_launched(verdict, ranks_phrase(&finding->culprits));
	else
		conclude_cpu_late(verdict, FINDING_MISSING,
				  "%s never joined the communicator that the others are setting up",
				  ranks_phrase(&finding->culprits).text);
}

/* Applies if some ranks' threads wait throughout, and no rank launches anything. */
bool rule_unread_stacks(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	struct census census = take_census(job);

	/* A lone waiter among many may be a server's rank that waits for requests. */
	if (census.counts[CONDUCT_BUSY] || 2 * census.waiting < census.seen)
		return false;
	mark_waiters(job);
	describe_census(verdict, &census);
	if (singles_out(job, &census)) {
		conclude_away(verdict);
		return true;
	}

	party_list parties = job_parties(job);
	bool has_suspects = census.counts[CONDUCT_IN_LIBRARY] == census.seen &&
			    !count_absent(job) && suspect_unlike_variable(verdict, &parties);
	vec_free(&parties);
	if (has_suspects)
		return true;
	name_those_not_waiting(verdict, &verdict->finding.candidates);
	vec_for_each (trainer, &job->trainers) {
		if (census.waiting == census.seen)
			name_trainer(verdict, &verdict->finding.candidates, *trainer);
	}
	conclude_waiting(verdict, &census, count_absent(job));
	return true;
}

void conclude_unread(struct verdict *verdict)
{
	struct census census = take_census(verdict->job);
	size_t busy = census.counts[CONDUCT_BUSY];

	if (census.counts[CONDUCT_UNKNOWN] == census.seen)
		return;
	if (census.waiting)
		describe_census(verdict, &census);
	if (census.unjudged && census.unjudged->state.cpu_notes.len)
		add_evidence(verdict, "pid %d on %s: %s", census.unjudged->state.pid,
			     process_host(census.unjudged),
			     census.unjudged->state.cpu_notes.items->text);
	if (busy == census.seen)
		conclude(verdict, FINDING_HEALTHY, NULL, "every rank keeps launching work");
	else
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"If the job seems hung, see where each rank is, with `ncclbpf stacks`. " SYMBOLS_ADVICE,
			"of the %zu ranks seen, %zu launched work, %zu waited throughout, and %zu could not be judged",
			census.seen, busy, census.waiting, census.counts[CONDUCT_UNKNOWN]);
}

/* ---- What every such verdict says ---- */

/* Without a communicator, only its environment says which GPU a rank has. */
static void describe_devices(struct verdict *verdict, const struct trainer_process *trainer)
{
	for (enum setting i = FIRST_OWN_VARIABLE; i < SETTING_COUNT; i++) {
		const char *value = process_setting(&trainer->process->state, i);

		if (value && *value)
			add_evidence(verdict, "rank %d has %s=%s", trainer->rank,
				     setting_types[i].name, value);
	}
}

void describe_unread(struct verdict *verdict)
{
	const struct finding *finding = &verdict->finding;
	party_list parties = job_parties(verdict->job);

	describe_unread_library(verdict, first_unread(verdict->job));
	vec_for_each (trainer, &verdict->job->trainers) {
		if ((*trainer)->named && finding->culprits.count + finding->candidates.count == 1)
			describe_devices(verdict, *trainer);
	}
	list_differences(verdict, &parties);
	vec_free(&parties);
}
