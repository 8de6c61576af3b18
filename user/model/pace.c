#include "base/text.h"
#include "model/findings.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
	MIN_SAMPLES = 20,
	/* A single sample proves no wait, however much time it stands for. */
	MIN_PROVEN_US = 6000,
	MIN_LATE = 4, /* collectives, for one rank to be named */
	MIN_LATE_ROTATING = 6,
	MAX_NAMED = 8,
};

/* Shares of the time that the others must lose, and of that loss which one rank must cause. */
static const double MIN_LOSS = 0.05, MIN_LOSS_ROTATING = 0.2, MIN_BLAME = 0.7;
/* For delays too short to be seen one by one, which only their sum shows. */
static const double MIN_STEADY_LOSS = 0.25, MIN_STEADY_DELAY_NS = 2e6, MIN_DEVIATIONS = 4;

void history_add(struct history *history, const struct episode *episode)
{
	while (history->count && history->episodes[history->count - 1].index >= episode->index)
		history->count--;
	if (history->count == MAX_EPISODES)
		memmove(history->episodes, history->episodes + 1,
			--history->count * sizeof(*episode));
	history->episodes[history->count++] = *episode;
}

/* The ranks of one communicator whose arrivals can be told, and what is held against each. */
struct group {
	const struct pace *ranks;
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
		if (strcmp(group->ranks[late[i]].host, group->ranks[late[0]].host) != 0)
			return false;
	}
	if (!group->ring && count > 1 &&
	    count > (size_t)group->ranks->comm_size / MAX(group->ranks->comm_nodes, 1))
		return false;
	return count > 0;
}

/* A copy of what is needed of an episode, since a large job has millions. */
struct sighting {
	uint64_t index;
	uint32_t rank; /* in the group */
	uint32_t outside_us, inside_us;
	bool proven;
};

typedef VEC(struct sighting) sighting_list;

/* By index, a byte at a time. Indexes lie close together, so this mostly takes one pass. */
static void sort_sightings(sighting_list *seen)
{
	uint64_t least = UINT64_MAX, most = 0;

	vec_for_each (each, seen) {
		least = MIN(least, each->index);
		most = MAX(most, each->index);
	}
	for (int shift = 0; seen->len && shift < 64 && (most - least) >> shift; shift += 8) {
		struct sighting *sorted = xreallocarray(NULL, seen->len, sizeof(*sorted));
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

static void judge_collective(struct group *group, const struct sighting *seen, size_t count,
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
		const struct sighting *episode = &seen[i];

		/* It must have been seen outside: a gap in its samples also shortens its time
		 * inside. */
		if (episode->inside_us < inside / 2 &&
		    episode->outside_us >= (inside - episode->inside_us) / 2) {
			scratch[late_count] = (inside - episode->inside_us) * NS_PER_US;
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

static void judge_episodes(struct group *group, double *scratch, size_t *late)
{
	sighting_list seen = { 0 };

	for (size_t rank = 0; rank < group->count; rank++)
		seen.capacity += group->ranks[rank].episode_count;
	seen.items = xreallocarray(NULL, seen.capacity + 1, sizeof(*seen.items));
	for (size_t rank = 0; rank < group->count; rank++) {
		const struct pace *pace = &group->ranks[rank];

		for (size_t i = 0; i < pace->episode_count; i++) {
			const struct episode *episode = &pace->episodes[i];

			if (!i || episode->index > episode[-1].index)
				seen.items[seen.len++] =
					(struct sighting){ episode->index, rank,
							   episode->outside_us, episode->inside_us,
							   episode->proven_us >= MIN_PROVEN_US };
		}
		scratch[rank] = pace->episodes_ns;
	}
	group->time_ns = median(scratch, group->count, group->count);
	sort_sightings(&seen);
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
			(double)group->ranks[rank].inside_ns / group->ranks[rank].sampled_ns;
	double usual = median(scratch, group->count, group->count);

	memset(group->blames, 0, group->count * sizeof(*group->blames));
	group->all = (struct blame){ 0 };
	for (size_t rank = 0; rank < group->count; rank++) {
		const struct pace *pace = &group->ranks[rank];
		double own = (double)(pace->inside_ns + pace->elsewhere_ns) / pace->sampled_ns;
		double loss = usual - own, noise = sqrt(0.5 / pace->samples);

		if (own < usual / 2 && loss >= MAX(MIN_STEADY_LOSS, MIN_DEVIATIONS * noise) &&
		    pace->launched >= MIN_LATE &&
		    loss * pace->sampled_ns >= MIN_STEADY_DELAY_NS * pace->launched) {
			scratch[late_count] = loss;
			late[late_count++] = rank;
		}
	}
	if (!may_blame(group, late, late_count))
		return;
	group->collectives = group->ranks[late[0]].launched;
	group->time_ns = group->ranks[late[0]].sampled_ns;
	for (size_t i = 0; i < late_count; i++) {
		group->blames[late[i]].ns = scratch[i] * group->time_ns;
		group->all.ns = MAX(group->all.ns, group->blames[late[i]].ns);
	}
}

static char *name_culprits(const struct finding *finding)
{
	size_t count = finding->culprits.len;

	if (count == 1)
		return culprit_text(finding->culprits.items);
	int *ranks = xcalloc(count, sizeof(*ranks));
	bool one_host = true;
	for (size_t i = 0; i < count; i++) {
		ranks[i] = finding->culprits.items[i].rank;
		one_host &=
			!strcmp(finding->culprits.items[i].host, finding->culprits.items[0].host);
	}
	char *ranges = text_ranges(ranks, count, MAX_NAMED);
	char *text = xasprintf("ranks %s%s%s", ranges, one_host ? " on " : "",
			       one_host ? finding->culprits.items[0].host : "");
	free(ranges);
	free(ranks);
	return text;
}

/* Names the ranks with at least `least_ns` against them. False if there are none. */
static bool report(const struct group *group, double least_ns, bool rotating,
		   finding_list *findings)
{
	struct finding finding = { .verdict = "straggler", .comm = group->ranks->comm };
	struct blame blame = rotating ? group->all : (struct blame){ 0 };

	for (size_t rank = 0; rank < group->count; rank++) {
		const struct pace *pace = &group->ranks[rank];

		if (group->blames[rank].ns < least_ns || !group->blames[rank].ns)
			continue;
		*vec_push(&finding.culprits) =
			(struct culprit){ pace->host, pace->pid, pace->rank, pace->gpu };
		if (!rotating && group->blames[rank].ns > blame.ns)
			blame = group->blames[rank];
	}
	if (!finding.culprits.len)
		return false;

	double delay = blame.ns / (blame.times ? blame.times : group->collectives);
	double loss = MIN(1, blame.ns / group->time_ns);
	struct label often = blame.times ? text_label("%" PRIu64 " of the last %" PRIu64,
						      blame.times, group->collectives)
					 : text_label("%" PRIu64, group->collectives);
	char *who = name_culprits(&finding);

	finding.text = xasprintf(
		"%s %s came late to %s collectives, by %s on average; the others waited for %.0f %% of the time.",
		rotating ? "The straggler rotates: one or another of" : "A straggler:", who,
		often.text, text_duration(delay).text, 100 * loss);
	finding.advice = xstrdup(
		rotating
			? "No one rank is at fault. Look for work that hits ranks in turn: garbage collection, data loading, uneven batches."
			: "Look at what runs there between collectives: its data loading, its CPU binding, its GPU's clocks and temperature.");
	finding.evidence = json_pack("{sb,so,sI,sI,sf}", "rotating", rotating, "late",
				     blame.times ? json_integer(blame.times) : json_null(),
				     "collectives", (json_int_t)group->collectives, "delay",
				     (json_int_t)delay, "share", loss);
	*vec_push(findings) = finding;
	free(who);
	return true;
}

static size_t count_hosts(const struct group *group)
{
	size_t hosts = 1;

	for (size_t rank = 1; rank < group->count; rank++)
		hosts += strcmp(group->ranks[rank].host, group->ranks[rank - 1].host) != 0;
	return hosts;
}

static void judge_group(const struct pace *ranks, size_t count, finding_list *findings)
{
	struct group group = { .ranks = ranks, .count = count };
	uint64_t inside = 0, not_ring = 0;

	for (size_t rank = 0; rank < count; rank++) {
		inside += ranks[rank].inside_ns;
		not_ring += ranks[rank].inside_not_ring_ns;
	}
	group.ring = not_ring <= inside / 10;
	if (!group.ring && count < (size_t)ranks->comm_size &&
	    count_hosts(&group) < (size_t)ranks->comm_nodes)
		return; /* the late one may be on a host that is not here */

	double *scratch = xcalloc(count, sizeof(*scratch));
	size_t *late = xcalloc(count, sizeof(*late));
	group.blames = xcalloc(count, sizeof(*group.blames));
	judge_episodes(&group, scratch, late);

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

static bool is_observable(const struct pace *pace)
{
	return pace->sends && pace->samples >= MIN_SAMPLES && pace->sampled_ns;
}

static int compare_paces(const void *a, const void *b)
{
	const struct pace *left = a, *right = b;
	int order = COMPARE(left->comm, right->comm);

	order = order ? order : COMPARE(is_observable(right), is_observable(left));
	order = order ? order : strcmp(left->host, right->host);
	return order ? order : COMPARE(left->rank, right->rank);
}

void find_stragglers(pace_list *paces, finding_list *findings)
{
	vec_sort(paces, compare_paces);
	for (size_t first = 0, end = 0; first < paces->len; first = end) {
		size_t observable = 0;

		for (; end < paces->len && paces->items[end].comm == paces->items[first].comm;
		     end++)
			observable += is_observable(&paces->items[end]);
		if (observable > 1)
			judge_group(&paces->items[first], observable, findings);
	}
}
