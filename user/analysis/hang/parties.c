#include "analysis/hang/parties.h"
#include "model/whereabouts.h"
#include <string.h>

enum { GROUP_RANGES = 64, RANGES_IN_PHRASE = 8 };

void add_party(party_list *parties, struct gpu *gpu)
{
	*vec_push(parties) = (struct party){ gpu->process, gpu };
}

party_list comm_parties(const struct communicator *comm)
{
	party_list parties = { 0 };

	for_each_member (member, comm)
		add_party(&parties, member->gpu);
	return parties;
}

/* ---- Outsiders ---- */

enum relation { IS_RANK, IS_LAUNCHER, IS_HOST };

struct relative {
	uint64_t run;
	int32_t pid, relation;
};

static struct relative relative(const struct seen_process *process, pid_t pid,
				enum relation relation)
{
	return (struct relative){ process->run->id, pid, relation };
}

static void relate(struct hashmap *family, struct relative key)
{
	hashmap_add(family, KEY(key));
}

static bool is_related(const struct hashmap *family, struct relative key)
{
	return hashmap_get(family, KEY(key));
}

static bool is_alike(const struct process_state *a, const struct process_state *b)
{
	return a->trainer.launch == b->trainer.launch && !strcmp(a->name ?: "", b->name ?: "") &&
	       !strcmp(job_scope(&a->job, &a->trainer), job_scope(&b->job, &b->trainer));
}

/* Without a job's id or a launch, two jobs on one host differ only in what started them. */
static bool is_tied(const struct hashmap *family, const struct seen_process *process)
{
	const struct process_state *state = &process->state;

	return state->trainer.launch || *job_name(&state->job) || !process->run->whole_node ||
	       !is_related(family, relative(process, 0, IS_HOST)) ||
	       is_related(family, relative(process, state->setup.parent, IS_LAUNCHER));
}

void add_outsiders(party_list *parties, const struct cluster *cluster, const struct job_view *job,
		   enum outsider_kind kind)
{
	struct hashmap family = { 0 };
	party_list alike = { 0 };

	vec_for_each (each, &cluster->outsiders) {
		const struct process_state *state = &(*each)->state;

		if (state->setup.has_had_comms == (kind == OUTSIDER_LEFT) &&
		    !state->setup.inherited_comm && is_alike(state, &job_process(job)->state))
			*vec_push(&alike) = (struct party){ .process = *each };
	}
	for (size_t i = 0; alike.len && i < job->gpus.len; i++) {
		const struct seen_process *process = job->gpus.items[i]->process;

		relate(&family, relative(process, process->state.pid, IS_RANK));
		relate(&family, relative(process, process->state.setup.parent, IS_LAUNCHER));
		relate(&family, relative(process, 0, IS_HOST));
	}
	vec_for_each (party, &alike) {
		struct relative own =
			relative(party->process, party->process->state.pid, IS_LAUNCHER);

		if (is_related(&family, own))
			party->process = NULL;
		else
			relate(&family, relative(party->process, own.pid, IS_RANK));
	}
	vec_for_each (party, &alike) {
		const struct seen_process *process = party->process;

		if (process && is_tied(&family, process) &&
		    !is_related(&family, relative(process, process->state.setup.parent, IS_RANK)))
			*vec_push(parties) = *party;
	}
	hashmap_free(&family, NULL);
	vec_free(&alike);
}

static bool is_member(const struct gpu *gpu, const struct communicator *comm)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->comm == comm)
			return true;
	}
	return false;
}

party_list find_leavers(const struct cluster *cluster, const struct job_view *job,
			const struct communicator *comm)
{
	const struct communicator *largest = job->comms.items[0];
	const struct member *first = comm->members;
	size_t absent = comm->size - MIN(comm->member_count, (size_t)comm->size);
	party_list leavers = { 0 };

	if (!absent || comm->ambiguous)
		return leavers;
	if (job->gpus.len < (size_t)largest->size)
		add_outsiders(&leavers, cluster, job, OUTSIDER_LEFT);
	/* Unless the whole job is accounted for, those ranks may just be on other hosts. */
	if (job->gpus.len + leavers.len != (size_t)largest->size) {
		vec_free(&leavers);
		return leavers;
	}
	/* A GPU that lacks a communicator which is still being made has not left it. */
	for (size_t i = 0; first->state->phase != PHASE_INITIALIZING && i < job->gpus.len; i++) {
		struct gpu *gpu = job->gpus.items[i];

		if (gpu->member_count < first->gpu->member_count && !is_member(gpu, comm) &&
		    !gpu->process->incomplete)
			add_party(&leavers, gpu);
	}
	if (leavers.len != absent)
		vec_free(&leavers);
	return leavers;
}

/* ---- Naming ---- */

struct rank_id party_id(const struct verdict *verdict, struct party party)
{
	if (party.gpu)
		return gpu_id(verdict, party.gpu);

	struct rank_id who = rank_id_of(process_host(party.process), party.process->state.pid);
	rank_id_set_trainer(&who, &party.process->state.trainer);
	who.thread = telling_thread(&party.process->state);
	return who;
}

void name_parties(const struct verdict *verdict, struct rank_list *list, const party_list *parties)
{
	vec_for_each (party, parties) {
		if (party->gpu)
			name_gpu(verdict, list, party->gpu);
		else
			list_rank(list, party_id(verdict, *party));
	}
}

static int party_number(const struct verdict *verdict, struct party party)
{
	const struct trainer *trainer = &party.process->state.trainer;

	if (!party.gpu)
		return trainer->source ? trainer->rank : NOT_KNOWN;
	if (party.gpu->trainer)
		return party.gpu->trainer->rank;

	const struct member *largest = party.gpu->members[0];
	return largest->comm->size == verdict->job->comms.items[0]->size ? largest->rank
									 : NOT_KNOWN;
}

static char *party_ranges(const struct verdict *verdict, const struct party *parties, size_t count,
			  size_t most)
{
	VEC(int) numbers = { 0 };

	for (size_t i = 0; i < count; i++) {
		int number = party_number(verdict, parties[i]);

		if (number != NOT_KNOWN)
			*vec_push(&numbers) = number;
	}

	char *ranges = numbers.len == count ? text_ranges(numbers.items, count, most) : xstrdup("");
	vec_free(&numbers);
	return ranges;
}

struct rank_group party_group(const struct verdict *verdict, char *label,
			      const struct party *parties, size_t count, size_t most)
{
	struct rank_group group = { label, party_ranges(verdict, parties, count, GROUP_RANGES),
				    .count = count };

	for (size_t i = 0; i < MIN(count, most); i++) {
		struct party party = parties[i];

		/* Numbered as the ranges are, whichever communicator has the evidence. */
		*vec_push(&group.listed) = party.gpu ? member_id(verdict, party.gpu->members[0])
						     : party_id(verdict, party);
	}
	return group;
}

struct phrase add_side(struct verdict *verdict, const char *label, const party_list *parties)
{
	struct rank_group *side = vec_push(&verdict->finding.hang.setup.sides);
	char *ranges = party_ranges(verdict, parties->items, parties->len, RANGES_IN_PHRASE);

	*side = party_group(verdict, xstrdup(label), parties->items, parties->len, MAX_LISTED);

	struct phrase text = parties->len == 1 ? rank_phrase(side->listed.items)
			     : *ranges	       ? phrase("ranks %s", ranges)
					       : phrase("%zu ranks", parties->len);
	free(ranges);
	return text;
}
