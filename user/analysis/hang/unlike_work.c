/* Hangs in which PyTorch's calls do not fit together: in kind, in size or in order. */
#include "analysis/hang/torch_rules.h"
#include <inttypes.h>
#include <string.h>

/* The rank's call that has the number of its group's waiter, or NULL if it is not listed. */
static const struct torch_work *same_call(const struct group_member *member)
{
	uint64_t number = member->group->waiter->work->number;
	const struct torch_work *last = &member->state->last;

	vec_for_each (work, &member->state->pending) {
		if (!work->p2p && work->number == number)
			return work->name ? work : NULL;
	}
	return !last->p2p && last->number == number && last->name ? last : NULL;
}

/* In others, such as all_to_all and gather, the ranks' inputs may differ. */
static bool needs_equal_inputs(const char *name)
{
	static const char *const names[] = {
		"all_reduce",
		"broadcast",
		"reduce",
		"_all_gather_base",
		"_reduce_scatter_base",
		"all_gather_single",
		"reduce_scatter_single",
	};

	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		if (!strcmp(name, names[i]))
			return true;
	}
	return false;
}

/* The elements of a shape such as "float32[2,3]"; 0 if it is not that of one whole tensor. */
static uint64_t element_count(const char *shape)
{
	char *next = strchr(shape, '[');
	uint64_t count = 1;

	while (next && (*next == '[' || *next == ',') && next[1] != ']')
		count *= strtoull(next + 1, &next, 10);
	return next && (!strcmp(next, "]") || !strcmp(next, "[]")) ? count : 0;
}

/* NCCL sees only a type and a count, so a tensor's dimensions do not matter. */
static bool shapes_fit(const char *a, const char *b)
{
	if (!a || !b || !element_count(a) || !element_count(b))
		return true;
	return element_count(a) == element_count(b) && !strncmp(a, b, strcspn(a, "[") + 1);
}

static bool calls_fit(const struct torch_work *a, const struct torch_work *b)
{
	return !strcmp(a->name, b->name) &&
	       (!needs_equal_inputs(a->name) || shapes_fit(a->shape, b->shape));
}

/* The call that most ranks made, if there is such a one (Boyer and Moore's majority vote). */
static const struct torch_work *usual_call(const struct group_view *group)
{
	const struct torch_work *usual = NULL;
	size_t lead = 0;

	for_each_group_member (member, group) {
		const struct torch_work *call = same_call(member);

		if (!call)
			continue;
		usual = lead ? usual : call;
		lead += calls_fit(call, usual) ? 1 : -1;
	}
	return usual;
}

static void describe_call(struct verdict *verdict, const struct group_member *member)
{
	const struct torch_work *call = same_call(member);

	add_evidence(verdict, "rank %d made %s%s", member->trainer->rank,
		     work_phrase(member->state, call).text, work_site_phrase(call).text);
}

static bool calls_differ(struct verdict *verdict, const struct group_view *group)
{
	const struct torch_work *usual = usual_call(group);
	const struct group_member *odd = NULL, *plain = NULL;
	size_t odd_count = 0, plain_count = 0;

	for_each_group_member (member, group) {
		const struct torch_work *call = same_call(member);

		if (call && calls_fit(call, usual)) {
			plain = plain && plain->work ? plain : member;
			plain_count++;
		} else if (call) {
			odd = odd ?: member;
			odd_count++;
		}
	}
	if (!odd || !plain)
		return false;

	/* Ranks whose call was not seen may have made either. */
	bool is_minority = 2 * plain_count > (size_t)group->waiter->state->size;
	struct rank_list *list =
		is_minority ? &verdict->finding.culprits : &verdict->finding.candidates;

	verdict_take_group(verdict, plain->work ? plain : group->waiter);
	describe_call(verdict, odd);
	describe_call(verdict, plain);
	for_each_group_member (member, group) {
		if (same_call(member) && (!is_minority || !calls_fit(same_call(member), usual)))
			name_trainer(verdict, list, member->trainer);
	}
	conclude(
		verdict, FINDING_HUNG_MISMATCH,
		"Compare the two calls: look for a branch on the rank, or a tensor whose shape depends on the data.",
		"%s %s on call #%" PRIu64 " of %s", ranks_phrase(list).text,
		!is_minority	 ? "disagree"
		: odd_count == 1 ? "disagrees with the other ranks"
				 : "disagree with the other ranks",
		usual->number, plain->state->name);
	return true;
}

/* Applies if ranks have given one number of a group that stands still to different calls. */
bool rule_unlike_work(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	vec_for_each (group, &verdict->groups->groups) {
		if (group->waiter && !group->waiter->work->p2p && calls_differ(verdict, group))
			return true;
	}
	return false;
}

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
		bool is_held = member->work ? !work_has_started(member->work)
					    : group_member_lags(member) &&
						      member->trainer->process->state.cpu.place ==
							      CPU_IN_CUDA;

		if (is_held && running && running != member && !running->work->p2p)
			return running->group;
	}
	return NULL;
}

static size_t count_held(const struct group_view *group)
{
	size_t count = 0;

	for_each_group_member (member, group)
		count += member->trainer->running == member;
	return count;
}

/* Of two groups, the ranks in the one with fewer are out of step. Otherwise all are culprits. */
static void conclude_cycle(struct verdict *verdict, const struct group_view *first)
{
	size_t here = count_held(first), there = count_held(first->next), groups = 0;
	bool singled_out = first->next->next == first && here != there;
	const struct group_view *start = singled_out && there < here ? first->next : first,
				*group = start;

	verdict_take_group(verdict, start->next->waiter);
	do {
		const struct group_member *shown = NULL;

		for_each_group_member (member, group) {
			if (member->trainer->running != member)
				continue;
			shown = shown ?: member;
			if (!singled_out || group == start)
				name_trainer(verdict, &verdict->finding.culprits, member->trainer);
		}
		describe_work(verdict, shown);
		groups++;
	} while ((group = group->next) != start);
	conclude(verdict, FINDING_DEADLOCK, "Make every rank use its groups in the same order.",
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
