/*
 * All ranks leave a collective at about the same moment, so the one that spent the least time
 * inside it was the last to arrive. That needs no common clock, and holds however far the CPUs run
 * ahead of the GPUs.
 */
#include "analysis/lateness.h"
#include "analysis/late_group.h"
#include <math.h>
#include <string.h>

enum {
	MIN_LATE_ROTATING = 6,
	MIN_LATE_SLIGHTLY = 10,
};

/* The share of the time that the others must lose, and of that loss which one rank must cause. */
static const double MIN_LOSS_ROTATING = 0.2, MIN_BLAME = 0.7;
/*
 * The same for a node's suspects. In a tree, the GPUs of the nodes above them show nothing for as
 * long as they are late. So jitter that hits every node alike is seen mostly in the leaves.
 */
static const double MIN_LOSS_SHARED = 0.2, MIN_BLAME_SHARED = 0.9;
/* For delays too short to be seen one by one, which only their sum shows. */
static const double MIN_STEADY_LOSS = 0.25, MIN_STEADY_DELAY_NS = 2e6, MIN_DEVIATIONS = 4;

/*
 * For delays that are shorter than the transfer. A few ranks must each cost this share of the time,
 * in this share of the collectives, and this many times more than any other rank.
 */
static const double MIN_SLIGHT_LOSS = 0.08, MIN_SLIGHT_OFTEN = 0.7, MIN_SLIGHT_LEAD = 3;

/* ---- Shares of the time ---- */

/* Those with at least `least_ns` against them or, if only as suspects, `least_shared_ns`. */
static void name_culprits(struct lateness *result, double least_ns, double least_shared_ns)
{
	for (struct late_tally *blame = result->blames; blame < result->blames + result->count;
	     blame++) {
		blame->is_culprit =
			blame->ns &&
			blame->ns >= (late_tally_is_shared(blame) ? least_shared_ns : least_ns);
		result->has_culprits |= blame->is_culprit;
	}
}

/* The median rank's share inside. As for one collective, the suspects stand for one rank. */
static double usual_share(struct late_group *group)
{
	size_t told = 0;
	bool has_suspects = false;

	for (size_t rank = 0; rank < group->result.count; rank++) {
		struct rank_timing room;
		const struct rank_timing *timing = timing_rest(group->result.ranks[rank], &room);

		if (timing->suspect_ns > timing->sampled_ns / 2)
			has_suspects = true;
		else if (timing_is_told(timing))
			group->scratch[told++] = (double)timing->inside_ns / timing->sampled_ns;
	}
	return told ? padded_median(group->scratch, told, told + has_suspects) : 0;
}

/* If the shares of time inside collectives show culprits, they replace the blames. */
static void judge_shares(struct late_group *group)
{
	struct lateness *result = &group->result;
	double usual = usual_share(group);
	size_t late = 0;

	for (size_t rank = 0; rank < result->count; rank++) {
		struct rank_timing room;
		const struct rank_timing *timing = timing_rest(result->ranks[rank], &room);
		double suspect = (double)timing->suspect_ns / timing->sampled_ns;
		double own =
			(double)(timing->inside_ns + timing->elsewhere_ns) / timing->sampled_ns -
			suspect;
		double loss = usual - own, noise = sqrt(0.5 / timing->samples);

		if (own < usual / 2 && loss >= MAX(MIN_STEADY_LOSS, MIN_DEVIATIONS * noise) &&
		    timing_collectives(timing) >= MIN_LATE &&
		    loss * timing->sampled_ns >= MIN_STEADY_DELAY_NS * timing_collectives(timing))
			group->delays[late++] =
				(struct delay){ rank, loss, own + suspect >= usual / 2 };
	}
	if (!late_group_may_blame(group, late))
		return;
	memset(result->blames, 0, result->count * sizeof(*result->blames));
	result->all = (struct late_tally){ 0 };
	result->collectives = timing_collectives(result->ranks[group->delays->rank]);
	result->time_ns = timing_without_stall(result->ranks[group->delays->rank]).sampled_ns;
	for (size_t i = 0; i < late; i++)
		group->delays[i].ns *= result->time_ns;
	late_group_blame(group, result, late, 0);
	name_culprits(result, 0, 0);
}

/* ---- Verdicts ---- */

/*
 * How long a rank seems to be inside depends a little on its place in a tree, and on what its
 * buffers hold when its kernel ends. So such a delay counts only if it is rare among the ranks.
 */
static void judge_slight_delays(struct late_group *group)
{
	struct lateness *result = &group->result;
	double least = INFINITY, others = 0;
	size_t late = 0;

	for (struct late_tally *each = group->slight; each < group->slight + result->count;
	     each++) {
		each->is_culprit = each->ns >= MIN_SLIGHT_LOSS * result->time_ns &&
				   each->times >= MAX(MIN_LATE_SLIGHTLY,
						      MIN_SLIGHT_OFTEN * result->collectives);
		late += each->is_culprit;
		least = each->is_culprit ? MIN(least, each->ns) : least;
		others = each->is_culprit ? others : MAX(others, each->ns);
	}
	if (!late || 3 * late > result->count || least < MIN_SLIGHT_LEAD * others ||
	    group->hides_children)
		return;
	result->all = (struct late_tally){ 0 };
	for (size_t rank = 0; rank < result->count; rank++) {
		result->blames[rank] = group->slight[rank];
		result->blames[rank].ns = MAX(group->slight[rank].ns, 0);
		if (result->blames[rank].ns > result->all.ns)
			result->all = result->blames[rank];
	}
	result->has_culprits = true;
}

/* One that is older than the slow collectives that are kept still shows in the totals. */
static void judge_old_stall(struct late_group *group)
{
	const struct lateness *result = &group->result;
	size_t waited = 0, late = 0;

	for (size_t rank = 0; rank < result->count; rank++) {
		const struct rank_timing *timing = result->ranks[rank];

		if (!timing_has_stall(timing) ||
		    timing->slow_ns + timing->stall_ns > timing->sampled_ns)
			continue;
		waited += timing->stall_inside_ns >= 0.8 * timing->stall_ns;
		if (timing->stall_absent_ns >= 0.8 * timing->stall_ns)
			group->delays[late++] = (struct delay){ rank, timing->stall_ns, false };
	}
	if (2 * waited >= result->count)
		late_group_blame(group, &group->pauses, late, 1);
}

static struct lateness conclude_pauses(struct lateness pauses)
{
	pauses.is_pause = true;
	for (size_t rank = 0; pauses.blames && rank < pauses.count; rank++) {
		pauses.time_ns = MAX(pauses.time_ns, pauses.ranks[rank]->sampled_ns);
		pauses.collectives =
			MAX(pauses.collectives, timing_collectives(pauses.ranks[rank]));
	}
	if (pauses.blames)
		name_culprits(&pauses, MIN_PAUSE_NS, MIN_PAUSE_NS);
	return pauses;
}

static void weigh_blames(struct lateness *result)
{
	const struct late_tally *all = &result->all;

	if (all->times >= MIN_LATE && all->ns >= MIN_LOSS * result->time_ns)
		name_culprits(result, MIN_BLAME * all->ns,
			      MAX(MIN_BLAME_SHARED * all->ns, MIN_LOSS_SHARED * result->time_ns));
	if (result->has_culprits || all->times < MIN_LATE_ROTATING ||
	    all->ns < MIN_LOSS_ROTATING * result->time_ns)
		return;
	double least_ns = all->ns / (4 * result->count);
	name_culprits(result, least_ns, least_ns);
	result->rotating = result->has_culprits;
}

static size_t count_hosts(const struct rank_timing *const *ranks, size_t count)
{
	size_t hosts = 1;

	for (size_t rank = 1; rank < count; rank++)
		hosts += strcmp(ranks[rank]->who.host, ranks[rank - 1]->who.host) != 0;
	return hosts;
}

static bool hides_children(const struct rank_timing *const *ranks, size_t count)
{
	double inside = 0, not_ring = 0;
	bool any_old = false;

	for (size_t rank = 0; rank < count; rank++) {
		inside += ranks[rank]->inside_ns;
		not_ring += ranks[rank]->inside_not_ring_ns;
		any_old |= ranks[rank]->node == NOT_KNOWN;
	}
	return any_old && not_ring > inside / 10;
}

struct late_verdicts lateness_of_gpus(const struct rank_timing *const *ranks, size_t count)
{
	struct late_group group = { { ranks, count,
				      .blames = xcalloc(count, sizeof(struct late_tally)) },
				    .pauses = { ranks, .count = count },
				    .hides_children = hides_children(ranks, count) };

	if (group.hides_children && count < (size_t)ranks[0]->comm_size &&
	    count_hosts(ranks, count) < (size_t)ranks[0]->comm_nodes)
		/* The late one may be on a host that is not here. */
		return (struct late_verdicts){ group.result, group.pauses };
	group.scratch = xcalloc(count, sizeof(*group.scratch));
	group.delays = xcalloc(count, sizeof(*group.delays));
	group.slight = xcalloc(count, sizeof(*group.slight));
	late_group_judge_collectives(&group);
	weigh_blames(&group.result);
	if (!group.result.has_culprits)
		judge_shares(&group);
	if (!group.result.has_culprits)
		judge_slight_delays(&group);
	if (!group.pauses.blames)
		judge_old_stall(&group);
	free(group.slight);
	free(group.delays);
	free(group.scratch);
	return (struct late_verdicts){ group.result, conclude_pauses(group.pauses) };
}

/*
 * Hosts count their gaps apart, and two that have one at once lose that time once. So the loss is
 * taken to be that of the worst host.
 */
struct late_verdicts lateness_of_calls(const struct rank_timing *const *ranks, size_t count)
{
	struct lateness result = { ranks, count, xcalloc(count, sizeof(struct late_tally)),
				   .by_calls = true };
	struct lateness pauses = { ranks, count, .by_calls = true };
	struct late_tally on_host = { 0 };

	for (size_t rank = 0; rank < count; rank++) {
		struct rank_timing room;
		const struct rank_timing *timing = timing_rest(ranks[rank], &room);

		if (rank && strcmp(timing->who.host, ranks[rank - 1]->who.host) != 0)
			on_host = (struct late_tally){ 0 };

		double pause_ns = ranks[rank]->called_late_ns -
				  (timing->late_calls > 1 ? timing->called_late_ns : 0);
		if (pause_ns >= MIN_PAUSE_NS && timing_collectives(timing) >= PAUSE_RARITY) {
			pauses.blames = pauses.blames ?: xcalloc(count, sizeof(*pauses.blames));
			late_tally_add(&pauses.blames[rank], 1, pause_ns);
			late_tally_add(&pauses.all, 1, pause_ns);
		}
		if (!timing->late_calls)
			continue;
		result.blames[rank] =
			(struct late_tally){ timing->late_calls, .ns = timing->called_late_ns };
		on_host.times += timing->late_calls;
		on_host.ns += timing->called_late_ns;
		result.all = on_host.ns > result.all.ns ? on_host : result.all;
		result.time_ns = MAX(result.time_ns, timing->sampled_ns);
		result.collectives = MAX(result.collectives, timing_collectives(timing));
	}
	result.collectives = MAX(result.collectives, result.all.times);
	weigh_blames(&result);
	return (struct late_verdicts){ result, conclude_pauses(pauses) };
}
