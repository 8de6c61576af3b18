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

static int compare_doubles(const void *a, const void *b)
{
	return COMPARE(*(const double *)a, *(const double *)b);
}

/* Of `total` values, of which those not given are 0. The upper one, so of two the waiter's. */
static double median(double *values, size_t count, size_t total)
{
	size_t zeros = total - count;

	qsort(values, count, sizeof(*values), compare_doubles);
	return total / 2 < zeros ? 0 : values[total / 2 - zeros];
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

struct sighting {
	size_t rank; /* in the group */
	const struct episode *episode;
};

static int compare_sightings(const void *a, const void *b)
{
	return COMPARE(((const struct sighting *)a)->episode->index,
		       ((const struct sighting *)b)->episode->index);
}

static double median_of(const struct group *group, const struct sighting *seen, size_t count,
			size_t member, double *scratch)
{
	for (size_t i = 0; i < count; i++)
		scratch[i] = *(const uint32_t *)((const char *)seen[i].episode + member);
	return median(scratch, count, group->count);
}

static void judge_collective(struct group *group, const struct sighting *seen, size_t count,
			     double *scratch, size_t *late)
{
	size_t late_count = 0;
	double worst = 0;

	if (median_of(group, seen, count, offsetof(struct episode, proven_us), scratch) <
	    MIN_PROVEN_US)
		return;
	double inside = median_of(group, seen, count, offsetof(struct episode, inside_us), scratch);
	for (size_t i = 0; i < count; i++) {
		const struct episode *episode = seen[i].episode;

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
	VEC(struct sighting) seen = { 0 };

	for (size_t rank = 0; rank < group->count; rank++) {
		const struct pace *pace = &group->ranks[rank];

		for (size_t i = 0; i < pace->episode_count; i++) {
			if (!i || pace->episodes[i].index > pace->episodes[i - 1].index)
				*vec_push(&seen) = (struct sighting){ rank, &pace->episodes[i] };
		}
		scratch[rank] = pace->episodes_ns;
	}
	group->time_ns = median(scratch, group->count, group->count);
	vec_sort(&seen, compare_sightings);
	for (size_t first = 0, end = 0; first < seen.len; first = end) {
		while (end < seen.len && !compare_sightings(&seen.items[first], &seen.items[end]))
			end++;
		if (end - first <= group->count)
			judge_collective(group, &seen.items[first], end - first, scratch, late);
	}
	if (seen.len)
		group->collectives =
			seen.items[seen.len - 1].episode->index - seen.items[0].episode->index + 1;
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
