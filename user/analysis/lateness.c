/*
 * All ranks leave a collective at about the same moment, so the one that spent the least time
 * inside it was the last to arrive. That needs no common clock, and holds however far the CPUs run
 * ahead of the GPUs.
 */
#include "analysis/lateness.h"
#include "base/quantile.h"
#include <math.h>
#include <string.h>

enum {
	/* A single sample proves no wait, however much time it stands for. */
	MIN_PROVEN_US = 6000,
	MIN_LATE_ROTATING = 6,
	MIN_LATE_SLIGHTLY = 10,
	/* A pause is rare: at most so many, in at most one collective of so many. */
	MAX_PAUSES = MIN_LATE - 1,
	PAUSE_RARITY = 8,
	PAUSE_TIMES_OTHERS = 4, /* and this much longer than any other delay */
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
static const double MIN_PAUSE_NS = 250e6;

/* A rank that is late for one collective, or steadily. */
struct delay {
	size_t rank;
	double ns;
	bool is_shared;
};

struct group {
	struct lateness result, pauses;
	bool hides_children; /* it has trees, as release 0.1.0 saw them: see rank_timing's `node` */
	/* Each has room for every rank. */
	double *scratch;
	struct delay *delays;
	struct late_tally
		*slight; /* by how much it was inside less than the median rank, however little */
	uint64_t stall_index; /* of the one collective that is left out as a stall, or UINT64_MAX */
};

/* Of `total` values, of which those not given are 0. The upper one, so of two the waiter's. */
static double median(double *values, size_t count, size_t total)
{
	size_t zeros = total - count;

	return total / 2 < zeros ? 0 : select_value(values, count, total / 2 - zeros);
}

/* A rank that may have waited for its children is named only if no other host could be at fault. */
static bool may_blame(const struct group *group, size_t count)
{
	const struct rank_timing *const *ranks = group->result.ranks;

	for (size_t i = 1; group->hides_children && i < count; i++) {
		if (strcmp(ranks[group->delays[i].rank]->who.host,
			   ranks[group->delays[0].rank]->who.host) != 0)
			return false;
	}
	if (group->hides_children && count > 1 &&
	    count > (size_t)ranks[0]->comm_size / MAX(ranks[0]->comm_nodes, 1))
		return false;
	return count > 0;
}

static double worst_delay(const struct group *group, size_t count)
{
	double worst = 0;

	for (size_t i = 0; i < count; i++)
		worst = MAX(worst, group->delays[i].ns);
	return worst;
}

/* `times` is 1 for one delay, and 0 for a sum of them. */
static void add_to_tally(struct late_tally *tally, uint64_t times, double ns)
{
	tally->times += times;
	tally->ns += ns;
	tally->longest_ns = MAX(tally->longest_ns, times * ns);
	tally->squares += times * ns * ns;
}

/* Holds the first `count` delays against their ranks. */
static void add_blames(struct group *group, struct lateness *verdict, size_t count, uint64_t times)
{
	if (!may_blame(group, count))
		return;
	verdict->blames = verdict->blames ?: xcalloc(verdict->count, sizeof(*verdict->blames));
	for (const struct delay *delay = group->delays; delay < group->delays + count; delay++) {
		add_to_tally(&verdict->blames[delay->rank], times, delay->ns);
		verdict->blames[delay->rank].shared_ns += delay->is_shared ? delay->ns : 0;
	}
	add_to_tally(&verdict->all, times, worst_delay(group, count));
}

/* ---- Slow collectives, one by one ---- */

/* One rank's way through one. It is a copy of what is needed, since a large job has millions. */
struct passage {
	uint64_t index;
	uint32_t rank; /* in the group */
	uint32_t outside_us, inside_us, untold_us, suspect_us, elsewhere_us;
	bool proven;
};

typedef VEC(struct passage) passage_list;

/* By index, a byte at a time. Indexes lie close together, so this mostly takes one pass. */
static void sort_passages(passage_list *seen)
{
	uint64_t least = UINT64_MAX, most = 0;

	vec_for_each (each, seen) {
		least = MIN(least, each->index);
		most = MAX(most, each->index);
	}
	for (int shift = 0; seen->len && shift < 64 && (most - least) >> shift; shift += 8) {
		struct passage *sorted = xreallocarray(NULL, seen->len, sizeof(*sorted));
		size_t starts[257] = { 0 };

		vec_for_each (each, seen)
			starts[1 + (uint8_t)((each->index - least) >> shift)]++;
		for (int byte = 0; byte < 256; byte++)
			starts[byte + 1] += starts[byte];
		vec_for_each (each, seen)
			sorted[starts[(uint8_t)((each->index - least) >> shift)]++] = *each;
		free(seen->items);
		seen->items = sorted;
		seen->capacity = seen->len;
	}
}

/* For how long the median rank waited in the collective; 0 unless it is sure to have. */
static double usual_wait(struct group *group, const struct passage *seen, size_t count)
{
	size_t proven = 0, told = 0, total = group->result.count;
	bool has_suspects = false;

	for (const struct passage *each = seen; each < seen + count; each++) {
		proven += each->proven;
		if (each->proven || each->untold_us + each->suspect_us < MIN_PROVEN_US) {
			group->scratch[told++] = each->inside_us;
			continue;
		}
		total--;
		has_suspects |= each->suspect_us > each->untold_us;
	}
	total += has_suspects; /* they stand for one rank that is late */
	return proven && 2 * proven >= total ? median(group->scratch, told, total) : 0;
}

/* The time that those who waited had spent in other calls before. */
static double usual_elsewhere(struct group *group, const struct passage *seen, size_t count)
{
	size_t proven = 0;

	for (const struct passage *each = seen; each < seen + count; each++) {
		if (each->proven)
			group->scratch[proven++] = each->elsewhere_us;
	}
	return select_value(group->scratch, proven, (proven - 1) / 2);
}

/* Lists the ranks that were late for it in `delays`, and returns their number. */
static size_t judge_collective(struct group *group, const struct passage *seen, size_t count,
			       bool is_first_look)
{
	double wait = usual_wait(group, seen, count), elsewhere = -1;
	size_t late = 0;

	for (const struct passage *each = seen; wait && each < seen + count; each++) {
		double own = (double)each->inside_us + each->untold_us;
		double slight_us = wait - own - each->suspect_us - each->elsewhere_us;

		if (is_first_look && slight_us * NS_PER_US < MIN_PAUSE_NS) {
			group->slight[each->rank].ns +=
				MIN(slight_us, each->outside_us) * NS_PER_US;
			group->slight[each->rank].times +=
				MIN(slight_us, each->outside_us) >= MIN_PROVEN_US;
		}
		if (each->elsewhere_us && own < wait / 2) {
			elsewhere = elsewhere < 0 ? usual_elsewhere(group, seen, count) : elsewhere;
			own += MAX(0, each->elsewhere_us - elsewhere);
		}
		/* It must have been seen outside: a gap in its samples also shortens the rest. */
		if (own < wait / 2 && each->outside_us + each->suspect_us >= (wait - own) / 2)
			group->delays[late++] =
				(struct delay){ each->rank, (wait - own) * NS_PER_US,
						.is_shared = own + each->suspect_us >= wait / 2 ||
							     each->outside_us < (wait - own) / 2 };
	}
	return late;
}

/* A single wait that is longer than all others together is a pause, and says nothing of a habit. */
static double find_stall(struct group *group, const passage_list *seen)
{
	double longest = 0, all = 0;
	uint64_t index = 0;

	for (size_t first = 0, end = 0; first < seen->len; first = end) {
		double wait = 0;

		for (; end < seen->len && seen->items[end].index == seen->items[first].index; end++)
			wait = MAX(wait, (double)seen->items[end].inside_us * NS_PER_US);
		all += wait;
		index = wait > longest ? seen->items[first].index : index;
		longest = MAX(longest, wait);
	}

	bool is_stall = longest >= LEAST_STALL_NS && longest > all / 2;
	group->stall_index = is_stall ? index : UINT64_MAX;
	return is_stall ? longest : 0;
}

/* The passages of one collective. */
struct long_delay {
	const struct passage *seen;
	size_t count;
};

typedef VEC(struct long_delay) long_delay_list;

/* Those that are rare, and far beyond the rest, are pauses. The others are a habit like any. */
static void judge_long_delays(struct group *group, const long_delay_list *delays)
{
	struct lateness *result = &group->result;
	bool are_rare =
		delays->len <= MAX_PAUSES && delays->len * PAUSE_RARITY <= result->collectives;
	double least_ns = PAUSE_TIMES_OTHERS * result->all.longest_ns;

	vec_for_each (each, delays) {
		size_t late = judge_collective(group, each->seen, each->count, false);
		double worst = worst_delay(group, late);

		if (each->seen->index == group->stall_index) {
			add_blames(group, &group->pauses,
				   result->collectives >= MIN_LATE ? late : 0, 1);
		} else if (are_rare && worst >= least_ns) {
			add_blames(group, &group->pauses, late, 1);
			result->time_ns -= MIN(worst, 0.99 * result->time_ns);
		} else {
			add_blames(group, result, late, 1);
		}
	}
}

static void judge_slow_collectives(struct group *group)
{
	struct lateness *result = &group->result;
	passage_list seen = { 0 };
	long_delay_list long_delays = { 0 };

	for (size_t rank = 0; rank < result->count; rank++)
		seen.capacity += result->ranks[rank]->slow.len;
	seen.items = xreallocarray(NULL, seen.capacity + 1, sizeof(*seen.items));
	for (size_t rank = 0; rank < result->count; rank++) {
		const struct rank_timing *timing = result->ranks[rank];

		for (size_t i = 0; i < timing->slow.len; i++) {
			const struct slow_collective *slow = &timing->slow.items[i];

			if (!i || slow->index > slow[-1].index)
				seen.items[seen.len++] = (struct passage){
					slow->index,	    rank,
					slow->outside_us,   slow->inside_us,
					slow->untold_us,    slow->suspect_us,
					slow->elsewhere_us, slow->proven_us >= MIN_PROVEN_US
				};
		}
		group->scratch[rank] = timing->slow_ns;
	}
	result->time_ns = median(group->scratch, result->count, result->count);
	sort_passages(&seen);
	result->time_ns -= MIN(find_stall(group, &seen), 0.99 * result->time_ns);
	for (size_t first = 0, end = 0; first < seen.len; first = end) {
		while (end < seen.len && seen.items[end].index == seen.items[first].index)
			end++;

		size_t late =
			end - first <= result->count
				? judge_collective(group, &seen.items[first], end - first, true)
				: 0;
		if (worst_delay(group, late) >= MIN_PAUSE_NS)
			*vec_push(&long_delays) =
				(struct long_delay){ &seen.items[first], end - first };
		else if (seen.items[first].index != group->stall_index)
			add_blames(group, result, late, 1);
	}
	if (seen.len)
		result->collectives = seen.items[seen.len - 1].index - seen.items[0].index + 1;
	judge_long_delays(group, &long_delays);
	vec_free(&long_delays);
	vec_free(&seen);
}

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
static double usual_share(struct group *group)
{
	size_t told = 0;
	bool has_suspects = false;

	for (size_t rank = 0; rank < group->result.count; rank++) {
		const struct rank_timing rest = timing_without_stall(group->result.ranks[rank]),
					 *timing = &rest;

		if (timing->suspect_ns > timing->sampled_ns / 2)
			has_suspects = true;
		else if (timing_is_told(timing))
			group->scratch[told++] = (double)timing->inside_ns / timing->sampled_ns;
	}
	return told ? median(group->scratch, told, told + has_suspects) : 0;
}

/* If the shares of time inside collectives show culprits, they replace the blames. */
static void judge_shares(struct group *group)
{
	struct lateness *result = &group->result;
	double usual = usual_share(group);
	size_t late = 0;

	for (size_t rank = 0; rank < result->count; rank++) {
		const struct rank_timing rest = timing_without_stall(result->ranks[rank]),
					 *timing = &rest;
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
	if (!may_blame(group, late))
		return;
	memset(result->blames, 0, result->count * sizeof(*result->blames));
	result->all = (struct late_tally){ 0 };
	result->collectives = timing_collectives(result->ranks[group->delays->rank]);
	result->time_ns = timing_without_stall(result->ranks[group->delays->rank]).sampled_ns;
	for (size_t i = 0; i < late; i++)
		group->delays[i].ns *= result->time_ns;
	add_blames(group, result, late, 0);
	name_culprits(result, 0, 0);
}

/* ---- Verdicts ---- */

/*
 * How long a rank seems to be inside depends a little on its place in a tree, and on what its
 * buffers hold when its kernel ends. So such a delay counts only if it is rare among the ranks.
 */
static void judge_slight_delays(struct group *group)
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
static void judge_old_stall(struct group *group)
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
		add_blames(group, &group->pauses, late, 1);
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
	struct group group = { { ranks, count,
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
	judge_slow_collectives(&group);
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
 * Hosts count their pauses apart, and two that pause at once lose that time once. So the loss is
 * taken to be that of the worst host.
 */
struct late_verdicts lateness_of_calls(const struct rank_timing *const *ranks, size_t count)
{
	struct lateness result = { ranks, count, xcalloc(count, sizeof(struct late_tally)),
				   .by_calls = true };
	struct lateness pauses = { ranks, count, .by_calls = true };
	struct late_tally on_host = { 0 };

	for (size_t rank = 0; rank < count; rank++) {
		const struct rank_timing rest = timing_without_stall(ranks[rank]), *timing = &rest;

		if (rank && strcmp(timing->who.host, ranks[rank - 1]->who.host) != 0)
			on_host = (struct late_tally){ 0 };

		double pause_ns = ranks[rank]->called_late_ns -
				  (timing->late_calls > 1 ? timing->called_late_ns : 0);
		if (pause_ns >= MIN_PAUSE_NS && timing_collectives(timing) >= PAUSE_RARITY) {
			pauses.blames = pauses.blames ?: xcalloc(count, sizeof(*pauses.blames));
			add_to_tally(&pauses.blames[rank], 1, pause_ns);
			add_to_tally(&pauses.all, 1, pause_ns);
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
