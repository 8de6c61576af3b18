/* Goes through a communicator's slow collectives one by one, and tallies who was late for each. */
#include "analysis/late_group.h"
#include "analysis/passages.h"
#include "base/quantile.h"
#include <string.h>

/* ---- Tallies ---- */

double padded_median(double *values, size_t count, size_t total)
{
	size_t zeros = total - count;

	return total / 2 < zeros ? 0 : select_value(values, count, total / 2 - zeros);
}

bool late_group_may_blame(const struct late_group *group, size_t count)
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

static double worst_delay(const struct late_group *group, size_t count)
{
	double worst = 0;

	for (size_t i = 0; i < count; i++)
		worst = MAX(worst, group->delays[i].ns);
	return worst;
}

void late_tally_add(struct late_tally *tally, uint64_t times, double ns)
{
	tally->times += times;
	tally->ns += ns;
	tally->longest_ns = MAX(tally->longest_ns, times * ns);
	tally->squares += times * ns * ns;
}

void late_group_blame(struct late_group *group, struct lateness *verdict, size_t count,
		      uint64_t times)
{
	if (!late_group_may_blame(group, count))
		return;
	verdict->blames = verdict->blames ?: xcalloc(verdict->count, sizeof(*verdict->blames));
	for (const struct delay *delay = group->delays; delay < group->delays + count; delay++) {
		late_tally_add(&verdict->blames[delay->rank], times, delay->ns);
		verdict->blames[delay->rank].shared_ns += delay->is_shared ? delay->ns : 0;
	}
	late_tally_add(&verdict->all, times, worst_delay(group, count));
}

/* ---- Slow collectives ---- */

/* For how long the median rank waited in the collective; 0 unless it is sure to have. */
static double usual_wait(struct late_group *group, const struct passage *seen, size_t count)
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
	return proven && 2 * proven >= total ? padded_median(group->scratch, told, total) : 0;
}

/* The time that those who waited had spent in other calls before. */
static double usual_elsewhere(struct late_group *group, const struct passage *seen, size_t count)
{
	size_t proven = 0;

	for (const struct passage *each = seen; each < seen + count; each++) {
		if (each->proven)
			group->scratch[proven++] = each->elsewhere_us;
	}
	return select_value(group->scratch, proven, (proven - 1) / 2);
}

/* Lists the ranks that were late for it in `delays`, and returns their number. */
static size_t judge_collective(struct late_group *group, const struct passage *seen, size_t count,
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
static double find_stall(struct late_group *group, const struct passage_order *order)
{
	struct passed_collective longest = { 0 };
	uint32_t most_us = 0;
	double all_us = 0;

	/* Most jobs have no wait that is long enough, which is quicker to see rank by rank. */
	for (size_t rank = 0; rank < group->result.count; rank++) {
		const struct slow_collectives all = order->of_rank[rank];

		for (size_t place = 0; place < all.len; place++)
			most_us = MAX(most_us, slow_at(&all, place).inside_us);
	}
	for (size_t first = 0; most_us * NS_PER_US >= LEAST_STALL_NS && first < order->len;) {
		struct passed_collective one = passages_gather(order, first, group->result.count);

		all_us += one.longest_us;
		longest = one.longest_us > longest.longest_us ? one : longest;
		first += one.count;
	}

	bool is_stall =
		longest.longest_us * NS_PER_US >= LEAST_STALL_NS && longest.longest_us > all_us / 2;
	group->stall_index = is_stall ? longest.index : UINT64_MAX;
	return is_stall ? longest.longest_us * NS_PER_US : 0;
}

typedef VEC(struct passed_collective) collective_list;

/* Those that are rare, and far beyond the rest, are pauses. The others are a habit like any. */
static void judge_long_delays(struct late_group *group, const struct passage_order *order,
			      const collective_list *delays)
{
	struct lateness *result = &group->result;
	bool are_rare =
		delays->len <= MAX_PAUSES && delays->len * PAUSE_RARITY <= result->collectives;
	double least_ns = PAUSE_TIMES_OTHERS * result->all.longest_ns;

	vec_for_each (each, delays) {
		size_t count = passages_gather(order, each->first, each->count).count;
		size_t late = judge_collective(group, order->gathered, count, false);
		double worst = worst_delay(group, late);

		if (each->index == group->stall_index) {
			late_group_blame(group, &group->pauses,
					 result->collectives >= MIN_LATE ? late : 0, 1);
		} else if (are_rare && worst >= least_ns) {
			late_group_blame(group, &group->pauses, late, 1);
			result->time_ns -= MIN(worst, 0.99 * result->time_ns);
		} else {
			late_group_blame(group, result, late, 1);
		}
	}
}

void late_group_judge_collectives(struct late_group *group)
{
	struct lateness *result = &group->result;
	struct passage_order order = passages_order(result->ranks, result->count);
	collective_list long_delays = { 0 };

	for (size_t rank = 0; rank < result->count; rank++)
		group->scratch[rank] = result->ranks[rank]->slow_ns;
	result->time_ns = padded_median(group->scratch, result->count, result->count);

	double stall_ns = find_stall(group, &order);
	result->time_ns -= MIN(stall_ns, 0.99 * result->time_ns);
	for (size_t first = 0; first < order.len;) {
		struct passed_collective one = passages_gather(&order, first, result->count);
		size_t late = judge_collective(group, order.gathered, one.count, true);

		if (worst_delay(group, late) >= MIN_PAUSE_NS)
			*vec_push(&long_delays) = one;
		else if (one.index != group->stall_index)
			late_group_blame(group, result, late, 1);
		result->collectives = one.index - order.least_index + 1;
		first += one.count;
	}
	judge_long_delays(group, &order, &long_delays);
	vec_free(&long_delays);
	passages_free(&order);
}
