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

/* The other group whose collective keeps this rank from its own group's; or NULL. */
static struct group_view *holding_group(const struct group_member *member)
{
	const struct group_member *running = member->trainer->running;
	const struct cpu_state *cpu = &member->trainer->process->state.cpu;
	bool cpu_is_free = !cpu_waits_for_gpu(cpu) &&
			   (cpu->place == CPU_ELSEWHERE || cpu->activity == CPU_LAUNCHING);
	bool is_held = member->work ? !work_has_started(member->work)
				    : group_member_lags(member) && !cpu_is_free;

	return is_held && running && running != member && !work_may_be_p2p(running->work)
		       ? running->group
		       : NULL;
}

/* Leads each group to one that holds it up; if possible, to one that it holds up in turn. */
static void link_groups(const struct job_groups *groups)
{
	for (int pass = 0; pass < 2; pass++) {
		vec_for_each (group, &groups->groups) {
			for (size_t i = 0; group->waiter && i < group->member_count; i++) {
				struct group_view *holder = holding_group(&group->members[i]);

				if (holder && (!group->next || (holder->next == group &&
								group->next->next != group)))
					group->next = holder;
			}
		}
	}
}

/* Whether this rank is held in a collective of the next group of the cycle. */
static bool is_link(const struct group_member *member)
{
	return holding_group(member) == member->group->next;
}

static size_t count_links(const struct group_view *group)
{
	size_t count = 0;

	for_each_group_member (member, group)
		count += is_link(member);
	return count;
}

/*
 * A mesh has many groups of one name, whose ranks run the same program. So the other ranks of
 * `large` show whether the call of `small` belongs before its call. Gives 1 if all that show it put
 * theirs before, -1 if all put it after, and otherwise 0.
 */
static int order_by_siblings(const struct group_view *small, const struct group_view *large)
{
	const struct group_member *waiter = small->waiter;
	uint64_t number = waiter->work->number;
	bool before = false, after = false;

	for_each_group_member (member, large) {
		vec_for_each (sibling, &member->trainer->process->state.torch.groups) {
			if (sibling->id == waiter->state->id ||
			    sibling->size != waiter->state->size || !sibling->tracks_work ||
			    strcmp(sibling->name, waiter->state->name) != 0)
				continue;
			if (sibling->collectives >=
			    number + (group_member_lags(member) ? 0 : sibling->pending_count))
				before = true;
			else if (member->trainer->running == member)
				after = true;
		}
	}
	return before - after;
}

/*
 * A rank that leaves a call out keeps only its partner from it, and the rest arrive. So if most
 * ranks are held in other calls, it is the few in this one that are out of step.
 */
static bool few_have_arrived(const struct group_view *group)
{
	size_t elsewhere = 0;

	for_each_group_member (member, group)
		elsewhere += member->trainer->running && member->trainer->running != member;
	return 2 * elsewhere > (size_t)group->waiter->state->size;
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
		COMPARE(count_links(large), count_links(small)) ?: order_by_siblings(small, large) ?: few_have_arrived(large);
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

	vec_for_each (group, &verdict->groups->groups) {
		if (group->waiter && work_may_be_p2p(group->waiter->work) &&
		    p2ps_cross(verdict, group))
			return true;
	}
	link_groups(verdict->groups);
	/* A cycle of two groups tells most. */
	vec_for_each (group, &verdict->groups->groups) {
		if (group->next && group->next->next == group) {
			conclude_cycle(verdict, group);
			return true;
		}
	}
	vec_for_each (each, &verdict->groups->groups) {
		struct group_view *group = each;

		for (walk++; group && !group->visit; group = group->next)
			group->visit = walk;
		if (group && group->visit == walk) {
			conclude_cycle(verdict, group);
			return true;
		}
	}
	return false;
}
