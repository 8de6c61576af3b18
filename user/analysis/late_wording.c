/* The words of a straggler and of a pause, before their cause is known. */
#include "analysis/findings.h"
#include <inttypes.h>

/* A group has numbers of its own, which mean nothing to the reader. */
static struct phrase candidates_phrase(const struct rank_list *candidates)
{
	struct rank_list in_job = { 0 };

	vec_for_each (each, &candidates->listed) {
		struct rank_id who = *each;

		who.rank = who.job_rank;
		who.group = NULL;
		rank_list_add(&in_job, who);
	}

	struct phrase result = ranks_phrase(&in_job);
	if (in_job.count == 1)
		result = phrase("%s and its NVLink neighbours", result.text);
	vec_free(&in_job.listed);
	return result;
}

static struct phrase subject_of(const struct finding *finding)
{
	const char *lead = finding->kind == FINDING_PAUSE ? "A pause" : "A straggler";

	if (finding->straggler.rotating)
		return phrase("The straggler rotates: one or another of %s",
			      ranks_phrase(&finding->culprits).text);
	if (finding->candidates.count)
		return phrase("%s: at least one of %s", lead,
			      candidates_phrase(&finding->candidates).text);
	return phrase("%s: %s", lead, ranks_phrase(&finding->culprits).text);
}

static const char *advice_for(const struct finding *finding)
{
	if (finding->kind == FINDING_PAUSE)
		return "This is no chronic fault. Look for what runs there rarely: garbage collection, a checkpoint, a new shard of data.";
	if (finding->straggler.rotating)
		return "No one rank is at fault. Look for work that hits ranks in turn: garbage collection, data loading, uneven batches.";
	if (finding->candidates.count)
		return "These GPUs wait for each other over NVLink, where no wait can be seen, so one slow GPU makes them all look late. Compare their clocks and temperatures, and what their processes do between collectives.";
	if (finding->straggler.by_calls)
		return "Its CPU is late: it sleeps while the others wait for its call. Look at what it waits for between collectives: its data loading, its storage, a lock.";
	return "Look at what runs there between collectives: its data loading, its CPU binding, its GPU's clocks and temperature.";
}

static char *pause_summary(const struct finding *finding, const char *group)
{
	const struct straggler_evidence *pause = &finding->straggler;
	struct label often = pause->late > 1
				     ? text_label("%" PRIu64 " times, for up to", pause->late)
				     : text_label("once, for");

	return xasprintf("%s kept the others%s%s waiting %s %s.", subject_of(finding).text,
			 group ? " of " : "", group ?: "", often.text,
			 text_duration(pause->longest_ns).text);
}

static char *straggler_summary(const struct finding *finding, const char *group)
{
	const struct straggler_evidence *late = &finding->straggler;
	struct label often = late->late ? text_label("%" PRIu64 " of the last %" PRIu64, late->late,
						     late->collectives)
					: text_label("%" PRIu64, late->collectives);
	/* Many short delays would hide the few long ones that cost the time. */
	struct label mostly = late->typical_ns > 2 * late->delay_ns
				      ? text_label(", most of it in waits of %s",
						   text_duration(late->typical_ns).text)
				      : (struct label){ "" };

	return xasprintf(
		"%s came late to %s collectives%s%s, by %s on average%s; the others waited for %.0f %% of the time.",
		subject_of(finding).text, often.text, group ? " of " : "", group ?: "",
		text_duration(late->delay_ns).text, mostly.text, 100 * late->share);
}

void word_lateness(struct finding *finding, const char *group)
{
	free(finding->summary);
	free(finding->advice);
	finding->summary = finding->kind == FINDING_PAUSE ? pause_summary(finding, group)
							  : straggler_summary(finding, group);
	finding->advice = xstrdup(advice_for(finding));
}
