/* From the links that are slow to one finding for each cause: a link, an adapter or a host. */
#include "analysis/performance/link_hardware.h"

enum {
	MAX_FINDINGS = 16,
	MAX_SLOW = 1024, /* links that are grouped; the costliest */
};

enum link_side { SIDE_SENDER, SIDE_RECEIVER, SIDE_COUNT };
enum reach { REACH_ADAPTER, REACH_HOST };

typedef VEC(const struct judged_link *) link_refs;

/* An adapter or a host, as one end of some link has it. */
struct meeting_point {
	const struct judged_link *link;
	enum link_side side;
	enum reach reach;
};

/* ---- Ends ---- */

static const struct link_end *end_at(const struct judged_link *link, enum link_side side)
{
	return side == SIDE_SENDER ? link->sender : link->receiver;
}

static const struct rank_timing *rank_at(const struct judged_link *link, enum link_side side)
{
	return side == SIDE_SENDER ? link->from : link->to;
}

/* An untraced receiver is known only by its number. */
static struct rank_id who_at(const struct judged_link *link, enum link_side side)
{
	struct rank_id who = rank_id_of(NULL, 0);

	if (rank_at(link, side))
		return rank_at(link, side)->who;
	who.comm = link->sender->comm;
	who.group = link->from->who.group;
	who.rank = link->sender->peer;
	return who;
}

/* A machine can hold several of NCCL's nodes, as containers with adapters of their own. */
static bool has_point(const struct judged_link *link, enum link_side side,
		      const struct meeting_point *point)
{
	const struct rank_timing *rank = rank_at(link, side),
				 *own = rank_at(point->link, point->side);
	const struct link_end *end = end_at(link, side),
			      *own_end = end_at(point->link, point->side);

	if (!rank || !own || strcmp(rank->who.host, own->who.host) != 0 ||
	    (rank->who.comm == own->who.comm && rank->node != own->node))
		return false;
	return point->reach == REACH_HOST ||
	       (end && own_end && !strcmp(end->adapter, own_end->adapter));
}

static bool touches(const struct judged_link *link, const struct meeting_point *point)
{
	return has_point(link, SIDE_SENDER, point) || has_point(link, SIDE_RECEIVER, point);
}

static size_t count_touching(const link_refs *links, const struct meeting_point *point)
{
	size_t count = 0;

	vec_for_each (link, links)
		count += touches(*link, point);
	return count;
}

/* Where the slow links meet that have an end in common with the first; no link if they do not. */
static struct meeting_point find_meeting(const link_refs *slow)
{
	struct meeting_point best = { 0 };
	size_t most = 1;

	for (enum reach reach = REACH_ADAPTER; reach <= REACH_HOST; reach++) {
		struct meeting_point ends[] = { { slow->items[0], SIDE_SENDER, reach },
						{ slow->items[0], SIDE_RECEIVER, reach } };
		size_t counts[] = { count_touching(slow, &ends[0]),
				    count_touching(slow, &ends[1]) };
		bool second = counts[1] > counts[0];

		/* An end that is not traced may have as many. */
		if (counts[second] > MAX(most, counts[!second]) && slow->items[0]->to) {
			best = ends[second];
			most = counts[second];
		}
	}
	return best;
}

/* Whether they join the same two nodes, in either direction. */
static bool join_same_nodes(const struct judged_link *first, const struct judged_link *link)
{
	struct meeting_point from = { first, SIDE_SENDER, REACH_HOST },
			     to = { first, SIDE_RECEIVER, REACH_HOST };

	return first == link ||
	       (touches(link, &from) && (first->to ? touches(link, &to) : !link->to));
}

/* ---- Wording ---- */

static struct phrase end_phrase(const struct judged_link *link, enum link_side side)
{
	struct rank_id who = who_at(link, side);
	const struct link_end *end = end_at(link, side);

	if (who.rank == NOT_KNOWN)
		return phrase("its further peers");
	return phrase("%s%s%s", rank_phrase(&who).text, end ? " on " : "", end ? end->adapter : "");
}

static struct phrase rate_phrase(const struct judged_link *link)
{
	if (!link->rate)
		return phrase("takes %.1f times as long as its peers for the same data",
			      link->slowness);
	return phrase("moves %s while busy, against its peers' %s", text_bandwidth(link->rate).text,
		      text_bandwidth(link->peers_rate).text);
}

static char *summary_of(const struct finding *finding, const struct judged_link *link,
			const struct meeting_point *point, bool has_step)
{
	size_t links = finding->slow_link.links;
	struct phrase lead = phrase("A slow link:");
	struct label via = { "" };

	if (point->link)
		lead = phrase("%zu slow links meet in %s%s%s. The slowest,", links,
			      point->reach == REACH_ADAPTER ? end_at(link, point->side)->adapter
							    : "",
			      point->reach == REACH_ADAPTER ? " on " : "",
			      rank_at(link, point->side)->who.host);
	else if (links > 1)
		lead = phrase("%zu slow links join two hosts. The slowest,", links);
	if (finding->slow_link.via.pid)
		via = text_label(", sent by pid %d", finding->slow_link.via.pid);
	return xasprintf("%s from %s%s to %s%s %s; that costs up to %.0f %% of the %s.", lead.text,
			 end_phrase(link, SIDE_SENDER).text, via.text,
			 end_phrase(link, SIDE_RECEIVER).text, links > 1 ? "," : ", it",
			 rate_phrase(link).text, 100 * link->share, has_step ? "step" : "time");
}

/* ---- Findings ---- */

static struct slow_link_evidence evidence_of(const struct judged_link *link, size_t links)
{
	bool is_relayed = link->sender->pid != link->from->who.pid;

	return (struct slow_link_evidence){
		.from = link->from->who,
		.to = who_at(link, SIDE_RECEIVER),
		.via = is_relayed ? link->proxy->timing->who : rank_id_of(NULL, 0),
		.sender = link->sender,
		.receiver = link->receiver,
		.rate = link->rate,
		.peers_rate = link->peers_rate,
		.slowness = link->slowness,
		.share = link->share,
		.links = links,
		.peers = link->peers,
	};
}

static void add_finding(const struct usual_hardware *usual, const struct judged_link *link,
			const struct meeting_point *point, size_t links, finding_list *findings)
{
	struct finding finding = { FINDING_SLOW_LINK, .comm = link->sender->comm,
				   .slow_link = evidence_of(link, links) };
	struct hardware_remark remarks[SIDE_COUNT];

	for (enum link_side side = 0; side < SIDE_COUNT; side++)
		remarks[side] =
			remark_on_hardware(usual, end_at(link, side), who_at(link, side).host);

	bool is_decided = point->link || remarks[0].is_defect != remarks[1].is_defect;
	enum link_side decided = point->link ? point->side : remarks[SIDE_RECEIVER].is_defect;
	for (enum link_side side = 0; side < SIDE_COUNT; side++) {
		struct rank_id who = who_at(link, side);

		if (point->link && point->reach == REACH_HOST)
			who = rank_id_of(who.host, 0);
		if (is_decided ? side == decided : who.rank != NOT_KNOWN)
			rank_list_add(&finding.culprits, who);
	}
	finding.action =
		is_decided && remarks[decided].is_defect ? ACTION_DRAIN : ACTION_INVESTIGATE;
	finding.summary = summary_of(&finding, link, point, link->proxy->job->series);
	finding.advice = xasprintf(
		"%s%s%s", remarks[0].text.text, remarks[1].text.text,
		finding.action == ACTION_DRAIN ? "Have that host's hardware checked."
		: is_decided
			? "Test that host against a good one, and look at its cable and switch port."
			: "Test each end against a third host, to tell an end from the path.");
	*vec_push(findings) = finding;
}

static bool names_rank(const struct rank_list *ranks, const struct rank_timing *timing)
{
	for (size_t i = 0; timing && i < ranks->listed.len; i++) {
		const struct rank_id *who = &ranks->listed.items[i];

		if (who->pid == timing->who.pid && !strcmp(who->host ?: "", timing->who.host))
			return true;
	}
	return false;
}

/* A plugin may hold a send until a late receiver has a buffer, which looks like a busy link. */
static bool may_wait_for_straggler(const struct judged_link *link, const finding_list *findings)
{
	vec_for_each (finding, findings) {
		if (link->sender->network == NETWORK_PLUGIN && finding->kind == FINDING_STRAGGLER &&
		    (names_rank(&finding->culprits, link->to) ||
		     names_rank(&finding->candidates, link->to)))
			return true;
	}
	return false;
}

/*
 * A slow link lets some ranks leave a collective after the others, and holds their NVLink
 * neighbours up unseen. A lateness that it is large enough to explain stands only with a cause of
 * its own.
 */
static bool is_made_by(const struct finding *straggler, const struct judged_link *link,
		       const struct performance *performance)
{
	const struct traced_comm *comm = performance_comm(performance, straggler->comm);

	if (straggler->kind != FINDING_STRAGGLER || straggler->straggler.place || !comm ||
	    performance_gpu(performance, &comm->ranks[0]->who)->job != link->proxy->job ||
	    straggler->straggler.share > link->sure_ns / link->sender->sampled_ns)
		return false;
	return straggler->straggler.rotating || straggler->candidates.count ||
	       straggler->straggler.cause == LATE_CAUSE_UNKNOWN ||
	       names_rank(&straggler->culprits, link->from) ||
	       names_rank(&straggler->culprits, link->to);
}

static void drop_stragglers(const struct performance *performance, const struct judged_link *link,
			    finding_list *findings)
{
	size_t kept = 0;

	vec_for_each (finding, findings) {
		if (is_made_by(finding, link, performance))
			finding_free(finding);
		else
			findings->items[kept++] = *finding;
	}
	findings->len = kept;
}

void find_slow_links(const struct performance *performance, finding_list *findings)
{
	link_refs slow = { 0 };

	vec_for_each (link, &performance->links) {
		if (link->is_slow && slow.len < MAX_SLOW && !may_wait_for_straggler(link, findings))
			*vec_push(&slow) = link;
	}

	struct usual_hardware usual =
		slow.len ? usual_hardware_of(performance) : (struct usual_hardware){ 0 };
	for (size_t found = 0; slow.len && found < MAX_FINDINGS; found++) {
		const struct judged_link *first = slow.items[0];
		struct meeting_point point = find_meeting(&slow);
		size_t kept = 0, before = slow.len;

		vec_for_each (link, &slow) {
			if (!(point.link ? touches(*link, &point) : join_same_nodes(first, *link)))
				slow.items[kept++] = *link;
		}
		slow.len = kept;
		drop_stragglers(performance, first, findings);
		add_finding(&usual, first, &point, before - kept, findings);
	}
	vec_free(&slow);
}
