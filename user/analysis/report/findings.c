/* The findings that take several hosts to see, and those that the nodes made alone. */
#include "analysis/report/report.h"
#include <inttypes.h>
#include <string.h>

/* A stretch of calls, and who made it. */
struct made_calls {
	const struct call_stretch *stretch;
	const struct call_sample *sample;
	const struct reading *reading;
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

static int compare_collectives(const struct made_calls *left, const struct made_calls *right)
{
	return COMPARE(left->sample->who.comm, right->sample->who.comm)
		       ?: COMPARE(left->sample->function, right->sample->function);
}

static int compare_by_start(const void *a, const void *b)
{
	const struct made_calls *left = a, *right = b;

	return compare_collectives(left, right)
		       ?: COMPARE(left->stretch->first, right->stretch->first);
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

static struct topic topic_of_mismatch(uint64_t comm, const struct mismatch *mismatch)
{
	return (struct topic){ FINDING_CALL_MISMATCH, comm, mismatch->function,
			       mismatch->sequence };
}

static struct topic topic_of(const struct finding *finding)
{
	return finding->kind == FINDING_CALL_MISMATCH
		       ? topic_of_mismatch(finding->comm, &finding->mismatch)
		       : (struct topic){ finding->kind, .comm = finding->comm };
}

static void add_mismatches(finding_list *findings, const struct fleet *fleet,
			   const struct hashmap *known)
{
	made_calls_list all = { 0 };

	vec_for_each (run, &fleet->runs) {
		vec_for_each (sample, &(*run)->reading.call_samples) {
			vec_for_each (stretch, &sample->stretches)
				*vec_push(&all) =
					(struct made_calls){ stretch, sample, &(*run)->reading };
		}
	}
	vec_sort(&all, compare_by_start);
	for (size_t first = 0, end = 0; first < all.len; first = end) {
		const struct call_sample *sample = all.items[first].sample;
		struct mismatch mismatch = { .comm = sample->who.comm,
					     .function = sample->function };

		while (end < all.len && !compare_collectives(&all.items[first], &all.items[end]))
			end++;
		find_disagreement(all.items + first, end - first, &mismatch);

		struct topic topic = topic_of_mismatch(mismatch.comm, &mismatch);
		if (!mismatch.calls || hashmap_get(known, KEY(topic)))
			continue;
		tally(all.items + first, end - first, &mismatch);
		add_mismatch(&mismatch, findings);
	}
	vec_free(&all);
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
void report_add_findings(struct report *report, struct fleet *fleet)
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
	add_mismatches(found, fleet, &topics);
	findings_sort(found);
	hashmap_free(&topics, NULL);
	hashmap_free(&gpus, NULL);
}
