/* Ranks that hang because they made different calls. */
#include "analysis/hang/differences.h"
#include "analysis/hang/links.h"
#include <inttypes.h>

/*
 * Finds the GPU that many pairs of ranks have in common. It starts with both ranks of the first
 * pair, and drops each that a later pair lacks.
 */
struct common {
	const struct member *members[2];
	bool started;
};

static void common_add(struct common *common, const struct member *a, const struct member *b)
{
	if (!common->started) {
		*common = (struct common){ { a, b }, true };
		return;
	}
	for (size_t i = 0; i < ARRAY_LEN(common->members); i++) {
		if (common->members[i] && common->members[i]->gpu != a->gpu &&
		    common->members[i]->gpu != b->gpu)
			common->members[i] = NULL;
	}
}

/* The one rank that is in every pair; NULL if both are, or neither. */
static const struct member *common_one(const struct common *common)
{
	return common->members[0] && common->members[1] ? NULL : common->members[0] ?: common->members[1];
}

/* Whether a third rank is in the same collective as this one, and agrees with it. */
static bool agrees_with_third_rank(const struct member *member, const struct member *disputed)
{
	for_each_end (end, member->comm) {
		if (end->member == member && end->peer != disputed && end->other && !end->op->p2p &&
		    !end->mismatched && !end->op->finished && end->op->base == end->other->op->base)
			return true;
	}
	return false;
}

static struct phrase position_phrase(const struct end *end)
{
	const struct nccl_op *op = end->op;
	struct phrase what = operation_phrase(end);

	if (!op->steps)
		return phrase("rank %d has finished at step %" PRIu64, member_number(end->member),
			      op->base);
	if (!op->p2p && counts_align(end->member, end->other->member))
		what = phrase("collective %" PRIu64 ", %s", op->op_count / 2 + 1, what.text);
	return phrase("rank %d %s %s, as steps %" PRIu64 " to %" PRIu64, member_number(end->member),
		      op->finished ? "has finished" : "is in", what.text, op->base,
		      op_limit(end->op));
}

static const char mismatch_advice[] =
	"Compare the calls, counts and types of these ranks: look for a branch on the rank, or a tensor whose shape depends on the data.";

/* What a setting would have to affect for the two ends to differ as they do. */
static unsigned disputed_effects(const struct end *end)
{
	const struct nccl_op *a = end->op, *b = end->other->op;

	/* One has no such operation: the connection is in only one rank's ring or tree. */
	if (a->base >= op_limit(b) || b->base >= op_limit(a))
		return AFFECTS_ALGORITHM | AFFECTS_STEPS;
	if (!a->p2p && a->function != b->function)
		return 0;
	if (!a->p2p && a->algorithm != b->algorithm)
		return AFFECTS_ALGORITHM;
	return a->protocol != b->protocol ? AFFECTS_PROTOCOL : AFFECTS_STEPS;
}

static bool settings_disagree(struct verdict *verdict, const struct communicator *comm)
{
	dispute_list disputes = { 0 };

	for_each_end (end, comm) {
		if (end->mismatched && end->op->send)
			*vec_push(&disputes) =
				(struct dispute){ end->member->process, end->other->member->process,
						  disputed_effects(end) };
	}

	bool found = blame_setting(verdict, comm, &disputes);
	vec_free(&disputes);
	return found;
}

static const char *advice_for(const struct end *end)
{
	unsigned effects = disputed_effects(end);

	return effects == AFFECTS_ALGORITHM || effects == AFFECTS_PROTOCOL
		       ? "NCCL has tuned one call differently on these ranks. Compare the counts that they pass, and then their settings, tuner plugins and CPUs."
		       : mismatch_advice;
}

/*
 * The culprit is the rank that is in every mismatched pair. If there is only one pair, it is the
 * rank that no third one agrees with. Failing that, all are candidates.
 */
static bool links_disagree(struct verdict *verdict, const struct communicator *comm)
{
	struct common common = { 0 };
	const struct end *shown = NULL;

	for_each_end (end, comm) {
		if (!end->mismatched || !end->op->send)
			continue;
		common_add(&common, end->member, end->other->member);
		if (!shown || shown->member != end->member || shown->peer != end->peer)
			add_evidence(verdict, "on channel %d, %s; %s", end->op->channel,
				     position_phrase(end).text, position_phrase(end->other).text);
		shown = end;
	}
	if (!shown)
		return false;
	verdict->comm = comm;
	if (settings_disagree(verdict, comm))
		return true;

	const struct member *odd = common_one(&common), *a = common.members[0],
			    *b = common.members[1];
	if (a && b && agrees_with_third_rank(a, b) != agrees_with_third_rank(b, a))
		odd = agrees_with_third_rank(a, b) ? b : a;
	if (odd) {
		name_gpu(verdict, &verdict->finding.culprits, odd->gpu);
		conclude(verdict, FINDING_HUNG_MISMATCH, advice_for(shown),
			 "%s disagrees with its peers on the operation or its size",
			 ranks_phrase(&verdict->finding.culprits).text);
		return true;
	}
	for_each_end (end, comm) {
		if (end->mismatched)
			name_gpu(verdict, &verdict->finding.candidates, end->member->gpu);
	}
	conclude(verdict, FINDING_HUNG_MISMATCH, advice_for(shown),
		 "%s disagree on the operation or its size",
		 ranks_phrase(&verdict->finding.candidates).text);
	return true;
}

/*
 * A kind of collective that the member has launched more often than the leader, which has the most
 * launches in all; or NOT_KNOWN. Ranks that make the same calls are at different points of one
 * sequence, so there is no such kind. Counts that are still moving are not compared.
 */
static int extra_function(const struct member *member, const struct member *leader)
{
	for (int i = 0; i < FUNC_COLLECTIVE_COUNT && !member->state->moved && !leader->state->moved;
	     i++) {
		if (member->state->launched[i] > leader->state->launched[i])
			return i;
	}
	return NOT_KNOWN;
}

/* The smaller side is the culprit, and in a tie all are candidates. */
static bool counts_disagree(struct verdict *verdict, const struct communicator *comm)
{
	const struct member *leader = comm->members, *example = NULL;
	size_t differing = 0;

	for_each_member (member, comm) {
		if (!member->state->has_launched || comm->ambiguous)
			return false;
		leader = member->launches > leader->launches ? member : leader;
	}
	for_each_member (member, comm) {
		if (extra_function(member, leader) != NOT_KNOWN) {
			example = member;
			differing++;
		}
	}
	if (!example)
		return false;
	verdict->comm = comm;

	int function = extra_function(example, leader);
	add_evidence(verdict,
		     "rank %d has launched %" PRIu64 " %s in %" PRIu64
		     " collectives; rank %d, %" PRIu64 " in %" PRIu64,
		     member_number(example), example->state->launched[function],
		     nccl_function_name(function), example->launches, member_number(leader),
		     leader->state->launched[function], leader->launches);
	bool tie = 2 * differing == comm->member_count, few = 2 * differing < comm->member_count;
	struct rank_list *list = tie ? &verdict->finding.candidates : &verdict->finding.culprits;
	for_each_member (member, comm) {
		if (tie || few == (extra_function(member, leader) != NOT_KNOWN))
			name_gpu(verdict, list, member->gpu);
	}
	conclude(verdict, FINDING_HUNG_MISMATCH, mismatch_advice, "%s called %s",
		 ranks_phrase(list).text,
		 tie ? "different collectives" : "another collective than the other ranks");
	return true;
}

bool rule_mismatch(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;

	vec_for_each (comm, &job->comms) {
		if (links_disagree(verdict, *comm) ||
		    ((job->stuck || !job->moving) && counts_disagree(verdict, *comm)))
			return true;
	}
	return false;
}
