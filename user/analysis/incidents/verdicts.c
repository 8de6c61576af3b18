/* Weighs an incident's snapshots against its ranks' ends. Whichever came first is the cause. */
#include "analysis/hang/hang.h"
#include "analysis/incidents/death_verdict.h"
#include "analysis/incidents/incidents.h"
#include "model/history_text.h"
#include "model/whereabouts.h"

struct inquest {
	const struct incident *incident;
	struct fleet snapshots;
	struct death_toll toll;
	struct finding hang; /* what the snapshots show; it has no summary if there are none */
};

static struct finding judge_snapshots(const struct fleet *snapshots)
{
	finding_list findings = { 0 };
	struct finding first = { 0 };

	if (snapshots->runs.len) {
		find_hangs(snapshots, &findings);
		first = findings.items[0];
		vec_swap_remove(&findings, 0);
	}
	findings_free(&findings);
	return first;
}

static bool was_recorded_before(const struct inquest *inquest, const struct death *death)
{
	vec_for_each (part, &inquest->incident->parts) {
		if ((*part)->snapshot_ns &&
		    surely_before(*part, (*part)->snapshot_ns, death->part, death->onset_ns))
			return true;
	}
	return false;
}

static bool names(const struct rank_list *list, const struct death *death)
{
	vec_for_each (who, &list->listed) {
		if (who->pid == death->history->progress.pid && who->host &&
		    !strcmp(who->host, death->part->host))
			return true;
	}
	return false;
}

/* Whether the job was hung before its first death, and that death adds nothing to the cause. */
static bool hang_explains(const struct inquest *inquest)
{
	const struct finding *hang = &inquest->hang;
	const struct death *first = inquest->toll.first;
	bool only_followed = first->kind > DEATH_ASKED && first->kind < DEATH_FAILED;

	if (!hang->fault || only_followed)
		return hang->fault;
	if (!was_recorded_before(inquest, first))
		return false;
	/* A rank that kept the others waiting and then died, say of a leak, is best told as dead.
	 */
	if (first->kind >= DEATH_FAILED && inquest->toll.alike == 1 &&
	    finding_action(hang) != ACTION_DRAIN)
		return !names(&hang->culprits, first) &&
		       (hang->culprits.count || first->kind != DEATH_SUDDEN);
	return true;
}

/* Ranks that are done may leave while rank 0 saves the result. That harms only ranks that wait. */
static bool were_left_waiting(const struct inquest *inquest)
{
	const struct death_toll *toll = &inquest->toll;
	const struct hang_evidence *hang = &inquest->hang.hang;
	const struct death *leaver = toll->ranks.items;
	bool followed = toll->first && (toll->first->kind == DEATH_GAVE_UP ||
					toll->first->kind == DEATH_LOST_PEER);

	return leaver->kind == DEATH_NORMAL && toll->normal < toll->ranks.len &&
	       !was_recorded_before(inquest, leaver) &&
	       (followed || hang->victims.len || hang->waiting_ranks.count);
}

/* Keeps of a standstill that was not the job's fault what it looked like. */
static void describe_standstill(struct finding *finding, struct inquest *inquest)
{
	struct finding *hang = &inquest->hang;
	const struct rank_id *who = hang->culprits.listed.items;
	char *place = who ? thread_text(who->thread) : NULL;

	if (hang->fault && place)
		add_line(finding, "while the job stood still, the others waited for %s, in %s",
			 rank_phrase(who).text, place);
	else if (hang->fault && who && hang->kind != FINDING_MISSING)
		add_line(finding, "while the job stood still, the waits led to %s",
			 ranks_phrase(&hang->culprits).text);
	else if (hang->summary)
		add_line(finding,
			 "`ncclbpf stacks` on these records shows where its ranks stood still");
	finding->hang.places = hang->hang.places;
	memset(&hang->hang.places, 0, sizeof(hang->hang.places));
	free(place);
}

static struct finding judge_pause(const struct inquest *inquest)
{
	const struct incident *incident = inquest->incident;
	const struct death *first = inquest->toll.first;
	struct finding finding = { .kind = FINDING_PAUSED };

	if (!first) {
		finding.summary = xasprintf(
			"the job stood still for %s, and then went on",
			text_clock(incident->until_ns - MIN(incident->until_ns, incident->began_ns))
				.text);
		return finding;
	}

	struct rank_id who = death_id(first);
	finding.summary = xasprintf("%s %s, and the job went on without it", rank_phrase(&who).text,
				    ending_phrase(&first->history->end).text);
	return finding;
}

static struct finding judge_quiet_end(const struct inquest *inquest)
{
	const struct death_toll *toll = &inquest->toll;
	struct finding finding = { .kind = FINDING_INCONCLUSIVE };

	if (toll->normal == toll->ranks.len) {
		finding.kind = FINDING_FINISHED;
		finding.summary =
			xasprintf("%s exited with status 0",
				  toll->unrecorded ? "every rank that has a record" : "every rank");
	} else if (toll->normal) {
		finding.summary = xasprintf(
			"%zu ranks exited with status 0, and the others are not seen to wait for them",
			toll->normal);
	} else {
		finding.summary =
			xstrdup("the job stood still, but no snapshot of it is in the input");
	}
	return finding;
}

static struct finding weigh(struct inquest *inquest)
{
	const struct death_toll *toll = &inquest->toll;
	struct finding finding;

	if (inquest->incident->has_resumed) {
		finding = judge_pause(inquest);
	} else if (were_left_waiting(inquest) &&
		   (!toll->first || toll->first->kind < DEATH_FAILED)) {
		finding = judge_leavers(toll);
	} else if (toll->first ? hang_explains(inquest)
			       : inquest->hang.summary && toll->normal < toll->ranks.len &&
					 !(toll->normal && inquest->hang.kind == FINDING_MISSING)) {
		finding = inquest->hang;
		inquest->hang = (struct finding){ 0 };
		return finding;
	} else {
		finding = toll->first ? judge_deaths(toll, &inquest->snapshots)
				      : judge_quiet_end(inquest);
	}
	describe_standstill(&finding, inquest);
	return finding;
}

static void add_histories(struct rank_list *list, const struct death_toll *toll)
{
	struct hashmap histories = { 0 };

	vec_for_each (death, &toll->ranks) {
		uint64_t key = scramble_text(death->history->progress.pid, death->part->host);

		*hashmap_slot(&histories, KEY(key)) = (void *)death->history;
	}
	vec_for_each (who, &list->listed) {
		uint64_t key = scramble_text(who->pid, who->host ?: "");

		who->history = hashmap_get(&histories, KEY(key));
	}
	hashmap_free(&histories, NULL);
}

static void describe_job(struct finding *finding, const struct death_toll *toll)
{
	struct hang_evidence *hang = &finding->hang;
	const struct rank_progress *progress = &toll->ranks.items->history->progress;
	struct hashmap comms = { 0 };

	if (hang->ranks_seen)
		return;
	vec_for_each (death, &toll->ranks) {
		const struct rank_progress *each = &death->history->progress;

		hang->ranks_seen += MAX(each->gpus, 1);
		hang->rank_source = weaker_source(hang->rank_source, each->trainer.source);
		for (size_t i = 0; i < each->comm_count; i++)
			hashmap_add(&comms, KEY(each->comms[i]));
		progress = each->comm.size > progress->comm.size ? each : progress;
	}
	hang->job = &progress->job;
	hang->comms_seen = comms.len;
	finding->comm = hang->job_comm = progress->comm.hash;
	hashmap_free(&comms, NULL);
}

static void describe_incident(struct finding *finding, const struct inquest *inquest)
{
	const struct incident *incident = inquest->incident;
	const struct death_toll *toll = &inquest->toll;
	const struct death *first = toll->first ?: toll->ended ? toll->ranks.items : NULL;
	struct hang_evidence *hang = &finding->hang;
	struct hashmap hosts = { 0 };
	const char *cut = NULL;

	vec_for_each (part, &incident->parts) {
		hashmap_add(&hosts, TEXT_KEY((*part)->host));
		cut = !cut && (*part)->is_cut ? (*part)->host : cut;
	}
	hang->wall_ns = incident->began_ns;
	hang->incident = (struct incident_evidence){
		.outcome = incident->has_resumed			   ? INCIDENT_RESUMED
			   : toll->first || toll->ended == toll->ranks.len ? INCIDENT_ENDED
									   : INCIDENT_OPEN,
		.until_ns = incident->until_ns,
		.hosts = hosts.len,
		.first_end = first ? death_id(first) : rank_id_of(NULL, 0),
	};
	hashmap_free(&hosts, NULL);
	if (hang->incident.outcome == INCIDENT_ENDED)
		hang->has_timeout = false;

	/* By one host's clock. */
	const struct host_incident *timed =
		toll->first ? toll->first->part : incident->parts.items[0];
	uint64_t until_ns = incident->has_resumed ? timed->resumed_ns
			    : toll->first	  ? toll->first->onset_ns
						  : timed->latest->time_ns;
	if (timed->latest->still_ns && until_ns > timed->latest->still_ns &&
	    finding->kind != FINDING_DIED)
		hang->still_ns = hang->stuck_ns = until_ns - timed->latest->still_ns;
	describe_job(finding, toll);
	add_histories(&finding->culprits, toll);
	add_histories(&finding->candidates, toll);
	if (toll->unrecorded)
		add_line(finding, "%s of the job's ranks %s no record of this",
			 text_grouped(toll->unrecorded, 0).text,
			 toll->unrecorded == 1 ? "has" : "have");
	if (toll->first && toll->ended < toll->ranks.len)
		add_line(finding, "%zu of its ranks still lived when their record ends",
			 toll->ranks.len - toll->ended);
	if (cut)
		add_line(finding, "a file of %s is cut short, so some of its evidence is lost",
			 cut);
}

static struct finding judge_incident(const struct incident *incident, const struct fleet *fleet)
{
	struct inquest inquest = { incident, .snapshots = incident_snapshots(incident, fleet) };

	deaths_count(&inquest.toll, incident);
	inquest.hang = judge_snapshots(&inquest.snapshots);

	struct finding finding = weigh(&inquest);
	describe_incident(&finding, &inquest);
	finding_free(&inquest.hang);
	vec_free(&inquest.toll.ranks);
	vec_free(&inquest.snapshots.runs);
	return finding;
}

void find_verdicts(const struct fleet *fleet, finding_list *findings)
{
	struct incident_set set;

	incidents_join(&set, fleet);
	if (fleet->runs.len || !set.incidents.len)
		find_hangs(fleet, findings);
	if (set.incidents.len && findings->len && !findings->items[0].hang.ranks_seen)
		findings_free(findings);
	vec_for_each (incident, &set.incidents)
		*vec_push(findings) = judge_incident(incident, fleet);
	incidents_free(&set);
}

size_t borrow_latest_incident(const struct fleet *fleet, struct fleet *snapshots, uint64_t *time_ns)
{
	struct incident_set set;
	size_t count = 0;

	incidents_join(&set, fleet);
	vec_for_each (incident, &set.incidents) {
		bool has_snapshots = false;

		vec_for_each (part, &incident->parts)
			has_snapshots |= (*part)->snapshot != NULL;
		if (has_snapshots && !count++) {
			*snapshots = incident_snapshots(incident, fleet);
			*time_ns = incident->began_ns;
		}
	}
	incidents_free(&set);
	return count;
}
