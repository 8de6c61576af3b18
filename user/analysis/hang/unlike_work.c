/* Hangs in which PyTorch's calls differ between the ranks, in kind or in size. */
#include "analysis/hang/torch_rules.h"
#include <inttypes.h>
#include <string.h>

/* The rank's call that has the number of its group's waiter, or NULL if it is not listed. */
static const struct torch_work *same_call(const struct group_member *member)
{
	uint64_t number = member->group->waiter->work->number;
	const struct torch_work *last = &member->state->last;

	vec_for_each (work, &member->state->pending) {
		if (!work_may_be_p2p(work) && work->number == number)
			return work->name ? work : NULL;
	}
	return !work_may_be_p2p(last) && last->number == number && last->name ? last : NULL;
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
		if (group->waiter && !work_may_be_p2p(group->waiter->work) &&
		    calls_differ(verdict, group))
			return true;
	}
	return false;
}
