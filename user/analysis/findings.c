#include "analysis/findings.h"
#include "base/text.h"
#include "model/nccl.h"
#include "model/nccl_rows.h"
#include <inttypes.h>

static const uint64_t MIN_ACCOUNTED_NS = 200 * NS_PER_MS;
static const double STARVED_SHARE = 0.25, THROTTLED_SHARE = 0.15;
/* Threads that yield to each other also wait, but for microseconds at a time, which does no harm.
 */
static const uint64_t MIN_MEAN_WAIT_NS = 500 * NS_PER_US;

static bool is_throttled(const uint64_t *totals)
{
	return totals[TOTAL_THROTTLED] >= THROTTLED_SHARE * totals[TOTAL_ACCOUNTED] &&
	       totals[TOTAL_THROTTLED] >= totals[TOTAL_RUNNABLE] / 3;
}

bool is_starved(const uint64_t *totals)
{
	if (totals[TOTAL_ACCOUNTED] < MIN_ACCOUNTED_NS)
		return false;
	return is_throttled(totals) ||
	       (totals[TOTAL_RUNNABLE] >= STARVED_SHARE * totals[TOTAL_ACCOUNTED] &&
		totals[TOTAL_RUNNABLE] >= MIN_MEAN_WAIT_NS * totals[TOTAL_TIMESLICES]);
}

/* The end of a sentence. */
static struct phrase cause_of_starvation(const struct starvation_evidence *evidence, pid_t pid)
{
	const struct preemptor *preemptor = &evidence->preemptor;
	int cpus = evidence->allowed_cpus;

	if (evidence->by_quota)
		return phrase("its cgroup was throttled by a CPU quota for %s",
			      text_duration(evidence->throttled_ns).text);
	if (!preemptor->share)
		return phrase("it may use %d CPU%s; who took its turn was not seen", cpus,
			      plural(cpus));

	struct label whose = !preemptor->pid	     ? text_label("outside this PID namespace")
			     : preemptor->pid == pid ? text_label("the rank's own threads")
						     : text_label("pid %d", preemptor->pid);
	return phrase("it may use %d CPU%s, and %s (%s) had %.0f %% of the time that it lost", cpus,
		      plural(cpus), preemptor->name, whose.text, 100 * preemptor->share);
}

static void add_starvation(const struct reading *reading, const struct row *proxy,
			   finding_list *findings)
{
	const uint64_t *totals = proxy->seen;
	struct finding *finding = vec_push(findings);
	struct rank_id who = proxy->who;
	bool by_quota = is_throttled(totals);

	reading_identify(reading, &who);
	*finding = (struct finding){
		.kind = FINDING_PROXY_STARVED,
		.comm = who.comm,
		.starvation = { .by_quota = by_quota,
				.thread = proxy->tid,
				.time_ns = totals[TOTAL_ACCOUNTED],
				.runnable_ns = totals[TOTAL_RUNNABLE],
				.throttled_ns = totals[TOTAL_THROTTLED],
				.allowed_cpus = proxy->allowed_cpus,
				.preemptor =
					by_quota ? (struct preemptor){ 0 } : proxy->preemptor },
	};
	rank_list_add(&finding->culprits, who);
	finding->summary = xasprintf(
		"The proxy of %s waited for a CPU %.0f %% of the time: %s.", rank_phrase(&who).text,
		MIN(100, 100.0 * totals[TOTAL_RUNNABLE] / totals[TOTAL_ACCOUNTED]),
		cause_of_starvation(&finding->starvation, who.pid).text);
	finding->advice = xstrdup(
		by_quota
			? "Raise or remove the CPU limit: a proxy spins, so each needs a whole core."
			: "Give each proxy a core of its own: widen the job's CPU binding, or move the other work.");
}

static struct phrase variant_phrase(const struct variant *variant)
{
	unsigned others = variant->ranks - 1;

	return phrase("%s%s passed %s %s", rank_phrase(&variant->first).text,
		      others ? text_label(" and %u other%s", others, plural(others)).text : "",
		      text_grouped(variant->count, 0).text, nccl_type_name(variant->type));
}

void add_mismatch(const struct mismatch *mismatch, finding_list *findings)
{
	struct finding *finding = vec_push(findings);
	bool swap = mismatch->variants[1].ranks < mismatch->variants[0].ranks;
	const struct variant *fewer = &mismatch->variants[swap], *more = &mismatch->variants[!swap];

	*finding = (struct finding){ FINDING_CALL_MISMATCH, .fault = true, .comm = mismatch->comm,
				     .mismatch = *mismatch };
	finding->mismatch.variants[0] = *fewer;
	finding->mismatch.variants[1] = *more;
	rank_list_add(&finding->culprits, fewer->first);
	if (fewer->ranks == more->ranks) /* no majority says which is wrong */
		rank_list_add(&finding->culprits, more->first);
	finding->summary = xasprintf("Ranks disagree on %s number %" PRIu64
				     "%s%s: %s, but %s. %" PRIu64 " call%s seen to differ.",
				     nccl_function_name(mismatch->function), mismatch->sequence,
				     fewer->first.group ? " of " : "", fewer->first.group ?: "",
				     variant_phrase(fewer).text, variant_phrase(more).text,
				     mismatch->calls, mismatch->calls == 1 ? " was" : "s were");
	finding->advice = xstrdup(
		"This can corrupt results with no hang and no error. Find where the tensor's shape or type depends on the rank.");
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return COMPARE(b->fault, a->fault) ?: COMPARE(a->kind, b->kind) ?: COMPARE(finding_loss(b), finding_loss(a));
}

void findings_sort(finding_list *findings)
{
	vec_sort(findings, compare_findings);
}

void find_in_rows(const struct reading *reading, finding_list *findings)
{
	vec_for_each (each, &reading->mismatches) {
		struct mismatch mismatch = *each;

		reading_identify(reading, &mismatch.variants[0].first);
		reading_identify(reading, &mismatch.variants[1].first);
		add_mismatch(&mismatch, findings);
	}
	vec_for_each (row, &reading->rows) {
		if (row->type == &proxy_rows && is_starved(row->seen))
			add_starvation(reading, row, findings);
	}
}
