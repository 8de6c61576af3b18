#include "model/finding.h"
#include "base/text.h"
#include <string.h>

enum { RANGES_IN_PHRASE = 8 };

const char *finding_name(enum finding_kind kind)
{
	static const char *const names[FINDING_KIND_COUNT] = {
		[FINDING_STOPPED] = "stopped",
		[FINDING_MISSING] = "missing",
		[FINDING_PROXY_ERROR] = "proxy-error",
		[FINDING_HUNG_MISMATCH] = "mismatch",
		[FINDING_NETWORK_STALLED] = "network-stalled",
		[FINDING_NOT_LAUNCHED] = "not-launched",
		[FINDING_GPU_STALLED] = "gpu-stalled",
		[FINDING_DEADLOCK] = "deadlock",
		[FINDING_INCONCLUSIVE] = "inconclusive",
		[FINDING_HEALTHY] = "healthy",
		[FINDING_CALL_MISMATCH] = "mismatch",
		[FINDING_STRAGGLER] = "straggler",
		[FINDING_PROXY_STARVED] = "proxy-starved",
	};

	return names[kind];
}

void rank_list_add(struct rank_list *list, struct rank_id who)
{
	*vec_push(&list->listed) = who;
	list->count++;
}

struct phrase ranks_phrase(const struct rank_list *ranks)
{
	const struct rank_id *first = ranks->listed.items;
	bool one_comm = true, in_job = true, one_host = true;
	VEC(int) numbers = { 0 };

	if (ranks->count == 1)
		return rank_phrase(first);
	vec_for_each (who, &ranks->listed) {
		one_comm &= who->rank != NOT_KNOWN && who->comm == first->comm;
		in_job &= who->job_rank != NOT_KNOWN;
		one_host &= who->host && first->host && !strcmp(who->host, first->host);
	}
	if (!first || ranks->count > ranks->listed.len || (!one_comm && !in_job))
		return phrase("%zu ranks", ranks->count);
	vec_for_each (who, &ranks->listed)
		*vec_push(&numbers) = one_comm ? who->rank : who->job_rank;

	char *ranges = text_ranges(numbers.items, numbers.len, RANGES_IN_PHRASE);
	struct phrase result = phrase("ranks %s%s%s%s", ranges, one_comm ? "" : " of the job",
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
	vec_free(&finding->hang.lines);
	vec_free(&finding->hang.victims);
	vec_free(&finding->hang.links);
}

void findings_free(finding_list *findings)
{
	vec_for_each (finding, findings)
		finding_free(finding);
	vec_free(findings);
}
