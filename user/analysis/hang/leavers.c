/* Ranks that a communicator lacks, and the living processes that tell what became of them. */
#include "analysis/hang/life.h"
#include "analysis/hang/warning.h"

enum { DESCRIBED = 2 };

static int first_absent(const struct communicator *comm)
{
	int rank = 0;

	while (comm_member(comm, rank))
		rank++;
	return rank;
}

static void adopt(struct rank_id *who, struct rank_id process)
{
	who->host = process.host;
	who->pid = process.pid;
	who->gpu = process.gpu;
	who->thread = process.thread;
	who->ip = NULL;
	if (who->job_rank == NOT_KNOWN)
		who->job_rank = process.job_rank;
	if (who->global_rank == NOT_KNOWN) {
		who->global_rank = process.global_rank;
		who->rank_source = process.rank_source;
	}
}

/* Of several, nothing but a trainer's rank says which process had which number. */
static void name_leavers(struct verdict *verdict, struct rank_list *list, const party_list *leavers)
{
	if (leavers->len > 1) {
		name_parties(verdict, list, leavers);
		return;
	}

	struct rank_id who = absent_rank_id(verdict, verdict->comm, first_absent(verdict->comm));
	adopt(&who, party_id(verdict, leavers->items[0]));
	list_rank(list, who);
	if (leavers->items->gpu)
		leavers->items->gpu->named = true;
}

static void conclude_left(struct verdict *verdict, const party_list *leavers)
{
	const struct communicator *comm = verdict->comm;
	struct finding *finding = &verdict->finding;
	bool has_warned = false, was_made = comm->members->state->phase != PHASE_INITIALIZING;

	if (comm->absent.awaited_by)
		add_evidence(verdict, "%s", wait_phrase(comm->absent.awaited_by).text);
	vec_for_each (leaver, leavers) {
		has_warned |= warning_is_trouble(leaver->process->state.warning);
		if (!leaver->gpu && leaver - leavers->items < DESCRIBED)
			describe_failure(verdict, leaver->process);
	}
	/* Most ranks leave together when they time out, and then they are the victims. */
	if (leavers->len > comm->member_count) {
		party_list rest = comm_parties(comm);

		name_parties(verdict, &finding->candidates, &rest);
		add_side(verdict, "Still in it", &rest);
		add_side(verdict, "Left, and alive", leavers);
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"Read the logs of the ranks that left: the earliest error is nearest to the cause.",
			"%zu of the %d ranks have given up %s, and the rest are still in it",
			leavers->len, comm->size, comm_phrase(comm).text);
		vec_free(&rest);
		return;
	}
	name_leavers(verdict, &finding->culprits, leavers);

	bool is_one = leavers->len == 1;
	finding->action = has_warned || !was_made ? ACTION_INVESTIGATE : ACTION_FIX_PROGRAM;
	conclude(
		verdict, FINDING_MISSING,
		was_made
			? CLEAN_UP_ADVICE
			: "Read that rank's log, with NCCL_DEBUG=WARN, for the error of its ncclCommInitRank.",
		"%s %s %s, and live%s on", ranks_phrase(&finding->culprits).text,
		is_one ? "has" : "have",
		was_made ? "destroyed or aborted the communicator that the others use"
			 : "failed to make the communicator",
		is_one ? "s" : "");
}

party_list job_leavers(const struct cluster *cluster, const struct job_view *job)
{
	const struct communicator *largest = job->comms.items[0];
	party_list leavers = find_leavers(cluster, job, largest);
	bool has_failed = false;

	/* Without a warning, one that had an earlier communicator is only late for this one. */
	vec_for_each (leaver, &leavers)
		has_failed |= warning_is_trouble(leaver->process->state.warning);
	if (largest->members->state->phase == PHASE_INITIALIZING && !has_failed)
		vec_free(&leavers);
	return leavers;
}

bool blame_leavers(const struct cluster *cluster, struct verdict *verdict,
		   const struct communicator *comm, const party_list *of_job)
{
	const struct communicator *largest = verdict->job->comms.items[0];
	bool is_whole = largest->member_count == (size_t)largest->size;
	party_list own = is_whole ? find_leavers(cluster, verdict->job, comm) : (party_list){ 0 };

	if (own.len || of_job->len) {
		verdict->comm = own.len ? comm : largest;
		conclude_left(verdict, own.len ? &own : of_job);
	}
	vec_free(&own);
	return verdict->finding.summary;
}

void identify_latecomer(const struct cluster *cluster, struct verdict *verdict)
{
	struct rank_list *culprits = &verdict->finding.culprits;
	party_list late = { 0 };

	if (culprits->count != 1 || culprits->listed.items->pid ||
	    verdict->comm->member_count < verdict->job->gpus.len)
		return;
	add_outsiders(&late, cluster, verdict->job, OUTSIDER_LATE);
	add_outsiders(&late, cluster, verdict->job, OUTSIDER_LEFT);
	if (late.len == 1 && !late.items->process->state.trainer.source)
		adopt(culprits->listed.items, party_id(verdict, late.items[0]));
	vec_free(&late);
}

bool place_by_orphans(const struct cluster *cluster, struct verdict *verdict)
{
	const struct communicator *comm = verdict->job->comms.items[0];
	struct rank_list *culprits = &verdict->finding.culprits;
	struct hashmap forks = { 0 };
	size_t placed = 0;

	vec_for_each (fork, &cluster->outsiders) {
		const struct process_setup *setup = &(*fork)->state.setup;

		/* In a snapshot with gaps, the rank itself may be alive and unread. */
		if (comm->hash && setup->inherited_comm == comm->hash && !(*fork)->run->has_gaps)
			*hashmap_slot(&forks, KEY(setup->inherited_rank)) = (*fork)->run;
	}
	vec_for_each (who, &culprits->listed) {
		const struct run *snapshot = hashmap_get(&forks, KEY(who->job_rank));

		if (snapshot && !who->pid) {
			who->host = snapshot->host;
			placed++;
		}
	}
	hashmap_free(&forks, NULL);
	return placed == culprits->count;
}

void describe_orphans(const struct cluster *cluster, struct verdict *verdict)
{
	const struct communicator *comm = verdict->job->comms.items[0];
	size_t described = 0;

	for (size_t i = 0; comm->member_count < (size_t)comm->size && i < cluster->outsiders.len;
	     i++) {
		const struct seen_process *fork = cluster->outsiders.items[i];
		const struct process_setup *setup = &fork->state.setup;

		if (!comm->hash || setup->inherited_comm != comm->hash ||
		    comm_member(comm, setup->inherited_rank))
			continue;
		if (described++ == DESCRIBED)
			return;
		add_evidence(
			verdict,
			"pid %d on %s is a fork of %s, and keeps its sockets open, so that its peers get no error",
			fork->state.pid, process_host(fork),
			comm_rank_phrase(comm, setup->inherited_rank).text);
	}
}
