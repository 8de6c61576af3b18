/* Sorts the links of all processes into their communicators, and pairs each with its far end. */
#include "analysis/hang/rules.h"
#include "base/parallel.h"
#include "base/sort_keys.h"

struct placed_link {
	const struct link_state *link;
	const struct seen_process *process;
};

typedef VEC(struct placed_link) placed_links;

struct end_making {
	struct cluster *cluster;
	placed_links *links; /* of each communicator */
};

/* ---- Into communicators ---- */

static int compare_to_member(const void *hash, const void *member)
{
	return COMPARE(*(const uint64_t *)hash, (*(struct member *const *)member)->hash);
}

static int compare_to_comm(const void *hash, const void *comm)
{
	return COMPARE(*(const uint64_t *)hash, ((const struct communicator *)comm)->hash);
}

/* The process nearly always has a rank in it. Its members are still in the order of their hashes.
 */
static struct communicator *comm_of(const struct cluster *cluster,
				    const struct process_members *own, uint64_t hash)
{
	if (!hash)
		return cluster->comms.len && !cluster->comms.items->hash ? cluster->comms.items
									 : NULL;

	struct member **member = own ? bsearch(&hash, own->members, own->process->state.comms.len,
					       sizeof(*own->members), compare_to_member)
				     : NULL;
	return member ? (*member)->comm : vec_search(&cluster->comms, &hash, compare_to_comm);
}

static void place_links(struct end_making *making, const struct seen_process *process,
			const struct process_members *own)
{
	const struct communicator *comm = NULL;

	vec_for_each (link, &process->state.links) {
		if (!comm || comm->hash != link->comm)
			comm = comm_of(making->cluster, own, link->comm);
		if (comm)
			*vec_push(&making->links[comm - making->cluster->comms.items]) =
				(struct placed_link){ link, process };
	}
}

/* ---- Within one ---- */

static ALWAYS_INLINE void prefetch_link(const struct link_state *link)
{
	__builtin_prefetch(&link->op.rank);
	__builtin_prefetch(&link->motion);
}

static bool is_at_rest(const struct communicator *comm, const placed_links *links)
{
	vec_for_each (placed, links) {
		if (placed->link->motion != MOTION_IDLE || placed->link->op.failed)
			return false;
	}
	for_each_member (member, comm) {
		if (member_failed(member))
			return false;
	}
	return true;
}

static void unfold(struct communicator *comm, placed_links *links)
{
	size_t count = 0, folded = links->len;

	vec_for_each (placed, links)
		count += placed->link->also_idle ? placed->link->also_idle->count : 0;
	if (!count)
		return;

	struct link_state *next = comm->unfolded = xreallocarray(NULL, count, sizeof(*next));
	vec_reserve(links, folded + count);
	for (const struct placed_link *placed = links->items; placed < links->items + folded;
	     placed++) {
		const struct idle_channels *idle = placed->link->also_idle;

		for (size_t i = 0; idle && i < idle->count; i++) {
			*next = link_on_channel(placed->link, &idle->items[i]);
			*vec_push(links) = (struct placed_link){ next++, placed->process };
		}
	}
}

/*
 * By connection, which has the same number at both its ends, with the receive before the send. Of
 * links that came twice, a stuck one is first, and that is kept.
 */
static sort_key key_of_link(const struct link_state *link, size_t index)
{
	const struct nccl_op *op = &link->op;
	sort_key key = op->send ? op->rank : op->peer;

	key = key_append(key, op->send ? op->peer : op->rank, RANK_BITS);
	key = key_append(key_append(key, op->p2p, 1), op->channel, CHANNEL_BITS);
	key = key_append(key_append(key, op->send, 1), link->motion != MOTION_STUCK, 1);
	return key_append(key, index, INDEX_BITS);
}

static sort_key connection_in(sort_key key)
{
	return key >> (INDEX_BITS + 2);
}

static void pair_ends(struct communicator *comm, const placed_links *links, const sort_key *keys)
{
	struct end *next = comm->ends =
		xreallocarray(NULL, links->len + READ_AHEAD_ITEMS, sizeof(*next));
	const sort_key *last = NULL; /* of the latest end */

	for (const sort_key *key = keys; key < keys + links->len; key++) {
		const struct placed_link *placed = &links->items[(uint32_t)*key];
		const struct nccl_op *op = &placed->link->op;
		struct member *member = comm_member(comm, op->rank);
		bool paired = last && connection_in(*last) == connection_in(*key);

		if (key + READ_AHEAD_ITEMS < keys + links->len)
			prefetch_link(links->items[(uint32_t)key[READ_AHEAD_ITEMS]].link);
		if (!member || op->peer >= comm->size || (paired && next[-1].op->send == op->send))
			continue;
		*next = (struct end){ placed->link, op, placed->process, .member = member,
				      .peer = comm_member(comm, op->peer) };
		if (paired) {
			next->other = next - 1;
			next[-1].other = next;
		}
		next++;
		last = key;
	}
	comm->end_count = next - comm->ends;
	memset(next, 0, READ_AHEAD_ITEMS * sizeof(*next));
}

static void make_ends_of(void *context, size_t index)
{
	const struct end_making *making = context;
	struct communicator *comm = &making->cluster->comms.items[index];
	placed_links *links = &making->links[index];

	if (!links->len)
		return;
	if (!is_at_rest(comm, links))
		unfold(comm, links);

	sort_key *keys = xreallocarray(NULL, links->len, sizeof(*keys));
	for (size_t i = 0; i < links->len; i++) {
		prefetch_link(links->items[MIN(i + READ_AHEAD_ITEMS, links->len - 1)].link);
		keys[i] = key_of_link(links->items[i].link, i);
	}
	sort_keys(keys, links->len);
	pair_ends(comm, links, keys);
	free(keys);
	vec_free(links);
}

void make_ends(struct cluster *cluster)
{
	struct end_making making = { cluster, xcalloc(cluster->comms.len, sizeof(placed_links)) };

	vec_for_each (own, &cluster->by_process)
		place_links(&making, own->process, own);
	vec_for_each (process, &cluster->processes) {
		if (!(*process)->state.comms.len)
			place_links(&making, *process, NULL);
	}
	parallel_for(cluster->comms.len, COMMS_FOR_A_THREAD, make_ends_of, &making);
	free(making.links);
}
