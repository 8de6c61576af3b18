/* Calls of ncclCommInitRank that every rank has made, and that still do not finish. */
#include "analysis/hang/parties.h"
#include <string.h>

#define INTERFACE_ADVICE \
	"See that every host can open TCP connections to every other on the interface shown. NCCL_SOCKET_IFNAME chooses it, and NCCL_DEBUG=INFO logs each try."

static bool all_initialize(const struct communicator *comm)
{
	for_each_member (member, comm) {
		if (member->state->phase != PHASE_INITIALIZING || member->state->moved)
			return false;
	}
	return comm->size;
}

/* ---- Different unique ids ---- */

/* Whether it is its ranks' first communicator, is to hold their whole job, and lacks some. */
static bool is_fragment(const struct communicator *comm)
{
	if (comm->ambiguous || comm->member_count >= (size_t)comm->size || !all_initialize(comm))
		return false;
	for_each_member (member, comm) {
		const struct trainer *trainer = &member->process->state.trainer;

		if (member->gpu->member_count > 1 ||
		    (trainer->source && trainer->world_size != comm->size))
			return false;
	}
	return true;
}

static int compare_fragments(const void *left, const void *right)
{
	const struct communicator *one = *(struct communicator *const *)left,
				  *other = *(struct communicator *const *)right;
	const struct process_state *a = &one->members->process->state,
				   *b = &other->members->process->state;

	return COMPARE(one->size, other->size) ?: COMPARE(a->trainer.launch, b->trainer.launch) ?:
	       strcmp(job_scope(&a->job, &a->trainer), job_scope(&b->job, &b->trainer)) ?: strcmp(a->name ?: "", b->name ?: "");
}

/* Whether they have each rank exactly once. */
static bool fit_together(struct communicator *const *fragments, size_t count)
{
	size_t ranks = 0;
	bool fit = true;

	for (size_t i = 0; i < count; i++)
		ranks += fragments[i]->member_count;
	if (ranks != (size_t)fragments[0]->size)
		return false;

	bool *taken = xcalloc(ranks, sizeof(*taken));
	for (size_t i = 0; i < count; i++) {
		for_each_member (member, fragments[i]) {
			fit &= !taken[member->rank];
			taken[member->rank] = true;
		}
	}
	free(taken);
	return fit;
}

void join_fragments(struct cluster *cluster)
{
	VEC(struct communicator *) all = { 0 };

	vec_for_each (comm, &cluster->comms) {
		if (is_fragment(comm))
			*vec_push(&all) = comm;
	}
	vec_sort(&all, compare_fragments);
	for (size_t first = 0, end = 0; first < all.len; first = end) {
		while (end < all.len && !compare_fragments(&all.items[first], &all.items[end]))
			end++;
		if (!fit_together(&all.items[first], end - first))
			continue;
		for (size_t i = first; i < end; i++) {
			all.items[i]->is_fragment = true;
			gpu_job(all.items[i]->members->gpu)->job =
				gpu_job(all.items[first]->members->gpu);
		}
	}
	vec_free(&all);
}

static bool ids_differ(struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;
	const struct communicator *largest = NULL;
	party_list apart = { 0 };
	size_t fragments = 0;

	vec_for_each (comm, &verdict->job->comms) {
		fragments += (*comm)->is_fragment;
		if ((*comm)->is_fragment &&
		    (!largest || (*comm)->member_count > largest->member_count))
			largest = *comm;
	}
	if (!largest)
		return false;

	bool has_majority = 2 * largest->member_count > (size_t)largest->size;
	vec_for_each (comm, &verdict->job->comms) {
		for_each_member (member, *comm) {
			if ((*comm)->is_fragment && (*comm != largest || !has_majority))
				add_party(&apart, member->gpu);
		}
	}
	verdict->comm = largest;
	name_parties(verdict, has_majority ? &finding->culprits : &finding->candidates, &apart);
	add_evidence(
		verdict,
		"%zu communicators of %d ranks are being made, and together they have each rank once",
		fragments, largest->size);
	finding->action = ACTION_FIX_PROGRAM;
	conclude(
		verdict, FINDING_SETUP_STALLED,
		"Let one rank call ncclGetUniqueId, and pass that id to all. Look for a stale file or key from an earlier run.",
		"%s joined with %s", add_side(verdict, "Apart", &apart).text,
		has_majority ? "another unique id than the other ranks" : "different unique ids");
	vec_free(&apart);
	return true;
}

/* ---- Different sizes, or one rank twice ---- */

/* The size that most of its members give, if one has a majority (Boyer and Moore's vote). */
static int commonest_size(const struct communicator *comm)
{
	size_t lead = 0;
	int size = 0;

	for_each_member (member, comm) {
		size = lead ? size : member->state->key.size;
		lead = member->state->key.size == size ? lead + 1 : lead - 1;
	}
	return size;
}

static void conclude_sizes(struct verdict *verdict, const party_list *odd, int odd_size, int size)
{
	struct finding *finding = &verdict->finding;
	party_list all = comm_parties(verdict->comm);
	bool are_few = 2 * odd->len < all.len;

	name_parties(verdict, are_few ? &finding->culprits : &finding->candidates,
		     are_few ? odd : &all);
	conclude(
		verdict, FINDING_SETUP_STALLED,
		"Give every rank the same world size: check the launcher's arguments and WORLD_SIZE on {host}.",
		"%s asked for a communicator of %d ranks, and the others for one of %d",
		are_few ? ranks_phrase(&finding->culprits).text : "some ranks", odd_size, size);
	vec_free(&all);
}

static bool arguments_differ(struct verdict *verdict, const struct communicator *comm)
{
	party_list odd = { 0 }, twice = { 0 };
	int size = commonest_size(comm), odd_size = 0, rank = 0;
	bool is_split = false;

	for_each_member (member, comm) {
		const struct member *last = member > comm->members ? member - 1 : NULL;

		is_split |= member->state->parent ||
			    member->gpu->members[0]->state->phase != PHASE_INITIALIZING;
		if (member->state->key.size != size) {
			odd_size = member->state->key.size;
			add_party(&odd, member->gpu);
		} else if (last && last->rank == member->rank && last->gpu != member->gpu) {
			rank = member->rank;
			add_party(&twice, last->gpu);
			add_party(&twice, member->gpu);
		}
	}
	/* NCCL before 2.23 gives one hash to several splits. */
	if (!is_split && (odd.len || twice.len)) {
		verdict->comm = comm;
		verdict->finding.action = ACTION_FIX_CONFIGURATION;
	}
	if (!is_split && odd.len) {
		conclude_sizes(verdict, &odd, odd_size, size);
	} else if (!is_split && twice.len) {
		name_parties(verdict, &verdict->finding.candidates, &twice);
		conclude(
			verdict, FINDING_SETUP_STALLED,
			"Give each process a rank of its own: check the launcher's node rank on these hosts.",
			"several processes joined the communicator as rank %d", rank);
	}
	vec_free(&odd);
	vec_free(&twice);
	return verdict->finding.summary;
}

bool rule_joined_apart(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	vec_for_each (comm, &verdict->job->comms) {
		if ((*comm)->ambiguous && all_initialize(*comm) && arguments_differ(verdict, *comm))
			return true;
	}
	return ids_differ(verdict);
}

/* ---- No cause that shows ---- */

/* The members whose interface has another name than that of most; none if there is no majority. */
static party_list odd_interfaces(const struct communicator *comm)
{
	const char *commonest = "";
	party_list odd = { 0 };
	size_t lead = 0, known = 0;

	for_each_member (member, comm) {
		const char *name = member->process->state.setup.interface.name;

		if (!*name)
			continue;
		known++;
		commonest = lead ? commonest : name;
		lead = strcmp(name, commonest) ? lead - 1 : lead + 1;
	}
	for_each_member (member, comm) {
		const char *name = member->process->state.setup.interface.name;

		if (*name && strcmp(name, commonest) != 0)
			add_party(&odd, member->gpu);
	}
	if (2 * odd.len >= known)
		vec_free(&odd);
	return odd;
}

/* A refused connection leaves no socket behind while NCCL tries it again, for about a minute. */
bool rule_all_joined(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	vec_for_each (each, &verdict->job->comms) {
		const struct communicator *comm = *each;

		if (comm->ambiguous || comm->member_count < (size_t)comm->size ||
		    !all_initialize(comm))
			continue;

		party_list named = odd_interfaces(comm);
		if (named.len) {
			const struct process_state *state = &named.items->process->state;

			add_evidence(verdict, "pid %d on %s listens on %s (%s), unlike most ranks",
				     state->pid, process_host(named.items->process),
				     state->setup.interface.name, state->setup.interface.ip);
		} else {
			named = comm_parties(comm);
			add_evidence(
				verdict,
				"a large job's set-up can take minutes; run this again to see whether it has ended");
		}
		verdict->comm = comm;
		name_parties(verdict, &verdict->finding.candidates, &named);
		conclude(verdict, FINDING_SETUP_STALLED, INTERFACE_ADVICE,
			 "all %d ranks have joined %s, and its set-up does not finish", comm->size,
			 comm_phrase(comm).text);
		vec_free(&named);
		return true;
	}
	return false;
}
