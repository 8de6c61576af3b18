#include "model/finding.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

enum { RANGES_IN_PHRASE = 8 };
/* Hosts seldom fail together. More than this have a cause in common, which draining leaves. */
enum { MAX_DRAINED_HOSTS = 2 };

const char *finding_name(enum finding_kind kind)
{
	static const char *const names[FINDING_KIND_COUNT] = {
		[FINDING_DIED] = "died",
		[FINDING_CANCELLED] = "cancelled",
		[FINDING_PAUSED] = "paused",
		[FINDING_FINISHED] = "finished",
		[FINDING_STOPPED] = "stopped",
		[FINDING_MISSING] = "missing",
		[FINDING_PROXY_ERROR] = "proxy-error",
		[FINDING_HUNG_MISMATCH] = "mismatch",
		[FINDING_NETWORK_STALLED] = "network-stalled",
		[FINDING_NOT_LAUNCHED] = "not-launched",
		[FINDING_GPU_STALLED] = "gpu-stalled",
		[FINDING_DEADLOCK] = "deadlock",
		[FINDING_MISCONFIGURED] = "misconfigured",
		[FINDING_CONNECT_STALLED] = "connect-stalled",
		[FINDING_SETUP_STALLED] = "setup-stalled",
		[FINDING_TEARDOWN_STALLED] = "teardown-stalled",
		[FINDING_INCONCLUSIVE] = "inconclusive",
		[FINDING_HEALTHY] = "healthy",
		[FINDING_CALL_MISMATCH] = "mismatch",
		[FINDING_SLOW_LINK] = "slow-link",
		[FINDING_STRAGGLER] = "straggler",
		[FINDING_PAUSE] = "pause",
		[FINDING_PROXY_STARVED] = "proxy-starved",
	};

	return names[kind];
}

double finding_loss(const struct finding *finding)
{
	switch (finding->kind) {
	case FINDING_SLOW_LINK:
		return finding->slow_link.share;
	case FINDING_STRAGGLER:
	case FINDING_PAUSE:
		return finding->straggler.share;
	case FINDING_PROXY_STARVED:
		return (double)finding->starvation.runnable_ns /
		       MAX(finding->starvation.time_ns, 1);
	default:
		return 0;
	}
}

const char *action_name(enum action action)
{
	static const char *const names[ACTION_COUNT] = {
		"", "drain", "restart", "fix-program", "fix-configuration", "wait", "investigate"
	};

	return names[action];
}

static int compare_hosts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

host_list finding_hosts(const struct finding *finding)
{
	const struct rank_list *ranks =
		finding->culprits.count ? &finding->culprits : &finding->candidates;
	bool all_known = ranks->count == ranks->listed.len;
	host_list hosts = { 0 };

	vec_for_each (who, &ranks->listed) {
		all_known &= who->host != NULL;
		if (who->host)
			*vec_push(&hosts) = who->host;
	}
	vec_sort(&hosts, compare_hosts);
	vec_unique(&hosts, compare_hosts);
	if (!finding->culprits.count && (hosts.len > 1 || !all_known))
		vec_free(&hosts);
	return hosts;
}

static enum action action_of_kind(enum finding_kind kind)
{
	switch (kind) {
	case FINDING_GPU_STALLED:
		return ACTION_DRAIN;
	case FINDING_HUNG_MISMATCH:
	case FINDING_CALL_MISMATCH:
	case FINDING_NOT_LAUNCHED:
	case FINDING_DEADLOCK:
		return ACTION_FIX_PROGRAM;
	case FINDING_PROXY_STARVED:
		return ACTION_FIX_CONFIGURATION;
	case FINDING_CANCELLED:
	case FINDING_PAUSED:
	case FINDING_FINISHED:
	case FINDING_HEALTHY:
		return ACTION_WAIT;
	default:
		return ACTION_INVESTIGATE;
	}
}

enum action finding_action(const struct finding *finding)
{
	enum action action = finding->action ?: action_of_kind(finding->kind);

	if (action != ACTION_DRAIN)
		return action;

	host_list hosts = finding_hosts(finding);
	bool is_sure = finding->culprits.count && hosts.len && hosts.len <= MAX_DRAINED_HOSTS &&
		       finding->culprits.count == finding->culprits.listed.len;

	vec_free(&hosts);
	return is_sure ? ACTION_DRAIN : ACTION_INVESTIGATE;
}

void rank_list_add(struct rank_list *list, struct rank_id who)
{
	*vec_push(&list->listed) = who;
	list->count++;
}

/* What a communicator's own numbers are of, where a reader could take them for the trainer's. */
static struct phrase numbering_phrase(const struct rank_id *who, bool beside_global)
{
	if (who->group)
		return phrase(" of %s", who->group);
	return beside_global ? phrase(" of communicator %08" PRIx64, who->comm >> 32)
			     : (struct phrase){ "" };
}

struct phrase ranks_phrase(const struct rank_list *ranks)
{
	const struct rank_id *first = ranks->listed.items;
	bool all_global = true, any_global = false, one_comm = true, in_job = true, one_host = true;
	VEC(int) numbers = { 0 };

	if (ranks->count == 1)
		return rank_phrase(first);
	vec_for_each (who, &ranks->listed) {
		all_global &= who->global_rank != NOT_KNOWN;
		any_global |= who->global_rank != NOT_KNOWN;
		one_comm &= who->rank != NOT_KNOWN && who->comm == first->comm;
		in_job &= who->job_rank != NOT_KNOWN;
		one_host &= who->host && first->host && !strcmp(who->host, first->host);
	}
	if (!first || ranks->count > ranks->listed.len || (!all_global && !one_comm && !in_job))
		return phrase("%zu ranks", ranks->count);
	vec_for_each (who, &ranks->listed)
		*vec_push(&numbers) = all_global ? who->global_rank
				      : one_comm ? who->rank
						 : who->job_rank;

	char *ranges = text_ranges(numbers.items, numbers.len, RANGES_IN_PHRASE);
	struct phrase result = phrase("ranks %s%s%s%s", ranges,
				      all_global ? ""
				      : one_comm ? numbering_phrase(first, any_global).text
						 : " of the job",
				      one_host ? " on " : "", one_host ? first->host : "");
	free(ranges);
	vec_free(&numbers);
	return result;
}

void finding_free(struct finding *finding)
{
	vec_free(&finding->culprits.listed);
	vec_free(&finding->candidates.listed);
	free(finding->summary);
	free(finding->advice);
	if (!finding_is_of_hang(finding))
		return;
	vec_for_each (line, &finding->hang.lines)
		free(*line);
	vec_for_each (victims, &finding->hang.victims)
		free(victims->ranks);
	vec_for_each (place, &finding->hang.places)
		free(place->ranks);
	vec_free(&finding->hang.places);
	free(finding->hang.waiting_ranks.ranks);
	vec_free(&finding->hang.lines);
	vec_free(&finding->hang.victims);
	vec_free(&finding->hang.links);
	job_setup_free(&finding->hang.setup);
}

void findings_free(finding_list *findings)
{
	vec_for_each (finding, findings)
		finding_free(finding);
	vec_free(findings);
}
