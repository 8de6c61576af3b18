/* A rank's sends and receives. NCCL keeps no count of those, so they are known from the probes. */
#include "backends/nccl/sampler.h"
#include <string.h>

/* A kind of call is taken to be in use for this long after the last. */
static const uint64_t IN_USE_NS = 20 * NS_PER_SEC;

bool exchanges_want(const struct stats_key *key)
{
	if (key->kind == KEY_PEER)
		return key->send && key->algorithm == ALGORITHM_SEND_RECV && key->peer >= 0;
	return key->comm && collective_is_exchange(key->collective);
}

static bool is_valid(const struct watched_stats *watched)
{
	return watched->stats && !memcmp(&watched->stats->key, &watched->key, sizeof(watched->key));
}

/* With PXN, a send is in the proxy of a neighbour. */
static struct rank *find_sender(const struct sampler *sampler, const struct stats_key *key)
{
	vec_for_each (account, &sampler->tracee->accounts) {
		const struct row *row = &(*account)->row;
		const struct rank *own = row->type->has_states && row->tid == (pid_t)key->tid
						 ? rank_find(sampler, row->who.comm, row->who.rank)
						 : NULL;

		for (size_t i = 0; own && own->node && i < own->node->ranks.len; i++) {
			struct rank *rank = own->node->ranks.items[i];

			if (rank->who.rank == (key->rank < 0 ? own->who.rank : key->rank))
				return rank;
		}
	}
	return NULL;
}

static void watch_peer(struct rank *rank, const struct watched_stats *watched)
{
	struct watched_stats *stalest = rank->peers;

	for (struct watched_stats *peer = rank->peers; peer < rank->peers + ALL_TO_ALL_PEERS;
	     peer++) {
		if (is_valid(peer) && peer->key.peer == watched->key.peer) {
			stalest = peer;
			break;
		}
		stalest = peer->moved_ns < stalest->moved_ns ? peer : stalest;
	}
	*stalest = *watched;
	stalest->moved_ns = now_ns();
}

bool exchanges_watch(struct sampler *sampler, const struct watched_stats *watched)
{
	const struct stats_key *key = &watched->key;
	struct rank *rank = key->kind == KEY_PEER ? find_sender(sampler, key)
						  : rank_find(sampler, key->comm, key->rank);

	if (!is_valid(watched))
		return true;
	if (!rank || !rank->node)
		return false;
	if (key->kind == KEY_PEER)
		watch_peer(rank, watched);
	else if (rank->calls.len < MAX_WATCHED_CALLS)
		*vec_push(&rank->calls) = *watched;
	return true;
}

/* Returns by how much its count has grown. */
static uint64_t read_growth(struct watched_stats *watched, uint64_t time_ns)
{
	uint64_t count = __atomic_load_n(&watched->stats->count, __ATOMIC_ACQUIRE);
	uint64_t growth = count - MIN(count, watched->count);

	watched->count = count;
	watched->moved_ns = growth ? time_ns : watched->moved_ns;
	return growth;
}

/* Two other ranks are too few: they could be its neighbours in a pipeline. */
static bool sends_to_all(struct rank *rank, uint64_t time_ns)
{
	const struct local_node *node = &rank->node->local;
	int peers = 0, remote = node->size - node->local_ranks;

	for (struct watched_stats *peer = rank->peers; peer < rank->peers + ALL_TO_ALL_PEERS;
	     peer++) {
		if (!is_valid(peer))
			continue;
		read_growth(peer, time_ns);
		peers += peer->count > 1 && time_ns < peer->moved_ns + IN_USE_NS;
	}
	return node->size > ALL_TO_ALL_PEERS && remote > 1 &&
	       peers >= MIN(remote, ALL_TO_ALL_PEERS);
}

static enum exchanges recent_exchanges(const struct sampled_gpu *gpu, uint64_t time_ns)
{
	enum exchanges kind = EXCHANGES_OTHER;

	while (kind && (!gpu->exchanged_ns[kind] || time_ns > gpu->exchanged_ns[kind] + IN_USE_NS))
		kind--;
	return kind;
}

bool exchanges_read(struct rank *rank, uint64_t time_ns)
{
	const struct local_node *node = &rank->node->local;
	struct calling_rank *calling = &rank->calling;
	struct sampled_gpu *gpu = gpu_of_rank(rank);
	uint64_t before = calling->exchanged_ns, parts = rank->exchanged_parts;
	bool was_all_to_all = rank->local.is_all_to_all, has_others = false;

	for (size_t i = rank->calls.len; i--;) {
		struct watched_stats *calls = &rank->calls.items[i];
		uint8_t call = calls->key.collective;
		bool with_all = call == COLLECTIVE_ALL_TO_ALL || call == COLLECTIVE_ALL_TO_ALL_V;

		if (!is_valid(calls)) {
			vec_swap_remove(&rank->calls, i);
			continue;
		}

		uint64_t growth = read_growth(calls, time_ns);
		has_others |= growth && !with_all;
		rank->exchanged_parts += growth * (with_all ? node->size : call == COLLECTIVE_RECV);
		calling->exchanged_ns = MAX(calling->exchanged_ns, calls->stats->called_ns);
		/* Of the calls that end a pause together, the first. */
		if (calls->stats->resumed_ns > before + CALL_PAUSE_NS &&
		    (calling->resumed_ns <= before ||
		     calls->stats->resumed_ns < calling->resumed_ns))
			calling->resumed_ns = calls->stats->resumed_ns;
	}
	rank->local.is_all_to_all = sends_to_all(rank, time_ns);
	rank->account->row.seen[TOTAL_UNCOUNTED] +=
		rank->exchanged_parts / node->size - parts / node->size;

	/* Its first calls came before its peers were known. */
	if (rank->local.is_all_to_all && !was_all_to_all)
		gpu->exchanged_ns[EXCHANGES_OTHER] = 0;
	if (calling->exchanged_ns != before && node->local_ranks > 1)
		gpu->exchanged_ns[has_others && !rank->local.is_all_to_all ? EXCHANGES_OTHER
									   : EXCHANGES_ALL_TO_ALL] =
			time_ns;
	rank->local.exchanges = recent_exchanges(gpu, time_ns);
	return calling->exchanged_ns != before;
}
