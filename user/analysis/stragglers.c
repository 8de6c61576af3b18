/*
 * Who is late. All ranks leave a collective at about the same moment, so the one that spent the
 * least time inside it was the last to arrive. That needs no common clock, and holds however far
 * the CPUs run ahead of the GPUs.
 */
#include "analysis/findings.h"
#include "base/text.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {

	/* A single sample proves no wait, however much time it stands for. */
	MIN_PROVEN_US = 6000,
	MIN_LATE = 4, /* collectives, for one rank to be named */
	MIN_LATE_ROTATING = 6,

};

/* Shares of the time that the others must lose, and of that loss which one rank must cause. */
static const double MIN_LOSS = 0.05, MIN_LOSS_ROTATING = 0.2, MIN_BLAME = 0.7;
/* For delays too short to be seen one by one, which only their sum shows. */
static const double MIN_STEADY_LOSS = 0.25, MIN_STEADY_DELAY_NS = 2e6, MIN_DEVIATIONS = 4;

/* The ranks of one communicator whose arrivals can be told, and what is held against each. */
struct group {
	const struct rank_timing *const *ranks;
	size_t count;
	bool ring;
	struct blame {
		uint64_t times;
		double ns;
	} * blames;
	struct blame all; /* over the collectives for which anyone was late */
	uint64_t collectives;
	double time_ns;
};

/* The value that sorting would put at this place, found by partitioning. Reorders the values. */
static double select_value(double *values, ssize_t count, ssize_t place)
{
	for (ssize_t low = 0, high = count - 1; low < high;) {
		double pivot = values[low + scramble(low + high) % (high - low + 1)];
		ssize_t left = low, right = high;

		while (left <= right) {
			while (values[left] < pivot)
				left++;
			while (values[right] > pivot)
				right--;
			if (left <= right) {
				double swapped = values[left];

				values[left++] = values[right];
				values[right--] = swapped;
			}
		}
		low = right < place ? left : low;
		high = place < left ? right : high;
	}
	return values[place];
}

/* Of `total` values, of which those not given are 0. The upper one, so of two the waiter's. */
static double median(double *values, size_t count, size_t total)
{
	size_t zeros = total - count;

	return total / 2 < zeros ? 0 : select_value(values, count, total / 2 - zeros);
}

/*
 * In a ring every rank sends at once, so one that has not is late. In a tree a rank also holds
 * back while it waits for its children, so it may be named only if no other host could be at fault.
 */
static bool may_blame(const struct group *group, const size_t *late, size_t count)
{
	for (size_t i = 1; !group->ring && i < count; i++) {
		if (strcmp(group->ranks[late[i]]->who.host, group->ranks[late[0]]->who.host) != 0)
			return false;
	}
	if (!group->ring && count > 1 &&
	    count > (size_t)group->ranks[0]->comm_size / MAX(group->ranks[0]->comm_nodes, 1))
		return false;
	return count > 0;
}

/* A copy of what is needed of a slow collective, since a large job has millions. */
struct arrival {
	uint64_t index;
	uint32_t rank; /* in the group */
	uint32_t outside_us, inside_us;
	bool proven;
};

typedef VEC(struct arrival) arrival_list;

/* By index, a byte at a time. Indexes lie close together, so this mostly takes one pass. */
static void sort_arrivals(arrival_list *seen)
{
	uint64_t least = UINT64_MAX, most = 0;

	vec_for_each (each, seen) {
		least = MIN(least, each->index);
		most = MAX(most, each->index);
	}
	for (int shift = 0; seen->len && shift < 64 && (most - least) >> shift; shift += 8) {
		struct arrival *sorted = xreallocarray(NULL, seen->len, sizeof(*sorted));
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

static void judge_collective(struct group *group, const struct arrival *seen, size_t count,
			     double *scratch, size_t *late)
{
	size_t late_count = 0, proven = 0;
	double worst = 0;

	for (size_t i = 0; i < count; i++) {
		proven += seen[i].proven;
		scratch[i] = seen[i].inside_us;
	}
	if (2 * proven < group->count) /* the median rank must be sure to have waited */
		return;
	double inside = median(scratch, count, group->count);
	for (size_t i = 0; i < count; i++) {
		const struct arrival *slow = &seen[i];

		/* It must have been seen outside: a gap in its samples also shortens its time
		 * inside. */
		if (slow->inside_us < inside / 2 &&
		    slow->outside_us >= (inside - slow->inside_us) / 2) {
			scratch[late_count] = (inside - slow->inside_us) * NS_PER_US;
			late[late_count++] = seen[i].rank;
		}
	}
	if (!may_blame(group, late, late_count))
		return;
	for (size_t i = 0; i < late_count; i++) {
		group->blames[late[i]].times++;
		group->blames[late[i]].ns += scratch[i];
		worst = MAX(worst, scratch[i]);
	}
	group->all.times++;
	group->all.ns += worst;
}

static void judge_slow_collectives(struct group *group, double *scratch, size_t *late)
{
	arrival_list seen = { 0 };

	for (size_t rank = 0; rank < group->count; rank++)
		seen.capacity += group->ranks[rank]->slow.len;
	seen.items = xreallocarray(NULL, seen.capacity + 1, sizeof(*seen.items));
	for (size_t rank = 0; rank < group->count; rank++) {
		const struct rank_timing *timing = group->ranks[rank];

		for (size_t i = 0; i < timing->slow.len; i++) {
			const struct slow_collective *slow = &timing->slow.items[i];

			if (!i || slow->index > slow[-1].index)
				seen.items[seen.len++] =
					(struct arrival){ slow->index, rank, slow->outside_us,
							  slow->inside_us,
							  slow->proven_us >= MIN_PROVEN_US };
		}
		scratch[rank] = timing->slow_ns;
	}
	group->time_ns = median(scratch, group->count, group->count);
	sort_arrivals(&seen);
	for (size_t first = 0, end = 0; first < seen.len; first = end) {
		while (end < seen.len && seen.items[end].index == seen.items[first].index)
			end++;
		if (end - first <= group->count)
			judge_collective(group, &seen.items[first], end - first, scratch, late);
	}
	if (seen.len)
		group->collectives = seen.items[seen.len - 1].index - seen.items[0].index + 1;
	vec_free(&seen);
}

/* Replaces the blames with those that the shares of time inside collectives support. */
static void judge_shares(struct group *group, double *scratch, size_t *late)
{
	size_t late_count = 0;

	for (size_t rank = 0; rank < group->count; rank++)
		scratch[rank] =
			(double)group->ranks[rank]->inside_ns / group->ranks[rank]->sampled_ns;
	double usual = median(scratch, group->count, group->count);

	memset(group->blames, 0, group->count * sizeof(*group->blames));
	group->all = (struct blame){ 0 };
	for (size_t rank = 0; rank < group->count; rank++) {
		const struct rank_timing *timing = group->ranks[rank];
		double own =
			(double)(timing->inside_ns + timing->elsewhere_ns) / timing->sampled_ns;
		double loss = usual - own, noise = sqrt(0.5 / timing->samples);

		if (own < usual / 2 && loss >= MAX(MIN_STEADY_LOSS, MIN_DEVIATIONS * noise) &&
		    timing->launched >= MIN_LATE &&
		    loss * timing->sampled_ns >= MIN_STEADY_DELAY_NS * timing->launched) {
			scratch[late_count] = loss;
			late[late_count++] = rank;
		}
	}
	if (!may_blame(group, late, late_count))
		return;
	group->collectives = group->ranks[late[0]]->launched;
	group->time_ns = group->ranks[late[0]]->sampled_ns;
	for (size_t i = 0; i < late_count; i++) {
		group->blames[late[i]].ns = scratch[i] * group->time_ns;
		group->all.ns = MAX(group->all.ns, group->blames[late[i]].ns);
	}
}

/* Names the ranks with at least `least_ns` against them. False if there are none. */
static bool report(const struct group *group, double least_ns, bool rotating,
		   finding_list *findings)
{
	struct finding finding = { FINDING_STRAGGLER, .comm = group->ranks[0]->who.comm };
	struct blame blame = rotating ? group->all : (struct blame){ 0 };

	for (size_t rank = 0; rank < group->count; rank++) {
		const struct rank_timing *timing = group->ranks[rank];

		if (group->blames[rank].ns < least_ns || !group->blames[rank].ns)
			continue;
		rank_list_add(&finding.culprits, timing->who);
		if (!rotating && group->blames[rank].ns > blame.ns)
			blame = group->blames[rank];
	}
	if (!finding.culprits.count)
		return false;

	double delay = blame.ns / (blame.times ? blame.times : group->collectives);
	double loss = MIN(1, blame.ns / group->time_ns);
	struct label often = blame.times ? text_label("%" PRIu64 " of the last %" PRIu64,
						      blame.times, group->collectives)
					 : text_label("%" PRIu64, group->collectives);

	finding.summary = xasprintf(
		"%s %s came late to %s collectives, by %s on average; the others waited for %.0f %% of the time.",
		rotating ? "The straggler rotates: one or another of" : "A straggler:",
		ranks_phrase(&finding.culprits).text, often.text, text_duration(delay).text,
		100 * loss);
	finding.advice = xstrdup(
		rotating
			? "No one rank is at fault. Look for work that hits ranks in turn: garbage collection, data loading, uneven batches."
			: "Look at what runs there between collectives: its data loading, its CPU binding, its GPU's clocks and temperature.");
	finding.straggler = (struct straggler_evidence){ rotating, blame.times, group->collectives,
							 delay, loss };
	*vec_push(findings) = finding;

	return true;
}

static size_t count_hosts(const struct group *group)
{
	size_t hosts = 1;

	for (size_t rank = 1; rank < group->count; rank++)
		hosts +=
			strcmp(group->ranks[rank]->who.host, group->ranks[rank - 1]->who.host) != 0;
	return hosts;
}

static void judge_group(const struct rank_timing *const *ranks, size_t count,
			finding_list *findings)
{
	struct group group = { .ranks = ranks, .count = count };
	uint64_t inside = 0, not_ring = 0;

	for (size_t rank = 0; rank < count; rank++) {
		inside += ranks[rank]->inside_ns;
		not_ring += ranks[rank]->inside_not_ring_ns;
	}
	group.ring = not_ring <= inside / 10;
	if (!group.ring && count < (size_t)ranks[0]->comm_size &&
	    count_hosts(&group) < (size_t)ranks[0]->comm_nodes)
		return; /* the late one may be on a host that is not here */

	double *scratch = xcalloc(count, sizeof(*scratch));
	size_t *late = xcalloc(count, sizeof(*late));
	group.blames = xcalloc(count, sizeof(*group.blames));
	judge_slow_collectives(&group, scratch, late);

	bool found = group.all.times >= MIN_LATE && group.all.ns >= MIN_LOSS * group.time_ns &&
		     report(&group, MIN_BLAME * group.all.ns, false, findings);
	if (!found && group.all.times >= MIN_LATE_ROTATING &&
	    group.all.ns >= MIN_LOSS_ROTATING * group.time_ns)
		found = report(&group, group.all.ns / (4 * count), true, findings);
	if (!found) {
		judge_shares(&group, scratch, late);
		report(&group, 0, false, findings);
	}
	free(group.blames);
	free(late);
	free(scratch);
}

static int compare_timings(const void *left, const void *right)
{
	const struct rank_timing *a = *(const struct rank_timing **)left,
				 *b = *(const struct rank_timing **)right;

	return COMPARE(a->who.comm, b->who.comm) ?: strcmp(a->who.host, b->who.host) ?: COMPARE(a->who.rank, b->who.rank);
}

void find_stragglers(const timing_refs *timings, finding_list *findings)
{
	timing_refs observable = { 0 };

	vec_for_each (timing, timings) {
		if (timing_is_observable(*timing))
			*vec_push(&observable) = *timing;
	}
	vec_sort(&observable, compare_timings);
	for (size_t first = 0, end = 0; first < observable.len; first = end) {
		while (end < observable.len &&
		       observable.items[end]->who.comm == observable.items[first]->who.comm)
			end++;
		if (end - first > 1)
			judge_group(&observable.items[first], end - first, findings);
	}
	vec_free(&observable);
}
