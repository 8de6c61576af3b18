#include "analysis/hang/broken_links.h"
#include <string.h>

/* ---- Sides ---- */

static const struct member *end_owner(const struct end *end)
{
	const struct member *member = end->member;

	if (end->link->via != NOT_KNOWN) {
		const struct member *relay = comm_member(member->comm, end->link->via);

		return relay && relay->process == end->process ? relay : NULL;
	}
	if (member->process == end->process)
		return member;
	/* Release 0.1.0 did not write `via`. */
	for (size_t i = 0; member->local && i < member->local->members.len; i++) {
		if (member->local->members.items[i]->process == end->process)
			return member->local->members.items[i];
	}
	return NULL;
}

struct side side_of(const struct end *end)
{
	return (struct side){ end_owner(end), end->op };
}

struct broken_link link_at(const struct end *end)
{
	return (struct broken_link){ side_of(end),
				     end->other ? side_of(end->other)
						: (struct side){ .owner = end->peer },
				     .end = end };
}

uint32_t side_ports(struct side side)
{
	uint32_t ports = 0;

	for (size_t i = 0; side.owner && i < side.owner->process->state.ports.len; i++) {
		if (*side.owner->process->state.ports.items[i].adapter)
			ports |= UINT32_C(1) << i;
	}
	return side.op ? ports & side.op->ports : ports;
}

bool share_adapters(struct gpu *a, struct gpu *b)
{
	/* Containers can share a host's name, and an NVLink domain can span hosts. */
	return gpu_nvlink_group(a) == gpu_nvlink_group(b) &&
	       !strcmp(process_host(a->process), process_host(b->process));
}

/* NULL unless it is known to use just one. */
static const struct port_state *side_port(struct side side)
{
	uint32_t ports = side_ports(side);

	return side.op && ports && powerof2(ports)
		       ? &side.owner->process->state.ports.items[__builtin_ctz(ports)]
		       : NULL;
}

struct rank_id side_id(const struct verdict *verdict, struct side side)
{
	struct rank_id who = gpu_id(verdict, side.owner->gpu);

	who.port = side_port(side);
	return who;
}

struct phrase side_phrase(const struct rank_id *who)
{
	return who->port ? phrase("%s on %s", rank_phrase(who).text, port_phrase(who->port).text)
			 : rank_phrase(who);
}

void name_side(const struct verdict *verdict, struct rank_list *list, struct side side)
{
	if (!side.owner || side.owner->gpu->named)
		return;
	list_rank(list, side_id(verdict, side));
	side.owner->gpu->named = true;
}

/* ---- The verdict's links ---- */

/* For a rank that no snapshot has, only its number and perhaps its address are known. */
static struct rank_id peer_id(const struct verdict *verdict, const struct end *end)
{
	if (end->peer)
		return member_id(verdict, end->peer);

	struct rank_id who = absent_rank_id(verdict, end->member->comm, end->op->peer);
	who.ip = end->link->peer_ip;
	return who;
}

static struct stalled_link describe_link(const struct verdict *verdict,
					 const struct broken_link *link)
{
	const struct end *end = link->end;
	bool sends = end->op->send, near_sends = (link->near.op == end->op) == sends;
	struct side sender = near_sends ? link->near : link->far;
	struct rank_id own = member_id(verdict, end->member), peer = peer_id(verdict, end);
	struct stalled_link described = { sends ? own : peer, sends ? peer : own,
					  .via = rank_id_of(NULL, 0) };

	described.to.port = side_port(near_sends ? link->far : link->near);
	described.from.port = side_port(sender);
	if (sender.owner && sender.owner->rank != described.from.rank) {
		described.via = member_id(verdict, sender.owner);
		described.via.port = described.from.port;
		described.from.port = NULL;
	}
	return described;
}

static bool is_same_pair(const struct end *a, const struct end *b)
{
	return a->member == b->member && a->op->peer == b->op->peer && a->op->send == b->op->send;
}

size_t list_links(struct verdict *verdict, const broken_link_list *links)
{
	typeof(verdict->finding.hang.links) *listed = &verdict->finding.hang.links;
	const struct end *last = NULL;
	size_t pairs = 0;

	/* A communicator's ends are sorted by sender and receiver, so a pair's are adjacent. */
	vec_for_each (link, links) {
		if (!link->end)
			continue;
		if ((!last || !is_same_pair(last, link->end)) && pairs++ < MAX_LISTED)
			*vec_push(listed) = describe_link(verdict, link);
		if (pairs <= MAX_LISTED)
			listed->items[pairs - 1].channels |= channel_bit(link->end->op->channel);
		last = link->end;
	}
	return pairs;
}

void name_all_sides(struct verdict *verdict, const broken_link_list *links)
{
	struct rank_list *candidates = &verdict->finding.candidates;
	struct hashmap absent = { 0 };

	vec_for_each (link, links) {
		name_side(verdict, candidates, link->near);
		name_side(verdict, candidates, link->far);
		if (!link->end || link->end->peer)
			continue;

		const uint64_t key[] = { link->end->member->hash, link->end->op->peer };
		if (hashmap_add(&absent, KEY(key)))
			list_rank(candidates, peer_id(verdict, link->end));
	}
	hashmap_free(&absent, NULL);
}

/* ---- Where the links meet ---- */

/* Both sides have owners. */
typedef bool place_test(struct side a, struct side b);

/* True too where it cannot be told, since sides that may fail together are no two witnesses. */
static bool may_share_adapter(struct side a, struct side b)
{
	const struct port_state *port_a = side_port(a), *port_b = side_port(b);

	if (!share_adapters(a.owner->gpu, b.owner->gpu))
		return false;
	if (port_a && port_b)
		return port_a->number == port_b->number &&
		       !strcmp(port_a->adapter, port_b->adapter);
	return !a.op || !b.op || a.op->device == NOT_KNOWN || b.op->device == NOT_KNOWN ||
	       a.op->device == b.op->device;
}

static bool share_host(struct side a, struct side b)
{
	return !strcmp(process_host(a.owner->process), process_host(b.owner->process));
}

/* The link's side at that place; NULL unless it has just one there. */
static const struct side *side_at(const struct broken_link *link, struct side place,
				  place_test *is_at)
{
	bool near = is_at(link->near, place), far = is_at(link->far, place);

	return near == far ? NULL : near ? &link->near : &link->far;
}

/* The place after the incident that starts at `first`. */
static size_t incident_end(const broken_link_list *links, size_t first)
{
	const struct broken_link *start = &links->items[first];
	size_t end = first + 1;

	while (start->is_alternative && end < links->len && links->items[end].is_alternative &&
	       links->items[end].near.owner == start->near.owner)
		end++;
	return end;
}

/* Whether a fault at that place would explain every incident from `first` on. */
static bool explains(const broken_link_list *links, size_t first, struct side place,
		     place_test *is_at)
{
	for (size_t end; first < links->len; first = end) {
		bool found = false;

		end = incident_end(links, first);
		for (size_t i = first; i < end && !found; i++)
			found = side_at(&links->items[i], place, is_at);
		if (!found)
			return false;
	}
	return true;
}

/* How many places would each explain every incident: 0, 1, or 2 for more. Sets *place to one. */
static int find_places(const broken_link_list *links, place_test *is_at, struct side *place)
{
	size_t rest = incident_end(links, 0);
	int found = 0;

	for (size_t i = 0; i < 2 * rest && found < 2; i++) {
		const struct broken_link *link = &links->items[i / 2];
		struct side side = i % 2 ? link->far : link->near;

		if ((found && is_at(side, *place)) || !side_at(link, side, is_at) ||
		    !explains(links, rest, side, is_at))
			continue;
		*place = side;
		found++;
	}
	return found;
}

/* The culprit is a rank if only its proxy is there, and otherwise the host. */
static void name_place(struct verdict *verdict, const broken_link_list *links, struct side place,
		       place_test *is_at)
{
	struct rank_id who = side_id(verdict, place);
	bool one_owner = true;

	vec_for_each (link, links) {
		const struct side *side = side_at(link, place, is_at);

		one_owner &= !side || side->owner->gpu == place.owner->gpu;
		if (side && who.port && (!side_port(*side) || !may_share_adapter(*side, place)))
			who.port = NULL;
	}
	if (one_owner) {
		list_rank(&verdict->finding.culprits, who);
		place.owner->gpu->named = true;
		return;
	}

	struct rank_id host = rank_id_of(who.host, 0);
	host.port = who.port;
	list_rank(&verdict->finding.culprits, host);
	vec_for_each (link, links) {
		const struct side *side = side_at(link, place, is_at);

		if (side)
			name_side(verdict, &verdict->finding.candidates, *side);
	}
}

/* With PXN, a send that was not seen may be in the proxy of any rank on the sender's node. */
static bool has_both_owners(const struct broken_link *link)
{
	return link->near.owner && link->far.owner &&
	       (link->far.op || link->end->op->send || !link->far.owner->local);
}

static bool joins(const struct broken_link *link, const struct gpu *a, const struct gpu *b)
{
	return link->near.owner->gpu == a && link->far.owner->gpu == b;
}

enum blame blame_by_shape(struct verdict *verdict, const broken_link_list *links)
{
	static place_test *const tests[] = { may_share_adapter, share_host };
	const struct broken_link *first = links->items;
	bool all_seen = true, one_link = true;
	int places = 0;

	vec_for_each (link, links) {
		all_seen = all_seen && has_both_owners(link);
		one_link = one_link && all_seen &&
			   (joins(link, first->near.owner->gpu, first->far.owner->gpu) ||
			    joins(link, first->far.owner->gpu, first->near.owner->gpu));
	}
	if (one_link && first->near.owner->gpu != first->far.owner->gpu) {
		name_side(verdict, &verdict->finding.culprits, first->near);
		name_side(verdict, &verdict->finding.culprits, first->far);
		return BLAME_ONE_LINK;
	}
	for (size_t i = 0; all_seen && !places && i < ARRAY_LEN(tests); i++) {
		struct side place = { 0 };

		places = find_places(links, tests[i], &place);
		if (places == 1)
			name_place(verdict, links, place, tests[i]);
	}
	if (places == 1)
		return BLAME_ONE_PLACE;
	name_all_sides(verdict, links);
	return BLAME_UNDECIDED;
}
