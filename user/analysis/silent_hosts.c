#include "analysis/silent_hosts.h"

enum { HOSTS_IN_PHRASE = 4 };

static struct phrase hosts_phrase(const struct fleet *fleet)
{
	size_t count = fleet->silent_hosts.len;
	struct phrase text = { "" };

	for (size_t i = 0; i < MIN(count, HOSTS_IN_PHRASE); i++)
		text = phrase("%s%s%s", text.text, i ? ", " : "", fleet->silent_hosts.items[i]);
	return count > HOSTS_IN_PHRASE
		       ? phrase("%s and %zu more", text.text, count - HOSTS_IN_PHRASE)
		       : text;
}

bool blame_silent_hosts(const struct fleet *fleet, struct finding *finding, size_t ranks_per_host)
{
	struct rank_list *culprits = &finding->culprits;
	size_t count = fleet->silent_hosts.len;
	struct phrase hosts = hosts_phrase(fleet);

	if (!count)
		return false;
	/* A further host that is down may have nothing to do with this job. */
	if (count != howmany(culprits->count, MAX(ranks_per_host, 1))) {
		*vec_push(&finding->hang.lines) = xasprintf(
			"%s could not be reached, but that is not as many hosts as those ranks fill",
			hosts.text);
		return false;
	}
	finding->kind = FINDING_MISSING;
	finding->action = ACTION_DRAIN;
	finding->summary = xasprintf("%s cannot be reached, and the job lacks %s", hosts.text,
				     ranks_phrase(culprits).text);
	finding->advice = xasprintf(
		"Look at the console, the power and the network of %s, and restart the job without %s.",
		hosts.text, count == 1 ? "it" : "them");
	if (count == 1) {
		vec_for_each (who, &culprits->listed)
			who->host = fleet->silent_hosts.items[0];
		return true;
	}
	/* Nothing says which rank was on which of them. */
	culprits->count = culprits->listed.len = 0;
	vec_for_each (host, &fleet->silent_hosts)
		rank_list_add(culprits, rank_id_of(*host, 0));
	return true;
}
