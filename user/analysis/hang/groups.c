#include "analysis/hang/groups.h"
#include "base/sort_keys.h"

/* A key has no room for these. Two groups of one size would have to agree in all the other 49. */
enum { ID_BITS_UNSORTED = 15 };

/* After an abort the calls may be gone from the list, but the last one made is still known. */
static const struct torch_work *standing_work(const struct process_group *group,
					      const struct run *snapshot)
{
	const struct torch_work *oldest = group->pending.len ? group->pending.items : NULL;

	if (group->aborted)
		return oldest
			       ?: group->last.number && group->last.state != WORK_COMPLETED
				  ? &group->last
				  : NULL;
	if (!oldest || !oldest->overdue || group->moved)
		return NULL;
	/* One reading shows no standstill, and a watch that ended early none of its full length. */
	return snapshot->elapsed_ns && oldest->age_ns >= snapshot->elapsed_ns ? oldest : NULL;
}

/* The largest group first, then the default one; and within a group by rank. */
static sort_key key_of_member(const struct process_group *group, size_t index)
{
	sort_key key = key_append(MAX_RANKS - group->size, !group->is_default, 1);

	key = key_append(key_append(key, group->id >> ID_BITS_UNSORTED, 64 - ID_BITS_UNSORTED),
			 group->rank, RANK_BITS);
	return key_append(key, index, INDEX_BITS);
}

static void survey_trainer(struct trainer_process *trainer)
{
	const struct torch_state *torch = &trainer->process->state.torch;

	trainer->is_tracked = torch->known && !torch->problem.text;
	vec_for_each (group, &torch->groups) {
		trainer->is_tracked &= group->tracks_work;
		trainer->has_pending |= group->pending_count > 0;
		trainer->moved |= group->moved && !group->aborted;
	}
}

static void add_members(struct job_groups *groups, const struct job_view *job)
{
	size_t count = 0, index = 0;

	vec_for_each (trainer, &job->trainers)
		count += (*trainer)->process->state.torch.groups.len;

	sort_key *keys = xreallocarray(NULL, count, sizeof(*keys));
	uint32_t *places = xreallocarray(NULL, count, sizeof(*places));
	vec_for_each (trainer, &job->trainers) {
		survey_trainer(*trainer);
		vec_for_each (group, &(*trainer)->process->state.torch.groups) {
			keys[index] = key_of_member(group, index);
			index++;
		}
	}
	sort_keys(keys, count);
	for (size_t place = 0; place < count; place++)
		places[(uint32_t)keys[place]] = place;
	free(keys);
	vec_reserve(&groups->members, count);
	groups->members.len = count;
	index = 0;
	vec_for_each (each, &job->trainers) {
		const struct seen_process *process = (*each)->process;

		vec_for_each (group, &process->state.torch.groups)
			groups->members.items[places[index++]] =
				(struct group_member){ group, *each,
						       .work = standing_work(group, process->run) };
	}
	free(places);
}

static bool is_better_waiter(const struct torch_work *work, const struct torch_work *best)
{
	return (COMPARE(work_may_be_p2p(work), work_may_be_p2p(best)) ?: COMPARE(work_may_be_p2p(work) ? 0 : work->number, work_may_be_p2p(best) ? 0 : best->number) ?:
		COMPARE(!work_may_be_running(work), !work_may_be_running(best))) < 0;
}

static void keep_older(const struct group_member **oldest, const struct group_member *member)
{
	if (!*oldest || member->work->age_ns > (*oldest)->work->age_ns)
		*oldest = member;
}

static void survey_group(struct group_view *group)
{
	for_each_group_member (member, group) {
		struct trainer_process *trainer = member->trainer;

		member->group = group;
		group->aborted |= member->state->aborted;
		if (!member->work)
			continue;
		keep_older(work_may_be_running(member->work) ? &trainer->running : &trainer->queued,
			   member);
		if (!group->waiter || is_better_waiter(member->work, group->waiter->work))
			group->waiter = member;
	}
}

static void mark_peer_waiters(const struct group_view *group)
{
	bool lacks_rank = false;

	if (!group->waiter || work_may_be_p2p(group->waiter->work))
		return;
	for_each_group_member (member, group)
		lacks_rank |= member->work ? !work_may_be_running(member->work)
					   : group_member_lags(member);
	for_each_group_member (member, group)
		member->trainer->awaits_peer |= lacks_rank && member->work &&
						member->trainer->running == member &&
						work_has_started(member->work);
}

void groups_build(struct job_groups *groups, const struct job_view *job)
{
	struct group_view *group = NULL;

	*groups = (struct job_groups){ 0 };
	add_members(groups, job);
	vec_for_each (member, &groups->members) {
		if (!group || group->members->state->id != member->state->id) {
			group = vec_push(&groups->groups);
			group->members = member;
		}
		group->member_count++;
	}
	vec_for_each (each, &groups->groups)
		survey_group(each);
	vec_for_each (each, &groups->groups)
		mark_peer_waiters(each);
}

void groups_free(struct job_groups *groups)
{
	vec_free(&groups->members);
	vec_free(&groups->groups);
}

static int compare_rank(const void *rank, const void *member)
{
	return COMPARE(*(const int *)rank, ((const struct group_member *)member)->state->rank);
}

struct group_member *group_member_at(const struct group_view *group, int rank)
{
	return bsearch(&rank, group->members, group->member_count, sizeof(*group->members),
		       compare_rank);
}

const struct process_group *group_of_comm(const struct process_state *process, uint64_t comm)
{
	vec_for_each (group, &process->torch.groups) {
		if (comm && group->comm == comm)
			return group;
	}
	return NULL;
}
