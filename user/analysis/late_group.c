/* Goes through a communicator's slow collectives one by one, and tallies who was late for each. */
#include "analysis/late_group.h"
#include "base/quantile.h"
#include <string.h>

enum {
	/* A single sample proves no wait, however much time it stands for. */
	MIN_PROVEN_US = 6000,
};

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
static double find_stall(struct late_group *group, const passage_list *seen)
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
static void judge_long_delays(struct late_group *group, const long_delay_list *delays)
{
	struct lateness *result = &group->result;
	bool are_rare =
		delays->len <= MAX_PAUSES && delays->len * PAUSE_RARITY <= result->collectives;
	double least_ns = PAUSE_TIMES_OTHERS * result->all.longest_ns;

	vec_for_each (each, delays) {
		size_t late = judge_collective(group, each->seen, each->count, false);
		double worst = worst_delay(group, late);

		if (each->seen->index == group->stall_index) {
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
	result->time_ns = padded_median(group->scratch, result->count, result->count);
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
			late_group_blame(group, result, late, 1);
	}
	if (seen.len)
		result->collectives = seen.items[seen.len - 1].index - seen.items[0].index + 1;
	judge_long_delays(group, &long_delays);
	vec_free(&long_delays);
	vec_free(&seen);
}
