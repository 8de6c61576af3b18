/* The findings that take several hosts to see, and those that the nodes made alone. */
#include "analysis/report/report.h"
#include "base/sort_keys.h"
#include <inttypes.h>
#include <string.h>

/* A stretch of calls, and who made it. */
struct made_calls {
	const struct call_stretch *stretch;
	const struct call_sample *sample;
	const struct reading *reading;
	uint64_t first; /* as in `stretch`; kept here too, since these are sorted */
};

typedef VEC(struct made_calls) made_calls_list;

static uint64_t end_of(const struct call_stretch *stretch)
{
	return stretch->first + stretch->length;
}

static int compare_arguments(const struct call_stretch *left, const struct call_stretch *right)
{
	return COMPARE(left->count, right->count) ?: COMPARE(left->type, right->type);
}

static int compare_by_start(const void *a, const void *b)
{
	return COMPARE(((const struct made_calls *)a)->first,
		       ((const struct made_calls *)b)->first);
}

static int compare_by_arguments(const void *a, const void *b)
{
	const struct made_calls *left = a, *right = b;

	return compare_arguments(left->stretch, right->stretch)
		       ?: COMPARE(left->sample->who.rank, right->sample->who.rank);
}

/* Sets the first call that stretches with different arguments share, and how many they do. */
static void find_disagreement(const struct made_calls *all, size_t count, struct mismatch *mismatch)
{
	const struct call_stretch *farthest = all->stretch; /* that reaches farthest so far */
	uint64_t other_end = 0; /* how far any with other arguments reaches */
	uint64_t counted_end = 0;

	for (const struct made_calls *each = all + 1; each < all + count; each++) {
		const struct call_stretch *stretch = each->stretch;
		bool differs = compare_arguments(stretch, farthest);
		uint64_t from = MAX(stretch->first, counted_end);
		uint64_t to = MIN(end_of(stretch), differs ? end_of(farthest) : other_end);

		if (from < to) {
			mismatch->sequence = mismatch->calls ? mismatch->sequence : from;
			mismatch->calls += to - from;
			counted_end = to;
		}
		if (differs)
			other_end = MAX(other_end, MIN(end_of(stretch), end_of(farthest)));
		if (end_of(stretch) > end_of(farthest))
			farthest = stretch;
	}
}

/* Of what was passed to the first such call, the most and the least common. Reorders `all`. */
static void tally(struct made_calls *all, size_t count, struct mismatch *mismatch)
{
	struct variant *most = &mismatch->variants[0], *least = &mismatch->variants[1];
	size_t present = 0;

	for (size_t i = 0; i < count; i++) {
		if (all[i].stretch->first <= mismatch->sequence &&
		    mismatch->sequence < end_of(all[i].stretch))
			all[present++] = all[i];
	}
	qsort(all, present, sizeof(*all), compare_by_arguments);
	for (size_t first = 0, end = 0; first < present; first = end) {
		while (end < present && !compare_arguments(all[first].stretch, all[end].stretch))
			end++;
		struct variant variant = { all[first].stretch->count, all[first].stretch->type,
					   end - first, all[first].sample->who };

		reading_identify(all[first].reading, &variant.first);

		if (variant.ranks > most->ranks) {
			struct variant second = *most;

			*most = variant;
			variant = second;
		}
		if (variant.ranks && (!least->ranks || variant.ranks < least->ranks))
			*least = variant;
	}
}

/* What a finding is about, so that a node's and the fleet's are not both shown. */
struct topic {
	uint64_t kind, comm, function, sequence;
};

static struct topic topic_of(const struct finding *finding)
{
	return finding->kind == FINDING_CALL_MISMATCH
		       ? (struct topic){ finding->kind, finding->comm, finding->mismatch.function,
					 finding->mismatch.sequence }
		       : (struct topic){ finding->kind, .comm = finding->comm };
}

/* Each sample is there with its first stretch. They are of one collective of one communicator. */
static void compare_samples(finding_list *findings, const made_calls_list *samples)
{
	const struct call_sample *any = samples->items->sample;
	struct mismatch mismatch = { .comm = any->who.comm, .function = any->function };
	made_calls_list all = { 0 };

	vec_for_each (each, samples) {
		vec_for_each (stretch, &each->sample->stretches)
			*vec_push(&all) = (struct made_calls){ stretch, each->sample, each->reading,
							       stretch->first };
	}
	vec_sort(&all, compare_by_start);
	if (all.len)
		find_disagreement(all.items, all.len, &mismatch);
	if (mismatch.calls) {
		tally(all.items, all.len, &mismatch);
		add_mismatch(&mismatch, findings);
	}
	vec_free(&all);
}

void find_fleet_mismatches(const struct fleet *fleet, finding_list *findings)
{
	made_calls_list samples = { 0 }, alike = { 0 };
	VEC(sort_key) keys = { 0 };

	vec_for_each (run, &fleet->runs) {
		vec_for_each (sample, &(*run)->reading.call_samples) {
			if (!sample->stretches.len)
				continue;
			*vec_push(&keys) =
				key_append(key_append(sample->who.comm, sample->function, 32),
					   samples.len, 32);
			*vec_push(&samples) = (struct made_calls){ sample->stretches.items, sample,
								   .reading = &(*run)->reading };
		}
	}
	sort_keys(keys.items, keys.len);
	for (size_t i = 0; i < keys.len; i++) {
		*vec_push(&alike) = samples.items[(uint32_t)keys.items[i]];
		if (i + 1 < keys.len && keys.items[i + 1] >> 32 == keys.items[i] >> 32)
			continue;
		if (alike.len > 1)
			compare_samples(findings, &alike);
		alike.len = 0;
	}
	vec_free(&samples);
	vec_free(&alike);
	vec_free(&keys);
}

static struct label key_of_gpu(const struct rank_id *who)
{
	uint64_t hash = 0;

	for (const char *letter = who->host; *letter; letter++)
		hash = scramble(hash + *letter);
	return text_label("%" PRIx64 " %d %d", hash, who->pid, who->gpu);
}

static void add_gpus(struct hashmap *gpus, const struct rank_list *ranks)
{
	vec_for_each (who, &ranks->listed) {
		struct label key = key_of_gpu(who);

		hashmap_add(gpus, TEXT_KEY(key.text));
	}
}

/* Whether a node's straggler is a GPU that no finding has. A group is found anew, or not at all. */
static bool names_another_gpu(const struct finding *finding, const struct hashmap *gpus)
{
	vec_for_each (who, &finding->culprits.listed) {
		struct label key = key_of_gpu(who);

		if (who->pid && !hashmap_get(gpus, TEXT_KEY(key.text)))
			return true;
	}
	return false;
}

/*
 * The fleet's stragglers, pauses and slow links replace a node's, having seen more. A node's
 * mismatch replaces the fleet's, which knows only one rank of each host.
 */
void report_add_findings(struct report *report, struct fleet *fleet, finding_list *mismatches)
{
	finding_list *found = &report->findings;
	struct hashmap topics = { 0 }, gpus = { 0 };
	bool has_slow_link = false;

	performance_find(&report->performance, found);
	vec_for_each (finding, found) {
		struct topic topic = topic_of(finding);

		has_slow_link |= finding->kind == FINDING_SLOW_LINK;
		if (finding->kind != FINDING_STRAGGLER)
			continue;
		hashmap_add(&topics, KEY(topic));
		add_gpus(&gpus, &finding->culprits);
		add_gpus(&gpus, &finding->candidates);
	}
	vec_for_each (run, &fleet->runs) {
		vec_for_each (finding, &(*run)->findings) {
			struct topic topic = topic_of(finding);

			if (finding->kind == FINDING_CALL_MISMATCH)
				hashmap_add(&topics, KEY(topic));
			if (finding->kind == FINDING_SLOW_LINK || finding->kind == FINDING_PAUSE ||
			    (finding->kind == FINDING_STRAGGLER &&
			     (has_slow_link || hashmap_get(&topics, KEY(topic)) ||
			      !names_another_gpu(finding, &gpus))))
				finding_free(finding);
			else
				*vec_push(found) = *finding;
		}
		vec_free(&(*run)->findings);
	}
	vec_for_each (finding, mismatches) {
		struct topic topic = topic_of(finding);

		if (hashmap_get(&topics, KEY(topic)))
			finding_free(finding);
		else
			*vec_push(found) = *finding;
	}
	vec_free(mismatches);
	findings_sort(found);
	hashmap_free(&topics, NULL);
	hashmap_free(&gpus, NULL);
}
