/* Splits and shrinks that only some ranks of their parent have called. */
#include "analysis/hang/parties.h"
#include <string.h>

/* The communicator that the GPU is making from this parent, or NULL. */
static const struct member *child_of(const struct member *member)
{
	const struct gpu *gpu = member->gpu;

	for (size_t i = 0; gpu->is_initializing && i < gpu->member_count; i++) {
		const struct comm_state *child = gpu->members[i]->state;
		/* Release 0.1.0 recorded no parent. The largest is the likeliest. */
		bool is_guess = !member->state->key.order && !child->key.size &&
				member == gpu->members[0] && member->state->key.size;

		if (child->phase == PHASE_INITIALIZING && !child->moved &&
		    (is_guess || (child->parent && child->parent == member->hash)))
			return gpu->members[i];
	}
	return NULL;
}

/* A rank with NCCL_SPLIT_NOCOLOR takes part without making a communicator. Its stack tells. */
static bool is_in_split(const struct gpu *gpu)
{
	return gpu_cpu(gpu)->place == CPU_IN_NCCL &&
	       !strcmp(gpu_cpu(gpu)->function ?: "", "ncclCommSplit");
}

/* One look is enough to clear a rank, though not to say that it is stuck there. */
static bool may_be_in_split(const struct gpu *gpu)
{
	vec_for_each (thread, &gpu->process->state.stacks) {
		if (call_stack_find(thread->native, "ncclCommSplit"))
			return true;
	}
	return is_in_split(gpu);
}

/* Whether each is seen to be elsewhere, and so is not in the split without a colour. */
static bool are_placed(const party_list *parties)
{
	vec_for_each (party, parties) {
		if (!party->gpu->waiting && !gpu_cpu(party->gpu)->place &&
		    !party->process->state.stacks.len)
			return false;
	}
	return true;
}

/* A child has no size until every rank of its parent has given its colour. */
static bool awaits_colours(const struct member *member)
{
	const struct member *child = child_of(member);

	return child && !child->state->key.size;
}

static void conclude_split(struct verdict *verdict, const party_list *inside,
			   const party_list *outside)
{
	struct finding *finding = &verdict->finding;
	size_t size = verdict->comm->size;
	struct phrase parent = comm_phrase(verdict->comm);
	struct phrase in = add_side(verdict, "In the split", inside);
	struct phrase out = add_side(verdict, "Not in it", outside);
	bool others_wait = verdict->job->waits_in_cuda;

	vec_for_each (party, outside)
		others_wait |= party->gpu->waiting;
	vec_for_each (party, inside)
		party->gpu->waiting = true;
	finding->action = ACTION_FIX_PROGRAM;
	if (2 * inside->len > size) {
		name_parties(verdict,
			     outside->len == 1 || are_placed(outside) ? &finding->culprits
								      : &finding->candidates,
			     outside);
		verdict->blames_cpu = !others_wait;
		conclude(
			verdict, FINDING_SETUP_STALLED,
			"Every rank of a communicator must call ncclCommSplit, in PyTorch new_group(). See where this one is: {stacks}.",
			"%s never called the ncclCommSplit of %s that %s wait in", out.text,
			parent.text, in.text);
		return;
	}
	/* While the others are at their own work, they may only be late for it. */
	bool is_sure = others_wait && 2 * outside->len > size;
	name_parties(verdict, is_sure ? &finding->culprits : &finding->candidates, inside);
	if (2 * outside->len <= size)
		name_parties(verdict, &finding->candidates, outside);
	conclude(
		verdict, FINDING_SETUP_STALLED,
		"Every rank of a communicator must call ncclCommSplit, in PyTorch new_group(), even those that stay out of the new one: they pass NCCL_SPLIT_NOCOLOR.",
		"%s %s in an ncclCommSplit of %s that %s never called", in.text,
		inside->len == 1 ? "is" : "are", parent.text, out.text);
}

bool rule_split(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	const struct communicator *parent = NULL;
	party_list inside = { 0 }, outside = { 0 };

	vec_for_each (comm, &job->comms) {
		for_each_member (member, *comm)
			parent = parent ?: awaits_colours(member) ? *comm : NULL;
	}
	for (size_t i = 0; !parent && !job->moving && i < job->gpus.len; i++) {
		const struct gpu *gpu = job->gpus.items[i];

		if (is_in_split(gpu) && gpu->member_count == 1)
			parent = gpu->members[0]->comm;
	}
	if (!parent || parent->ambiguous)
		return false;

	bool is_over = false;
	for_each_member (member, parent) {
		is_over |= child_of(member) && !awaits_colours(member);
		add_party(child_of(member) || may_be_in_split(member->gpu) ? &inside : &outside,
			  member->gpu);
	}
	if (outside.len && !is_over) {
		verdict->comm = parent;
		conclude_split(verdict, &inside, &outside);
	}
	vec_free(&inside);
	vec_free(&outside);
	return verdict->finding.summary;
}

/* The parent's ranks that lie between two that have joined a shrink. */
struct shrink_search {
	party_list joined, gap, late;
	int next_rank; /* of the child, after the last that has joined */
	bool is_sure;
};

/*
 * A shrink keeps the order of the ranks. So if the child lacks ranks between two of its members,
 * they are among the parent's ranks between those two. The rest of these were to be left out.
 */
static void close_gap(struct shrink_search *search, int child_rank)
{
	size_t lacking = MAX(child_rank - search->next_rank, 0);

	for (size_t i = 0; lacking && i < search->gap.len; i++)
		*vec_push(&search->late) = search->gap.items[i];
	search->is_sure &= !lacking || lacking == search->gap.len;
	search->gap.len = 0;
	search->next_rank = child_rank + 1;
}

/* False unless its members that have a child all make one, in the parent's order. */
static bool search_shrink(const struct communicator *parent, struct shrink_search *search)
{
	const struct communicator *child = NULL;

	for_each_member (member, parent) {
		const struct member *made = child_of(member);

		if (!made) {
			add_party(&search->gap, member->gpu);
			continue;
		}
		if ((child && made->comm != child) || !made->state->key.size ||
		    made->rank < search->next_rank || made->comm->size >= parent->size)
			return false;
		child = made->comm;
		add_party(&search->joined, member->gpu);
		close_gap(search, made->rank);
	}
	if (!child)
		return false;
	close_gap(search, child->size);
	/* Where a split has lost a rank, that rank is dead, and no living one is late. */
	return search->late.len >= child->size - child->member_count && search->late.len;
}

static bool is_shrinking(const party_list *joined)
{
	vec_for_each (party, joined) {
		if (may_be_in_split(party->gpu))
			return false;
	}
	return true;
}

/* A program shrinks because a rank has died, so this comes before the rule that finds the dead. */
bool rule_shrink(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;

	for (size_t i = 0; i < verdict->job->comms.len && !finding->summary; i++) {
		const struct communicator *parent = verdict->job->comms.items[i];
		struct shrink_search search = { .is_sure = true };

		if (!parent->ambiguous && search_shrink(parent, &search) &&
		    is_shrinking(&search.joined)) {
			verdict->comm = parent;
			name_parties(verdict,
				     search.is_sure ? &finding->culprits : &finding->candidates,
				     &search.late);

			struct phrase in = add_side(verdict, "In the shrink", &search.joined);
			struct phrase out = add_side(verdict, "Not in it", &search.late);
			finding->action = ACTION_FIX_PROGRAM;
			conclude(
				verdict, FINDING_SETUP_STALLED,
				"Every rank that is to stay must call ncclCommShrink, with the same list. See where this one is: {stacks}.",
				"%s%s never called the ncclCommShrink of %s that %s wait%s in",
				search.is_sure ? "" : "at least one of ", out.text,
				comm_phrase(parent).text, in.text,
				search.joined.len == 1 ? "s" : "");
		}
		vec_free(&search.joined);
		vec_free(&search.gap);
		vec_free(&search.late);
	}
	return finding->summary;
}
