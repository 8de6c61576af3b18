/* The findings that take several hosts to see, and those that the nodes made alone. */
#include "base/text.h"
#include "inspect/inspect.h"
#include "report/report.h"
#include <string.h>

/* A stretch of calls, and who made it. */
struct testimony {
	const struct run *run;
	const struct witness_part *witness;
};

typedef VEC(struct testimony) testimony_list;

static uint64_t end_of(const struct run *run)
{
	return run->first + run->length;
}

static int compare_arguments(const struct run *left, const struct run *right)
{
	return COMPARE(left->count, right->count) ?: COMPARE(left->type, right->type);
}

static int compare_collectives(const struct testimony *left, const struct testimony *right)
{
	return COMPARE(left->witness->comm, right->witness->comm)
		       ?: COMPARE(left->witness->function, right->witness->function);
}

static int compare_by_start(const void *a, const void *b)
{
	const struct testimony *left = a, *right = b;

	return compare_collectives(left, right) ?: COMPARE(left->run->first, right->run->first);
}

static int compare_by_arguments(const void *a, const void *b)
{
	const struct testimony *left = a, *right = b;

	return compare_arguments(left->run, right->run)
		       ?: COMPARE(left->witness->rank, right->witness->rank);
}

/* Sets the first call that stretches with different arguments share, and how many they do. */
static void find_disagreement(const struct testimony *all, size_t count, struct mismatch *mismatch)
{
	const struct run *farthest = all->run; /* that reaches farthest so far */
	uint64_t other_end = 0;		       /* how far any with other arguments reaches */
	uint64_t counted_end = 0;

	for (const struct testimony *each = all + 1; each < all + count; each++) {
		const struct run *run = each->run;
		bool differs = compare_arguments(run, farthest);
		uint64_t from = MAX(run->first, counted_end);
		uint64_t to = MIN(end_of(run), differs ? end_of(farthest) : other_end);

		if (from < to) {
			mismatch->sequence = mismatch->calls ? mismatch->sequence : from;
			mismatch->calls += to - from;
			counted_end = to;
		}
		if (differs)
			other_end = MAX(other_end, MIN(end_of(run), end_of(farthest)));
		if (end_of(run) > end_of(farthest))
			farthest = run;
	}
}

/* Of what was passed to the first such call, the most and the least common. Reorders `all`. */
static void tally(struct testimony *all, size_t count, struct mismatch *mismatch)
{
	struct variant *most = &mismatch->variants[0], *least = &mismatch->variants[1];
	size_t present = 0;

	for (size_t i = 0; i < count; i++) {
		if (all[i].run->first <= mismatch->sequence &&
		    mismatch->sequence < end_of(all[i].run))
			all[present++] = all[i];
	}
	qsort(all, present, sizeof(*all), compare_by_arguments);
	for (size_t first = 0, end = 0; first < present; first = end) {
		while (end < present && !compare_arguments(all[first].run, all[end].run))
			end++;
		struct variant variant = { all[first].run->count,
					   all[first].run->type,
					   end - first,
					   all[first].witness->rank,
					   all[first].witness->part.pid,
					   all[first].witness->part.node->host };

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
	uint64_t comm;
	const char *op; /* of a mismatch, else "" */
	uint64_t sequence;
};

typedef VEC(struct topic) topic_list;

static int compare_topics(const void *a, const void *b)
{
	const struct topic *left = a, *right = b;

	return COMPARE(left->comm, right->comm) ?: strcmp(left->op, right->op) ?:
						   COMPARE(left->sequence, right->sequence);
}

static bool has_topic(const topic_list *sorted, struct topic topic)
{
	return sorted->len &&
	       bsearch(&topic, sorted->items, sorted->len, sizeof(topic), compare_topics);
}

static void add_mismatches(finding_list *findings, const struct fleet *fleet,
			   const topic_list *known)
{
	testimony_list all = { 0 };

	vec_for_each (witness, &fleet->witnesses) {
		for (size_t i = 0; i < (*witness)->run_count; i++)
			*vec_push(&all) = (struct testimony){ &(*witness)->runs[i], *witness };
	}
	vec_sort(&all, compare_by_start);
	for (size_t first = 0, end = 0; first < all.len; first = end) {
		const struct witness_part *witness = all.items[first].witness;
		struct mismatch mismatch = { .comm = witness->comm, .function = witness->function };

		while (end < all.len && !compare_collectives(&all.items[first], &all.items[end]))
			end++;
		find_disagreement(all.items + first, end - first, &mismatch);
		if (!mismatch.calls ||
		    has_topic(known,
			      (struct topic){ mismatch.comm, nccl_function_name(mismatch.function),
					      mismatch.sequence }))
			continue;
		tally(all.items + first, end - first, &mismatch);
		add_mismatch(&mismatch, findings);
	}
	vec_free(&all);
}

static const char *text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static int number_of(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);

	return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* The inverse of finding_record(), for a record that was checked as it was read. */
static struct finding finding_of(json_t *record, const char *host)
{
	const json_t *culprits = json_object_get(record, "culprits");
	struct finding finding = { .verdict = text_of(record, "verdict"),
				   .is_fault = json_is_true(json_object_get(record, "fault")),
				   .comm = strtoull(text_of(record, "comm"), NULL, 16),
				   .text = text_clean(text_of(record, "summary")),
				   .advice = text_clean(text_of(record, "advice")),
				   .evidence = json_incref(json_object_get(record, "figures")) };

	for (size_t i = 0; i < json_array_size(culprits); i++) {
		const json_t *culprit = json_array_get(culprits, i);

		*vec_push(&finding.culprits) =
			(struct culprit){ host, number_of(culprit, "pid"),
					  number_of(culprit, "rank"), number_of(culprit, "gpu") };
	}
	return finding;
}

static int weight_of(const struct finding *finding)
{
	return finding->is_fault ? 2 : !strcmp(finding->verdict, "straggler");
}

/*
 * The fleet's straggler replaces a node's, having seen more. A node's mismatch replaces the
 * fleet's, which knows only one rank of each host.
 */
void report_add_findings(struct report *report, const struct fleet *fleet, pace_list *paces)
{
	topic_list stragglers = { 0 }, mismatches = { 0 };
	finding_list found = { 0 };

	find_stragglers(paces, &found);
	vec_for_each (finding, &found)
		*vec_push(&stragglers) = (struct topic){ finding->comm, "", 0 };
	vec_sort(&stragglers, compare_topics);
	vec_for_each (each, &fleet->verdicts) {
		const struct verdict_part *part = *each;
		const json_t *figures = json_object_get(part->record, "figures");
		const char *verdict = text_of(part->record, "verdict");
		struct topic topic = { strtoull(text_of(part->record, "comm"), NULL, 16),
				       text_of(figures, "op"),
				       json_integer_value(json_object_get(figures, "sequence")) };

		if (!strcmp(verdict, "mismatch"))
			*vec_push(&mismatches) = topic;
		if (strcmp(verdict, "straggler") != 0 || !has_topic(&stragglers, topic))
			*vec_push(&found) = finding_of(part->record, part->part.node->host);
	}
	vec_sort(&mismatches, compare_topics);
	add_mismatches(&found, fleet, &mismatches);

	for (int weight = 2; weight >= 0; weight--) {
		vec_for_each (finding, &found) {
			if (weight_of(finding) == weight)
				*vec_push(&report->findings) = *finding;
		}
	}
	vec_free(&found);
	vec_free(&stragglers);
	vec_free(&mismatches);
}
