/* Ranks that no snapshot has: dead, unreadable, or on a host that sent nothing. */
#include "analysis/hang/life.h"
#include "analysis/silent_hosts.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

enum { MAX_SAME_HOST = 256, MAX_IDLE_SHOWN = 16 };

#define DEATH_ADVICE \
	"Read the end of that rank's log, and dmesg on {host} for the OOM killer or an Xid."

/* An absent rank whose host is known. */
struct placed {
	int rank;
	const struct run *run; /* the snapshot of that host, or NULL */
	const char *ip;
};

/* The ranks of one communicator that are in no snapshot. */
struct absence {
	const struct communicator *comm;
	VEC(struct placed) placed; /* by rank */
	size_t count;
	size_t dead;   /* those whose host sent a whole snapshot, which would have shown them */
	size_t unread; /* those whose host sent a snapshot with gaps */
	bool narrowed; /* one of those snapshots was of chosen processes only */
	/* Of the ranks that are there: some has an error; some is initialising; all are closing. */
	bool errors, initializing, closing;
};

/*
 * Places the absent ranks that have the member's IP address on the member's host. Behind NAT or on
 * loopback, different hosts can have one address. If a rank with this address is seen on another
 * host, the address proves nothing, and none is placed.
 */
static void place_neighbours(struct absence *absence, const struct member *member)
{
	size_t before = absence->placed.len, left = MAX_SAME_HOST;
	char *next = member->state->same_host;

	while (*next >= '0' && *next <= '9') {
		long rank = strtol(next, &next, 10),
		     last = *next == '-' ? strtol(next + 1, &next, 10) : rank;

		for (; rank <= last && rank < member->state->key.size && left; rank++, left--) {
			const struct member *other = comm_member(absence->comm, rank);

			if (!other) {
				*vec_push(&absence->placed) =
					(struct placed){ rank, member->process->run, NULL };
			} else if (strcmp(process_host(other->process),
					  process_host(member->process)) != 0) {
				absence->placed.len = before;
				return;
			}
		}
		next += *next == ',';
	}
}

static int compare_ranks(const void *a, const void *b)
{
	return COMPARE(((const struct placed *)a)->rank, ((const struct placed *)b)->rank);
}

static int compare_placed(const void *left, const void *right)
{
	const struct placed *a = left, *b = right;

	return compare_ranks(a, b) ?: COMPARE(!a->run, !b->run);
}

/* False if every rank is there. */
static bool absence_find(const struct cluster *cluster, const struct communicator *comm,
			 struct absence *absence)
{
	size_t kept = 0;

	if (comm->ambiguous || comm->member_count >= (size_t)comm->size)
		return false;
	*absence = (struct absence){ .comm = comm,
				     .count = comm->size - comm->member_count,
				     .closing = true };
	for_each_member (member, comm) {
		if (member->state->same_host)
			place_neighbours(absence, member);
		absence->errors |= member_failed(member);
		absence->initializing |= member->state->phase == PHASE_INITIALIZING;
		absence->closing &= member->state->phase == PHASE_CLOSING;
	}
	for_each_end (end, comm) {
		if (!end->peer && end->link->peer_ip)
			*vec_push(&absence->placed) =
				(struct placed){ end->op->peer,
						 cluster_snapshot_at(cluster, end->link->peer_ip),
						 end->link->peer_ip };
	}
	vec_sort(&absence->placed, compare_placed);
	vec_for_each (placed, &absence->placed) {
		if (kept && placed->rank == absence->placed.items[kept - 1].rank)
			continue;
		absence->placed.items[kept++] = *placed;
		if (placed->run) {
			*(placed->run->has_gaps ? &absence->unread : &absence->dead) += 1;
			absence->narrowed |= !placed->run->whole_node;
		}
	}
	absence->placed.len = kept;
	return true;
}

static struct rank_id absent_id(const struct verdict *verdict, const struct absence *absence,
				int rank)
{
	const struct placed key = { .rank = rank }, *placed = NULL;
	struct rank_id who = absent_rank_id(verdict, absence->comm, rank);

	if (absence->placed.len)
		placed = bsearch(&key, absence->placed.items, absence->placed.len, sizeof(key),
				 compare_ranks);
	who.host = placed && placed->run ? placed->run->host : who.host;
	who.ip = placed ? placed->ip : NULL;
	return who;
}

static void list_absent(struct verdict *verdict, const struct absence *absence,
			struct rank_list *list)
{
	for (int rank = 0; rank < absence->comm->size && list->count < MAX_LISTED; rank++) {
		if (!comm_member(absence->comm, rank))
			list_rank(list, absent_id(verdict, absence, rank));
	}
	list->count = absence->count;
}

static void describe_waiters(struct verdict *verdict, const struct communicator *comm)
{
	verdict->comm = comm;
	if (comm->absent.awaited_by)
		add_evidence(verdict, "%s", wait_phrase(comm->absent.awaited_by).text);
	for_each_member (member, comm) {
		if (member_failed(member)) {
			add_evidence(
				verdict,
				"an operation of rank %d has failed, as happens when a peer goes away",
				member_number(member));
			break;
		}
	}
}

static void conclude_died(struct verdict *verdict, const struct absence *absence)
{
	vec_for_each (placed, &absence->placed) {
		if (placed->run && !placed->run->has_gaps)
			list_rank(&verdict->finding.culprits,
				  absent_id(verdict, absence, placed->rank));
	}
	add_evidence(verdict, "its host sent a whole snapshot, in which no process has that rank%s",
		     absence->narrowed ? "; but -p, --cgroup or --job may have left one out" : "");
	describe_waiters(verdict, absence->comm);
	if (absence->count > absence->dead)
		add_evidence(verdict, "%zu more of the communicator's ranks are in no snapshot",
			     absence->count - absence->dead);
	verdict->finding.action = ACTION_RESTART;
	conclude(verdict, FINDING_MISSING, DEATH_ADVICE, "%s died, or left the communicator",
		 ranks_phrase(&verdict->finding.culprits).text);
}

static size_t most_on_a_host(const struct communicator *comm)
{
	struct hashmap counts = { 0 };
	size_t most = 0;

	for_each_member (member, comm) {
		uintptr_t *count =
			(uintptr_t *)hashmap_slot(&counts, TEXT_KEY(process_host(member->process)));

		++*count;
		most = MAX(most, *count);
	}
	hashmap_free(&counts, NULL);
	return most;
}

static void conclude_host_silent(const struct cluster *cluster, struct verdict *verdict,
				 const struct absence *absence)
{
	list_absent(verdict, absence, &verdict->finding.culprits);
	describe_waiters(verdict, absence->comm);
	if (place_by_orphans(cluster, verdict)) {
		verdict->finding.action = ACTION_RESTART;
		conclude(verdict, FINDING_MISSING, DEATH_ADVICE, "%s died",
			 ranks_phrase(&verdict->finding.culprits).text);
		return;
	}
	if (blame_silent_hosts(cluster->fleet, &verdict->finding, most_on_a_host(absence->comm)))
		return;
	add_evidence(
		verdict,
		"no snapshot came from there, so a dead rank cannot be told from a host that is down or was not asked");
	conclude(verdict, FINDING_MISSING,
		 "Check that the host is up and that the command reached it, then run this again.",
		 "the host of %s sent nothing", ranks_phrase(&verdict->finding.culprits).text);
}

/*
 * Whether to blame hosts for sending nothing. If most ranks are absent, it is likelier that few
 * hosts were asked, unless the fan-out tool reported failures. A local diagnosis asks no other
 * host.
 */
static bool silence_is_evidence(const struct cluster *cluster, const struct absence *absence)
{
	return !absence->unread && !absence->dead && !absence->initializing &&
	       !cluster->fleet->local &&
	       (2 * absence->count <= (size_t)absence->comm->size || cluster->fleet->hosts_failed);
}

/*
 * Whether to believe that ranks have died. A snapshot from inside a container, or of chosen
 * processes, lacks ranks that are alive. So it takes an error on a peer, or at least as many ranks
 * seen as seem dead (more, if processes were chosen).
 */
static bool death_is_evident(const struct absence *absence)
{
	return absence->dead && (absence->errors ||
				 absence->dead + absence->narrowed <= absence->comm->member_count);
}

/* Applies if ranks are dead, or if their peers have errors and their hosts sent nothing. */
bool rule_died(const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	struct absence absence;

	if (job->moving && !job->stuck)
		return false;

	party_list leavers = job_leavers(cluster, job);
	vec_for_each (each, &job->comms) {
		const struct communicator *comm = *each;

		if (!absence_find(cluster, comm, &absence))
			continue;
		/*
		 * A program may leave a small communicator behind with ranks missing. So an absence
		 * matters only if a rank waits for it, if the job's largest communicator has it and
		 * nothing moves, or if the job is stuck and has used this communicator within one
		 * node, where waits do not show.
		 */
		bool matters = comm->absent.awaited_by ||
			       (!absence.closing && each == job->comms.items && !job->moving) ||
			       (job->stuck && comm_is_one_node(comm) && comm->members->launches);
		/* One that has left in good order harms only ranks that still wait in a call. */
		bool is_missed = comm->absent.awaited_by || absence.errors ||
				 (!absence.closing && each == job->comms.items && !job->moving &&
				  job->waits_in_cuda) ||
				 (job->stuck && comm_is_one_node(comm) && comm->members->launches);
		if ((is_missed && blame_leavers(cluster, verdict, comm, &leavers)) || leavers.len)
			matters = absence.errors = false;
		if (death_is_evident(&absence) &&
		    (absence.errors || (matters && !absence.narrowed)))
			conclude_died(verdict, &absence);
		else if (absence.errors && silence_is_evidence(cluster, &absence))
			conclude_host_silent(cluster, verdict, &absence);
		vec_free(&absence.placed);
		if (verdict->finding.summary)
			break;
	}
	vec_free(&leavers);
	return verdict->finding.summary;
}

void suspect_absent(const struct cluster *cluster, struct verdict *verdict)
{
	struct absence absence;

	if (!absence_find(cluster, verdict->comm, &absence))
		return;
	add_evidence(verdict,
		     "%zu of the %d ranks %s in no snapshot, and may have died or been left out",
		     absence.count, absence.comm->size, absence.count == 1 ? "is" : "are");
	if (absence.count <= absence.comm->member_count)
		list_absent(verdict, &absence, &verdict->finding.candidates);
	vec_free(&absence.placed);
}

static struct rank_id process_id(const struct seen_process *process)
{
	struct rank_id who = rank_id_of(process_host(process), 0);

	who.pid = process->state.pid;
	return who;
}

static void conclude_never_joined(const struct cluster *cluster, struct verdict *verdict,
				  const struct absence *absence)
{
	const struct seen_process *like = absence->comm->members->process;

	list_absent(verdict, absence, &verdict->finding.culprits);
	describe_waiters(verdict, absence->comm);
	identify_latecomer(cluster, verdict);
	if (!verdict->finding.culprits.listed.items->pid)
		add_evidence(
			verdict,
			"a rank that has not called ncclCommInitRank cannot be told from one that died or whose host sent nothing");
	vec_for_each (each, &cluster->processes) {
		const struct seen_process *process = *each;

		if (!process->state.comms.len &&
		    verdict->finding.candidates.count < MAX_IDLE_SHOWN &&
		    !strcmp(process->state.name ?: "", like->state.name ?: "") &&
		    !strcmp(job_scope(&process->state.job, &process->state.trainer),
			    job_scope(&like->state.job, &like->state.trainer)))
			list_rank(&verdict->finding.candidates, process_id(process));
	}
	if (verdict->finding.candidates.count)
		add_evidence(verdict, "the candidates have loaded NCCL and have no communicator");
	conclude(
		verdict, FINDING_MISSING,
		"See whether that rank started, and where its program is: `ncclbpf stacks` on its host.",
		"%s never joined the communicator", ranks_phrase(&verdict->finding.culprits).text);
}

static void conclude_unread(const struct cluster *cluster, struct verdict *verdict,
			    const struct absence *absence)
{
	const struct run *snapshot = NULL;

	vec_for_each (placed, &absence->placed) {
		if (placed->run && placed->run->has_gaps) {
			snapshot = placed->run;
			list_rank(&verdict->finding.candidates,
				  absent_id(verdict, absence, placed->rank));
		}
	}
	describe_waiters(verdict, absence->comm);
	conclude(verdict, FINDING_INCONCLUSIVE,
		 "Look at that host first, and take its snapshot again.",
		 "the waits lead to %s, which could not be read",
		 ranks_phrase(&verdict->finding.candidates).text);
	vec_for_each (each, &cluster->processes) {
		const struct seen_process *process = *each;

		if (snapshot && process->run == snapshot && process->state.problem.text)
			add_evidence(verdict, "pid %d on %s (%s): %s", process->state.pid,
				     process_host(process), run_state_names[process->state.state],
				     process->state.problem.text);
	}
}

/* Within a node, only PyTorch's pending calls show a wait. */
static bool awaits_absent(const struct communicator *comm)
{
	if (comm->absent.awaited_by || comm->member_count >= (size_t)comm->size)
		return comm->absent.awaited_by;
	for_each_member (member, comm) {
		const struct trainer_process *trainer = member->gpu->trainer;

		if (trainer && trainer->running && trainer->running->state->comm == comm->hash &&
		    comm_is_one_node(comm) && member->process->state.torch.known)
			return true;
	}
	return false;
}

/*
 * A small group knows its absent ranks only by its own numbers. If the world lacks no more than
 * those, it says who they are, and on which host.
 */
static void identify_by_world(const struct cluster *cluster, struct verdict *verdict,
			      struct absence *absence)
{
	const struct communicator *world = verdict->job->comms.items[0], *group = absence->comm;
	struct absence of_world;

	if (world == group || !comm_is_world(world) || !absence_find(cluster, world, &of_world))
		return;
	if (of_world.count != absence->count) {
		vec_free(&of_world.placed);
		return;
	}
	if (group->absent.awaited_by)
		add_evidence(verdict, "%s", wait_phrase(group->absent.awaited_by).text);
	of_world.errors |= absence->errors;
	vec_free(&absence->placed);
	*absence = of_world;
}

/* Applies if the waits lead to absent ranks, and says as much about them as is known. */
bool rule_unseen(const struct cluster *cluster, struct verdict *verdict)
{
	struct absence absence;

	vec_for_each (each, &verdict->job->comms) {
		const struct communicator *comm = *each;

		if (!awaits_absent(comm) || !absence_find(cluster, comm, &absence))
			continue;
		identify_by_world(cluster, verdict, &absence);
		if (!comm->absent.awaited_by && (absence.unread || !death_is_evident(&absence))) {
			vec_free(&absence.placed);
			continue;
		}
		if (absence.unread) {
			conclude_unread(cluster, verdict, &absence);
		} else if (death_is_evident(&absence)) {
			conclude_died(verdict, &absence);
		} else if (silence_is_evidence(cluster, &absence)) {
			conclude_host_silent(cluster, verdict, &absence);
		} else if (absence.initializing &&
			   2 * absence.count + cluster->fleet->local <= (size_t)comm->size) {
			conclude_never_joined(cluster, verdict, &absence);
		} else {
			describe_waiters(verdict, comm);
			conclude(
				verdict, FINDING_INCONCLUSIVE, WHOLE_JOB_ADVICE,
				"the job is stuck, and its waits lead to ranks that were not seen: %zu of %d",
				absence.count, comm->size);
		}
		vec_free(&absence.placed);
		return true;
	}
	return false;
}
