/* Reading one ncclComm. */
#include "inspect/inspector.h"
#include <string.h>

enum { MASKS_PER_READ = 512 };

static uint64_t channel_address(const struct inspector *inspector, uint64_t comm, int channel)
{
	return comm + field_of(inspector, FIELD_COMM_CHANNELS).offset +
	       (uint64_t)channel * field_of(inspector, FIELD_CHANNEL).size;
}

static bool ring_leaves_node(struct inspector *inspector, const struct nccl_comm *comm)
{
	struct memory *memory = &inspector->memory;
	uint64_t channels, rank_to_node, next[MAX_CHANNELS];
	int32_t nodes[MAX_CHANNELS];
	bool leaves = false;

	memory_want_field(memory, comm->address, FIELD_COMM_CHANNEL_COUNT, &channels);
	memory_want_field(memory, comm->address, FIELD_COMM_RANK_TO_NODE, &rank_to_node);
	memory_fetch(memory);
	channels = MIN(channels, MAX_CHANNELS);
	for (size_t i = 0; i < channels; i++)
		memory_want_field(memory, channel_address(inspector, comm->address, i),
				  FIELD_CHANNEL_RING_NEXT, &next[i]);
	memory_fetch(memory);
	for (size_t i = 0; i < channels; i++) {
		nodes[i] = comm->node;
		if (next[i] < (uint64_t)comm->size)
			memory_want(memory, rank_to_node + next[i] * sizeof(*nodes), &nodes[i],
				    sizeof(*nodes));
	}
	if (!memory_fetch(memory))
		return false;
	for (size_t i = 0; i < channels; i++)
		leaves |= nodes[i] != comm->node;
	return leaves;
}

/* An initialised communicator's members must be in range, and agree with what it points to. */
static bool is_coherent(struct inspector *inspector, struct known_comm *known)
{
	const struct nccl_comm *comm = &known->fixed;
	struct memory *memory = &inspector->memory;
	uint64_t owner, shared_proxy, proxy_rank, proxy_ranks;

	if (comm->rank >= comm->size || comm->nodes < 1 || comm->nodes > comm->size ||
	    comm->node < 0 || comm->node >= comm->nodes || comm->local_ranks < 1 ||
	    comm->local_ranks > comm->size)
		return false;
	memory_want_field(memory, known->shared, FIELD_SHARED_OWNER, &owner);
	memory_want_field(memory, known->shared, FIELD_SHARED_PROXY, &shared_proxy);
	memory_want_field(memory, comm->proxy, FIELD_PROXY_RANK, &proxy_rank);
	memory_want_field(memory, comm->proxy, FIELD_PROXY_RANKS, &proxy_ranks);
	if (!memory_fetch(memory) || shared_proxy != comm->proxy)
		return false;
	/* A child may come to lie where its destroyed parent did. */
	known->created_proxy = owner == comm->address && (int)proxy_rank == comm->rank &&
			       (int)proxy_ranks == comm->size;
	return proxy_rank < proxy_ranks && proxy_ranks >= (uint64_t)comm->size;
}

enum comm_check comm_examine(struct inspector *inspector, uint64_t address,
			     struct known_comm *known)
{
	struct memory *memory = &inspector->memory;
	struct nccl_comm *comm = &known->fixed;
	uint64_t end_magic, bootstrap_magic, rank, size, gpu, node, nodes, local_ranks, closing;

	*known = (struct known_comm){ .fixed.address = address };
	/* In this order: a state of success vouches for what follows, the magic for what precedes.
	 */
	memory_want_field(memory, address, FIELD_COMM_INIT_STATE, &known->words.init_state);
	memory_want_field(memory, address, FIELD_COMM_HASH, &known->words.hash);
	memory_want_field(memory, address, FIELD_COMM_BOOTSTRAP_MAGIC, &bootstrap_magic);
	memory_want_field(memory, address, FIELD_COMM_RANK, &rank);
	memory_want_field(memory, address, FIELD_COMM_RANKS, &size);
	memory_want_field(memory, address, FIELD_COMM_NVML_DEV, &gpu);
	memory_want_field(memory, address, FIELD_COMM_NODE, &node);
	memory_want_field(memory, address, FIELD_COMM_NODES, &nodes);
	memory_want_field(memory, address, FIELD_COMM_LOCAL_RANKS, &local_ranks);
	memory_want_field(memory, address, FIELD_COMM_PROXY, &comm->proxy);
	memory_want_field(memory, address, FIELD_COMM_SHARED, &known->shared);
	memory_want_field(memory, address, FIELD_COMM_DESTROY_FLAG, &closing);
	memory_want_field(memory, address, FIELD_COMM_END_MAGIC, &end_magic);
	memory_want_field(memory, address, FIELD_COMM_START_MAGIC, &known->words.magic);
	memory_fetch(memory);
	if (known->words.magic != COMM_MAGIC)
		return COMM_ABSENT;
	if (end_magic != COMM_MAGIC || size > MAX_RANKS || rank >= MAX(size, 1))
		return COMM_CONTRADICTS;

	/* Older versions compute the hash only once every rank has joined. */
	comm->hash = known->words.hash ?: bootstrap_magic;
	comm->rank = rank;
	comm->size = size;
	comm->gpu = (int)gpu;
	if (known->words.init_state || !size) {
		comm->phase = PHASE_INITIALIZING;
		return COMM_VALID;
	}
	comm->node = (int)node;
	comm->nodes = (int)nodes;
	comm->local_ranks = (int)local_ranks;
	if (!is_coherent(inspector, known))
		return closing ? COMM_ABSENT : COMM_CONTRADICTS;
	comm->ring_sends_by_net = comm->nodes > 1 && ring_leaves_node(inspector, comm);
	/* Before 2.26, seqNumber counts only while a profiler plugin is loaded. */
	comm->has_launched =
		inspector->image.version_code >= 22600 &&
		field_of(inspector, FIELD_COMM_SEQUENCE).size >= sizeof(comm->launched);
	return COMM_VALID;
}

struct nearest {
	struct nccl_comm *comm;
	int distances[MAX_CONNECTING];
};

/* Keeps the peers with the least distance, in order. */
static void add_connecting(struct nearest *nearest, int peer, int distance)
{
	struct nccl_comm *comm = nearest->comm;
	int at = 0;

	for (int i = 0; i < comm->connecting_count; i++) {
		if (comm->connecting[i] == peer)
			return;
		at += nearest->distances[i] <= distance;
	}
	if (at == MAX_CONNECTING)
		return;
	comm->connecting_count = MIN(comm->connecting_count + 1, MAX_CONNECTING);
	size_t after = (comm->connecting_count - 1 - at) * sizeof(int);
	memmove(comm->connecting + at + 1, comm->connecting + at, after);
	memmove(nearest->distances + at + 1, nearest->distances + at, after);
	comm->connecting[at] = peer;
	nearest->distances[at] = distance;
}

/* A peer's mask of channels is set when a call needs them, and cleared when both ends are done. */
static void read_connecting(struct memory *memory, uint64_t masks, struct nearest *nearest)
{
	const struct nccl_comm *comm = nearest->comm;
	uint64_t some[MASKS_PER_READ];

	for (int first = 0; first < comm->size; first += MASKS_PER_READ) {
		int count = MIN(comm->size - first, MASKS_PER_READ);

		if (!memory_read(memory, masks + first * sizeof(*some), some,
				 count * sizeof(*some)))
			return;
		for (int i = 0; i < count; i++) {
			int apart = abs(first + i - comm->rank);

			if (some[i] && apart)
				add_connecting(nearest, first + i, MIN(apart, comm->size - apart));
		}
	}
}

void comm_read_detail(struct inspector *inspector, const struct known_comm *known,
		      struct nccl_comm *comm)
{
	struct memory *memory = &inspector->memory;
	const struct known_proxy *proxy = find_proxy(inspector, comm->proxy);
	uint64_t result, abort_flag, destroyed, finalized, sends, receives;
	struct nearest nearest = { .comm = comm };
	uint32_t aborted;

	memory_want_field(memory, comm->address, FIELD_COMM_ASYNC_RESULT, &result);
	memory_want_field(memory, comm->address, FIELD_COMM_ABORT_FLAG, &abort_flag);
	memory_want_field(memory, comm->address, FIELD_COMM_DESTROY_FLAG, &destroyed);
	memory_want_field(memory, comm->address, FIELD_COMM_FINALIZE_CALLED, &finalized);
	memory_want_field(memory, comm->address, FIELD_COMM_CONNECT_SEND, &sends);
	memory_want_field(memory, comm->address, FIELD_COMM_CONNECT_RECV, &receives);
	memory_fetch(memory);
	memory_read(memory, abort_flag, &aborted, sizeof(aborted));

	comm->error = result == RESULT_IN_PROGRESS ? 0 : (int)result;
	comm->shares_proxy = comm->phase != PHASE_INITIALIZING &&
			     (!known->created_proxy || (proxy && proxy->users > 1));
	if (aborted)
		comm->phase = PHASE_ABORTED;
	else if (destroyed || finalized)
		comm->phase = PHASE_CLOSING;
	if (comm->phase == PHASE_READY) {
		read_connecting(memory, sends, &nearest);
		read_connecting(memory, receives, &nearest);
	}
}

int comm_tree_parent(struct inspector *inspector, uint64_t proxy, const struct nccl_op *op)
{
	enum field_id field = op->algorithm == ALGORITHM_TREE ? FIELD_CHANNEL_TREE_UP
							      : FIELD_CHANNEL_NVLS_TREE_UP;

	vec_for_each (known, &inspector->comms) {
		uint64_t channel = channel_address(inspector, known->fixed.address, op->channel);

		if (known->fixed.proxy == proxy && known->created_proxy)
			return (int)memory_field(&inspector->memory, channel, field);
	}
	return -1;
}
