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

static struct finding copy_finding(const struct verdict_part *part)
{
	struct finding copy = part->finding;

	copy.text = xstrdup(copy.text);
	copy.advice = xstrdup(copy.advice);
	json_incref(copy.evidence);
	memset(&copy.culprits, 0, sizeof(copy.culprits));
	vec_for_each (culprit, &part->finding.culprits) {
		*vec_push(&copy.culprits) = (struct culprit){ part->part.node->host, culprit->pid,
							      culprit->rank, culprit->gpu };
	}
	return copy;
}

static double figure(const struct finding *finding, const char *name)
{
	return json_number_value(json_object_get(finding->evidence, name));
}

struct ranking {
	int weight;
	double loss; /* as a share of the time */
	const struct finding *finding;
};

static int compare_rankings(const void *a, const void *b)
{
	const struct ranking *left = a, *right = b;
	int order = COMPARE(right->weight, left->weight) ?: COMPARE(right->loss, left->loss);

	return order ?: COMPARE(left->finding, right->finding);
}

/* Faults, then stragglers, then the rest, and of each the costliest first. */
static void add_in_order(finding_list *findings, const finding_list *found)
{
	VEC(struct ranking) rankings = { 0 };

	vec_for_each (finding, found) {
		double time = figure(finding, "time");

		*vec_push(&rankings) = (struct ranking){
			finding->is_fault ? 2 : !strcmp(finding->verdict, "straggler"),
			time ? figure(finding, "runnable") / time : figure(finding, "share"),
			finding
		};
	}
	vec_sort(&rankings, compare_rankings);
	vec_for_each (ranking, &rankings)
		*vec_push(findings) = *ranking->finding;
	vec_free(&rankings);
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
	vec_for_each (part, &fleet->verdicts) {
		const struct finding *finding = &(*part)->finding;
		struct topic topic = {
			finding->comm,
			json_string_value(json_object_get(finding->evidence, "op")) ?: "",
			json_integer_value(json_object_get(finding->evidence, "sequence"))
		};

		if (!strcmp(finding->verdict, "mismatch"))
			*vec_push(&mismatches) = topic;
		if (strcmp(finding->verdict, "straggler") != 0 || !has_topic(&stragglers, topic))
			*vec_push(&found) = copy_finding(*part);
	}
	vec_sort(&mismatches, compare_topics);
	add_mismatches(&found, fleet, &mismatches);
	add_in_order(&report->findings, &found);
	vec_free(&found);
	vec_free(&stragglers);
	vec_free(&mismatches);
}
