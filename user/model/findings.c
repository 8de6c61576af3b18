#include "model/findings.h"
#include "base/text.h"
#include "inspect/inspect.h"
#include <inttypes.h>

static const uint64_t MIN_ACCOUNTED_NS = 200 * NS_PER_MS;
static const double STARVED_SHARE = 0.25, THROTTLED_SHARE = 0.15;
/* Threads that yield to each other also wait, but for microseconds at a time, which does no harm.
 */
static const uint64_t MIN_MEAN_WAIT_NS = 500 * NS_PER_US;

char *culprit_text(const struct culprit *culprit)
{
	struct label rank =
		culprit->rank < 0 ? text_label("a rank") : text_label("rank %d", culprit->rank);
	struct label gpu =
		culprit->gpu < 0 ? (struct label){ 0 } : text_label(", GPU %d", culprit->gpu);

	return xasprintf("%s (%s, pid %d%s)", rank.text, culprit->host, culprit->pid, gpu.text);
}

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

/* Sets the advice and the evidence, and returns the cause as the end of a sentence. */
static char *explain_starvation(const struct row *row, struct finding *finding)
{
	const struct rival *rival = &row->rival;

	if (is_throttled(row->seen)) {
		json_put_text(finding->evidence, "cause", "quota");
		finding->advice = xstrdup(
			"Raise or remove the CPU limit: a proxy spins, so each needs a whole core.");
		return xasprintf("its cgroup was throttled by a CPU quota for %s",
				 text_duration(row->seen[TOTAL_THROTTLED]).text);
	}
	json_put_text(finding->evidence, "cause", "contention");
	finding->advice = xstrdup(
		"Give each proxy a core of its own: widen the job's CPU binding, or move the other work.");
	if (!rival->share)
		return xasprintf("it may use %d CPU%s; who took its turn was not seen",
				 row->allowed_cpus, plural(row->allowed_cpus));

	json_t *who = json_pack("{sf}", "share", rival->share);
	json_put_text(who, "name", rival->name);
	json_object_set_new(who, "pid", rival->pid ? json_integer(rival->pid) : json_null());
	json_object_set_new(finding->evidence, "rival", who);
	struct label pid = !rival->pid		    ? text_label("outside this PID namespace")
			   : rival->pid == row->pid ? text_label("the rank's own threads")
						    : text_label("pid %d", rival->pid);
	return xasprintf("it may use %d CPU%s, and %s (%s) had %.0f %% of the time that it lost",
			 row->allowed_cpus, plural(row->allowed_cpus), rival->name, pid.text,
			 100 * rival->share);
}

void find_starvation(const struct row *row, const char *host, finding_list *findings)
{
	const uint64_t *totals = row->seen;

	if (!is_starved(totals))
		return;
	struct finding *finding = vec_push(findings);
	*finding = (struct finding){ .verdict = "proxy-starved",
				     .comm = row->comm,
				     .evidence = json_object() };
	*vec_push(&finding->culprits) = (struct culprit){ host, row->pid, row->rank, row->gpu };
	json_put_int(finding->evidence, "thread", row->tid);
	json_put_int(finding->evidence, "time", totals[TOTAL_ACCOUNTED]);
	json_put_int(finding->evidence, "runnable", totals[TOTAL_RUNNABLE]);
	json_put_int(finding->evidence, "throttled", totals[TOTAL_THROTTLED]);
	json_put_int(finding->evidence, "allowed_cpus", row->allowed_cpus);

	char *who = culprit_text(finding->culprits.items),
	     *cause = explain_starvation(row, finding);
	finding->text = xasprintf(
		"The proxy of %s waited for a CPU %.0f %% of the time: %s.", who,
		MIN(100, 100.0 * totals[TOTAL_RUNNABLE] / totals[TOTAL_ACCOUNTED]), cause);
	free(who);
	free(cause);
}

static struct culprit first_of(const struct variant *variant)
{
	return (struct culprit){ variant->host ? variant->host : host_name(), variant->pid,
				 variant->rank, -1 };
}

static char *describe_variant(const struct variant *variant, json_t *list)
{
	struct culprit first = first_of(variant);
	char *who = culprit_text(&first);
	struct label others = variant->ranks < 2 ? (struct label){ 0 }
						 : text_label(" and %u other%s", variant->ranks - 1,
							      plural(variant->ranks - 1));
	char *text = xasprintf("%s%s passed %s %s", who, others.text,
			       text_grouped(variant->count, 0).text, nccl_type_name(variant->type));

	json_array_append_new(list, json_pack("{si,si,sI,ss}", "rank", variant->rank, "ranks",
					      variant->ranks, "count", (json_int_t)variant->count,
					      "datatype", nccl_type_name(variant->type)));
	free(who);
	return text;
}

void add_mismatch(const struct mismatch *mismatch, finding_list *findings)
{
	struct finding *finding = vec_push(findings);
	bool swap = mismatch->variants[1].ranks < mismatch->variants[0].ranks;
	const struct variant *fewer = &mismatch->variants[swap], *more = &mismatch->variants[!swap];
	const char *operation = nccl_function_name(mismatch->function);
	json_t *variants = json_array();

	*finding =
		(struct finding){ .verdict = "mismatch", .is_fault = true, .comm = mismatch->comm };
	*vec_push(&finding->culprits) = first_of(fewer);
	if (fewer->ranks == more->ranks) /* no majority says which is wrong */
		*vec_push(&finding->culprits) = first_of(more);

	char *odd = describe_variant(fewer, variants), *usual = describe_variant(more, variants);
	finding->text = xasprintf("Ranks disagree on %s number %" PRIu64 ": %s, but %s. %" PRIu64
				  " call%s seen to differ.",
				  operation, mismatch->sequence, odd, usual, mismatch->calls,
				  mismatch->calls == 1 ? " was" : "s were");
	finding->advice = xstrdup(
		"This can corrupt results with no hang and no error. Find where the tensor's shape or type depends on the rank.");
	finding->evidence = json_pack("{ss,sI,sI,so}", "op", operation, "sequence",
				      (json_int_t)mismatch->sequence, "calls",
				      (json_int_t)mismatch->calls, "variants", variants);
	free(odd);
	free(usual);
}

static void add_episodes(struct pace *pace, const struct history *history)
{
	uint64_t since = history->sampled_ns - MIN(history->sampled_ns, pace->sampled_ns);
	size_t first = 0;

	if (history->count == MAX_EPISODES)
		since = MAX(since, history->episodes[0].began_ns);
	while (first < history->count && history->episodes[first].began_ns < since)
		first++;
	pace->episodes = history->episodes + first;
	pace->episode_count = history->count - first;
	pace->episodes_ns = history->sampled_ns - since;
}

void paces_of_reading(const struct reading *reading, pace_list *paces)
{
	vec_for_each (row, &reading->rows) {
		if (row->kind != ROW_RANK)
			continue;
		struct pace *pace = vec_push(paces);
		*pace = (struct pace){
			.host = host_name(),
			.pid = row->pid,
			.rank = row->rank,
			.gpu = row->gpu,
			.comm = row->comm,
			.comm_size = row->comm_size,
			.comm_nodes = row->comm_nodes,
			.sends = row->sends,
			.samples = row->seen[TOTAL_SAMPLES],
			.launched = row->seen[TOTAL_LAUNCHED],
			.sampled_ns = row->seen[TOTAL_SAMPLED],
			.inside_ns = row->seen[TOTAL_INSIDE],
			.inside_not_ring_ns = row->seen[TOTAL_INSIDE_NOT_RING],
			.elsewhere_ns = row->seen[TOTAL_ELSEWHERE],
		};
		vec_for_each (history, &reading->histories) {
			if (history->row == row->id)
				add_episodes(pace, history);
		}
	}
}

void find_in_reading(const struct reading *reading, finding_list *findings)
{
	pace_list paces = { 0 };

	vec_for_each (mismatch, &reading->mismatches)
		add_mismatch(mismatch, findings);
	paces_of_reading(reading, &paces);
	find_stragglers(&paces, findings);
	vec_free(&paces);
	vec_for_each (row, &reading->rows) {
		if (row->kind == ROW_PROXY)
			find_starvation(row, host_name(), findings);
	}
}

void findings_free(finding_list *findings)
{
	vec_for_each (finding, findings) {
		vec_free(&finding->culprits);
		free(finding->text);
		free(finding->advice);
		json_decref(finding->evidence);
	}
	vec_free(findings);
}
