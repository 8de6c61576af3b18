/* Deadlocks among PyTorch's calls: sends that wait for sends, and groups that wait for groups. */
#include "analysis/hang/torch_rules.h"
#include <string.h>

/* ---- Sends that wait for sends ---- */

/* Whether the peer has the other half of this send or receive where its GPU may be running it. */
static bool may_be_answered(const struct group_member *member, const struct group_member *peer)
{
	/* A pair's calls share a stream, so there a later call cannot pass the first. */
	if (peer->work->peer == member->state->rank)
		return false;
	vec_for_each (work, &peer->state->pending) {
		if (work_may_be_running(work) &&
		    (!work->direction || (work->direction != member->work->direction &&
					  work->peer == member->state->rank)))
			return true;
	}
	return peer->state->pending_count > peer->state->pending.len;
}

/* The peer, if it is itself held in a call of the same direction. */
static struct group_member *crossed_peer(const struct group_member *member)
{
	struct group_member *peer = member->trainer->running == member && member->work->direction
					    ? group_member_at(member->group, member->work->peer)
					    : NULL;

	return peer && peer->work && peer->work->direction == member->work->direction &&
			       !may_be_answered(member, peer)
		       ? peer
		       : NULL;
}

static void conclude_crossed(struct verdict *verdict, const struct group_member *first)
{
	const struct group_member *member = first;

	verdict_take_group(verdict, first);
	do {
		describe_work(verdict, member);
		name_trainer(verdict, &verdict->finding.culprits, member->trainer);
	} while ((member = crossed_peer(member)) != first);
	conclude(
		verdict, FINDING_DEADLOCK,
		"Put each rank's sends and receives in one batch_isend_irecv(), or make one side receive first.",
		"%s wait for each other: each %s", ranks_phrase(&verdict->finding.culprits).text,
		first->work->direction == P2P_SEND ? "sends before it receives"
						   : "receives before it sends");
}

static bool p2ps_cross(struct verdict *verdict, const struct group_view *group)
{
	size_t *walk_of = xcalloc(group->member_count, sizeof(*walk_of));

	for (size_t walk = 1; walk <= group->member_count && !verdict->finding.summary; walk++) {
		const struct group_member *member = &group->members[walk - 1];

		for (; member && !walk_of[member - group->members]; member = crossed_peer(member))
			walk_of[member - group->members] = walk;
		if (member && walk_of[member - group->members] == walk)
			conclude_crossed(verdict, member);
	}
	free(walk_of);
	return verdict->finding.summary;
}

/* ---- Groups that wait for groups ---- */

/* Another group, in a collective of which one of this group's ranks is held; or NULL. */
static struct group_view *awaited_group(const struct group_view *group)
{
	for_each_group_member (member, group) {
		const struct group_member *running = member->trainer->running;
		bool is_held =
			member->work
				? !work_has_started(member->work)
				: group_member_lags(member) &&
					  cpu_waits_for_gpu(&member->trainer->process->state.cpu);

		if (is_held && running && running != member && !running->work->p2p)
			return running->group;
	}
	return NULL;
}

/* Whether this rank is held in a collective of the next group of the cycle. */
static bool is_link(const struct group_member *member)
{
	const struct group_member *running = member->trainer->running;

	return running && running->group == member->group->next;
}

static size_t count_links(const struct group_view *group)
{
	size_t count = 0;

	for_each_group_member (member, group)
		count += is_link(member);
	return count;
}

/*
 * A mesh has many groups of one name, whose ranks run the same program. So the other ranks in the
 * call of `large` show whether the call of `small` belongs before it. Gives 1 if all of them have
 * finished theirs, -1 if none has, and otherwise 0.
 */
static int order_by_siblings(const struct group_view *small, const struct group_view *large)
{
	const struct group_member *waiter = small->waiter;
	bool before = false, after = false;

	for_each_group_member (member, large) {
		if (member->trainer->running != member)
			continue;
		vec_for_each (sibling, &member->trainer->process->state.torch.groups) {
			if (sibling->id != waiter->id && sibling->size == waiter->state->size &&
			    sibling->tracks_work && !strcmp(sibling->name, waiter->state->name))
				*(sibling->collectives >=
						  waiter->work->number + sibling->pending_count
					  ? &before
					  : &after) = true;
		}
	}
	return before - after;
}

/*
 * Of a cycle of two groups, the one whose links are out of step; or NULL. Only a rank that is in
 * both groups can have their order wrong, so only those are counted.
 */
static const struct group_view *group_of_odd_ranks(const struct group_view *first)
{
	const struct group_view *second = first->next;
	bool is_small = first->waiter->state->size < second->waiter->state->size;
	const struct group_view *small = is_small ? first : second, *large = small->next;

	if (second->next != first)
		return NULL;

	int order =
		COMPARE(count_links(large), count_links(small)) ?: order_by_siblings(small, large);
	return order > 0 ? small : order < 0 ? large : NULL;
}

/* Where no ranks stand out, all that link the cycle's groups are the culprits. */
static void conclude_cycle(struct verdict *verdict, const struct group_view *first)
{
	const struct group_view *odd = group_of_odd_ranks(first);
	const struct group_view *start = odd ?: first, *group = start;
	bool singled_out = odd;
	size_t groups = 0;

	verdict_take_group(verdict, start->waiter);
	do {
		const struct group_member *shown = NULL;

		for_each_group_member (member, group) {
			if (!is_link(member))
				continue;
			shown = shown ?: member->trainer->running;
			if (!singled_out || group == start)
				name_trainer(verdict, &verdict->finding.culprits, member->trainer);
		}
		if (shown)
			describe_work(verdict, shown);
		groups++;
	} while ((group = group->next) != start);
	conclude(
		verdict, FINDING_DEADLOCK,
		"Make every rank use its groups in the same order: look for a call that only some ranks make.",
		"%s%s wait for each other in %zu different groups",
		ranks_phrase(&verdict->finding.culprits).text,
		singled_out ? " and the other ranks" : "", groups);
}

/* Applies if the calls in which ranks are held wait for each other. */
bool rule_crossed_work(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	size_t walk = 0;

	vec_for_each (each, &verdict->groups->groups) {
		struct group_view *group = each;

		if (!each->waiter)
			continue;
		if (each->waiter->work->p2p && p2ps_cross(verdict, each))
			return true;
		for (walk++; group && !group->visit; group = group->next) {
			group->visit = walk;
			group->next = awaited_group(group);
		}
		if (group && group->visit == walk) {
			conclude_cycle(verdict, group);
			return true;
		}
	}
	return false;
}
