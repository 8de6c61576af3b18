/* Reading one ncclComm. */
#include "backends/nccl/known.h"
#include <string.h>

enum {
	WORDS_PER_READ = 512,
	ABORT_WORDS = 5, /* from abortFlag on; childAbortFlag is among them in every release */
};

static uint64_t channel_address(const struct collector *collector, uint64_t comm, int channel)
{
	return comm + field_of(collector, FIELD_COMM_CHANNELS).offset +
	       (uint64_t)channel * field_of(collector, FIELD_CHANNEL).size;
}

/* An initialised communicator's members must be in range, and agree with what it points to. */
static bool is_coherent(struct collector *collector, struct nccl_comm *comm)
{
	const struct comm_state *state = &comm->state;
	struct memory *memory = &collector->memory;
	uint64_t owner, shared_proxy, proxy_rank, proxy_ranks;
	int size = state->key.size;

	if (state->rank >= size || state->nodes < 1 || state->nodes > size || state->node < 0 ||
	    state->node >= state->nodes || state->local_ranks < 1 || state->local_ranks > size)
		return false;
	memory_want_field(memory, comm->shared, FIELD_SHARED_OWNER, &owner);
	memory_want_field(memory, comm->shared, FIELD_SHARED_PROXY, &shared_proxy);
	memory_want_field(memory, comm->proxy_address, FIELD_PROXY_RANK, &proxy_rank);
	memory_want_field(memory, comm->proxy_address, FIELD_PROXY_RANKS, &proxy_ranks);
	if (!memory_fetch(memory) || shared_proxy != comm->proxy_address)
		return false;
	/* A child may come to lie where its destroyed parent did. */
	comm->created_proxy = owner == comm->address && (int)proxy_rank == state->rank &&
			      (int)proxy_ranks == size;
	return proxy_rank < proxy_ranks && proxy_ranks >= (uint64_t)size;
}

/* Keeps the shortest part of the list that repeats, since NCCL runs each ring on several channels.
 */
static void read_rings(struct collector *collector, struct nccl_comm *comm)
{
	struct comm_state *state = &comm->state;
	struct memory *memory = &collector->memory;
	size_t channels =
		MIN(memory_field(memory, comm->address, FIELD_COMM_CHANNEL_COUNT), MAX_CHANNELS);
	uint64_t next[MAX_CHANNELS];
	size_t period = 1;

	if (!channels || !field_of(collector, FIELD_CHANNEL_RING_NEXT).size ||
	    !field_of(collector, FIELD_CHANNEL).size)
		return;
	for (size_t i = 0; i < channels; i++)
		memory_want_field(memory, channel_address(collector, comm->address, i),
				  FIELD_CHANNEL_RING_NEXT, &next[i]);
	if (!memory_fetch(memory))
		return;
	for (size_t i = 0; i < channels; i++) {
		if (next[i] >= (uint64_t)state->key.size)
			return;
	}
	while (memcmp(next, next + period, (channels - period) * sizeof(*next)) != 0)
		period++;
	for (size_t i = 0; i < period; i++)
		*vec_push(&state->ring_next) = next[i];
}

enum comm_check comm_examine(struct collector *collector, struct nccl_comm *comm)
{
	struct memory *memory = &collector->memory;
	struct comm_state *state = &comm->state;
	uint64_t address = comm->address, init_state, hash, magic, end_magic, bootstrap_magic;
	uint64_t rank, size, gpu, bus_id, node, nodes, local_ranks, destroyed, finalized;

	/* A state of success vouches for what is read after it, and the magic for what is read
	 * before. */
	memory_want_field(memory, address, FIELD_COMM_INIT_STATE, &init_state);
	memory_want_field(memory, address, FIELD_COMM_HASH, &hash);
	memory_want_field(memory, address, FIELD_COMM_BOOTSTRAP_MAGIC, &bootstrap_magic);
	memory_want_field(memory, address, FIELD_COMM_RANK, &rank);
	memory_want_field(memory, address, FIELD_COMM_RANKS, &size);
	memory_want_field(memory, address, FIELD_COMM_NVML_DEV, &gpu);
	memory_want_field(memory, address, FIELD_COMM_BUS_ID, &bus_id);
	memory_want_field(memory, address, FIELD_COMM_NODE, &node);
	memory_want_field(memory, address, FIELD_COMM_NODES, &nodes);
	memory_want_field(memory, address, FIELD_COMM_LOCAL_RANKS, &local_ranks);
	memory_want_field(memory, address, FIELD_COMM_PROXY, &comm->proxy_address);
	memory_want_field(memory, address, FIELD_COMM_SHARED, &comm->shared);
	memory_want_field(memory, address, FIELD_COMM_DESTROY_FLAG, &destroyed);
	memory_want_field(memory, address, FIELD_COMM_FINALIZE_CALLED, &finalized);
	memory_want_field(memory, address, FIELD_COMM_END_MAGIC, &end_magic);
	memory_want_field(memory, address, FIELD_COMM_START_MAGIC, &magic);
	memory_fetch(memory);
	if (magic != COMM_MAGIC)
		return COMM_ABSENT;
	if (end_magic != COMM_MAGIC || size > MAX_RANKS || rank >= MAX(size, 1))
		return COMM_CONTRADICTS;

	/* Older versions compute the hash only once every rank has joined. */
	state->key.hash = hash ?: bootstrap_magic;
	state->key.size = size;
	state->rank = rank;
	state->gpu = (int)gpu;
	state->bus_id = bus_id;
	comm->initializing = init_state || !size;
	comm->closing = destroyed || finalized;
	/* Some releases start with an internal error there, so that one is not told from progress.
	 */
	state->init_error = init_state == RESULT_IN_PROGRESS || init_state == RESULT_INTERNAL_ERROR
				    ? 0
				    : (int)init_state;
	state->phase = comm->initializing ? PHASE_INITIALIZING : PHASE_READY;
	if (comm->initializing)
		return COMM_VALID;
	state->node = (int)node;
	state->nodes = (int)nodes;
	state->local_ranks = (int)local_ranks;
	if (!is_coherent(collector, comm))
		return destroyed ? COMM_ABSENT : COMM_CONTRADICTS;
	if (state->nodes > 1 && state->local_ranks > 1 && !state->ring_next.len)
		read_rings(collector, comm);
	/* Before 2.26, seqNumber counts only while a profiler plugin is loaded. */
	state->has_launched =
		collector->image->version_code >= 22600 &&
		field_of(collector, FIELD_COMM_SEQUENCE).size >= sizeof(state->launched);
	return COMM_VALID;
}

static int ring_distance(const struct comm_state *comm, int peer)
{
	int apart = abs(peer - comm->rank);

	return MIN(apart, comm->key.size - apart);
}

/* Keeps the nearest peers, in order. */
static void add_connecting(struct comm_state *comm, int peer)
{
	size_t at = 0;

	vec_for_each (known, &comm->connecting) {
		if (*known == peer)
			return;
		at += ring_distance(comm, *known) <= ring_distance(comm, peer);
	}
	if (at == MAX_CONNECTING)
		return;
	if (comm->connecting.len < MAX_CONNECTING)
		vec_push(&comm->connecting);
	memmove(comm->connecting.items + at + 1, comm->connecting.items + at,
		(comm->connecting.len - 1 - at) * sizeof(peer));
	comm->connecting.items[at] = peer;
}

/* A peer's mask of channels is set when a call needs them, and cleared when both ends are done. */
static void read_masks(struct collector *collector, uint64_t masks, enum connecting way,
		       struct comm_state *comm)
{
	int words = collector->dialect.mask_words, per_read = WORDS_PER_READ / words;
	uint64_t some[WORDS_PER_READ];

	for (int first = 0; first < comm->key.size; first += per_read) {
		int count = MIN(comm->key.size - first, per_read) * words;

		if (!memory_read(&collector->memory, masks + sizeof(*some) * first * words, some,
				 count * sizeof(*some)))
			return;
		for (int i = 0; i < count; i++) {
			if (!some[i] || first + i / words == comm->rank)
				continue;
			add_connecting(comm, first + i / words);
			comm->connects |= way;
		}
	}
}

/* The first two indexes of connections share an array of masks. RCCL's third has its own. */
static void read_connecting(struct collector *collector, uint64_t masks, enum connecting way,
			    struct comm_state *comm)
{
	uint64_t array_size = sizeof(uint64_t) * collector->dialect.mask_words * comm->key.size;

	read_masks(collector, masks, way, comm);
	if (masks && collector->dialect.has_third_index)
		read_masks(collector, masks + INDEX_NET_IN_NODE * array_size, way, comm);
}

/* An ncclProgressCountersBlock. A slot stands for a function, in the order of ncclFunc_t. */
enum { PROGRESS_SLOTS = 16, PROGRESS_CHANNELS = 64 };

struct progress_block {
	uint64_t completed[PROGRESS_SLOTS], completed_ns[PROGRESS_SLOTS];
	uint64_t active_slots[PROGRESS_CHANNELS]; /* as bits, for each channel */
};

static struct gpu_progress read_progress(struct collector *collector, uint64_t comm)
{
	uint64_t address = memory_field(&collector->memory, comm, FIELD_COMM_PROGRESS), active = 0;
	/* A derived layout has no size for it; the releases that have such a layout agree. */
	uint32_t size = field_of(collector, FIELD_PROGRESS).size ?: sizeof(struct progress_block);
	struct gpu_progress progress = { 0 };
	struct progress_block block;

	if (!address || size != sizeof(block) ||
	    !memory_read(&collector->memory, address, &block, size))
		return progress;
	for (size_t channel = 0; channel < PROGRESS_CHANNELS; channel++)
		active |= block.active_slots[channel];
	for (size_t slot = 0; slot < PROGRESS_SLOTS; slot++)
		*(slot < FUNC_COLLECTIVE_COUNT ? &progress.collectives : &progress.others) +=
			block.completed[slot];
	progress.in_collective = active % (1 << FUNC_COLLECTIVE_COUNT);
	progress.in_other = active >> FUNC_COLLECTIVE_COUNT;
	progress.known = !(active >> PROGRESS_SLOTS);
	return progress;
}

/*
 * While a split or a shrink is under way, the parent points to the child's abort flag. If they are
 * to share resources, it is the parent's own, which its earlier children have too.
 */
static uint64_t find_parent(struct collector *collector, uint64_t abort_flag)
{
	uint32_t offset = field_of(collector, FIELD_COMM_ABORT_FLAG).offset;
	const struct comm_state *parent = NULL;

	vec_for_each (each, &collector->state.comms) {
		const struct comm_state *state = &(*each)->state;
		uint64_t words[ABORT_WORDS];

		if (!abort_flag || (*each)->initializing ||
		    !memory_read(&collector->memory, (*each)->address + offset, words,
				 sizeof(words)))
			continue;
		for (size_t i = 0; i < ABORT_WORDS; i++) {
			if (words[i] == abort_flag &&
			    (!parent || comm_key_compare(state->key, parent->key) < 0))
				parent = state;
		}
	}
	return parent ? parent->key.hash : 0;
}

void comm_read_detail(struct collector *collector, struct nccl_comm *comm)
{
	struct memory *memory = &collector->memory;
	struct comm_state *state = &comm->state;
	uint64_t result, abort_flag, destroyed, finalized, sends, receives, planned, graphs = 0;
	uint32_t aborted;

	memory_want_field(memory, comm->address, FIELD_COMM_ASYNC_RESULT, &result);
	memory_want_field(memory, comm->address, FIELD_COMM_ABORT_FLAG, &abort_flag);
	memory_want_field(memory, comm->address, FIELD_COMM_DESTROY_FLAG, &destroyed);
	memory_want_field(memory, comm->address, FIELD_COMM_FINALIZE_CALLED, &finalized);
	memory_want_field(memory, comm->address, FIELD_COMM_CONNECT_SEND, &sends);
	memory_want_field(memory, comm->address, FIELD_COMM_CONNECT_RECV, &receives);
	memory_want_field(memory, comm->address, FIELD_COMM_PLANNED_COLLS, &planned);
	if (!comm->initializing)
		memory_want_field(memory, comm->shared, FIELD_SHARED_GRAPH_PLANS, &graphs);
	memory_fetch(memory);
	memory_read(memory, abort_flag, &aborted, sizeof(aborted));

	state->error = result == RESULT_IN_PROGRESS ? 0 : (int)result;
	state->has_graphs = graphs;
	state->in_call = planned;
	state->shares_proxy = !comm->initializing &&
			      (!comm->created_proxy || (comm->proxy && comm->proxy->users > 1));
	state->phase = aborted			? PHASE_ABORTED
		       : destroyed || finalized ? PHASE_CLOSING
		       : comm->initializing	? PHASE_INITIALIZING
						: PHASE_READY;
	state->only_finalized = finalized && !destroyed && !aborted;
	state->released = !comm->initializing && (destroyed || finalized) &&
			  !memory_field(memory, comm->proxy_address, FIELD_PROXY_USERS);
	state->parent = comm->initializing ? find_parent(collector, abort_flag) : 0;
	state->connecting.len = state->connects = 0;
	if (state->phase == PHASE_READY) {
		read_connecting(collector, sends, CONNECTS_SENDS, state);
		read_connecting(collector, receives, CONNECTS_RECEIVES, state);
		state->progress = read_progress(collector, comm->address);
	}
}

int comm_tree_parent(struct collector *collector, const struct nccl_proxy *proxy,
		     const struct nccl_op *op)
{
	enum nccl_field field = op->algorithm == ALGORITHM_TREE ? FIELD_CHANNEL_TREE_UP
								: FIELD_CHANNEL_NVLS_TREE_UP;

	vec_for_each (comm, &proxy->comms) {
		if ((*comm)->created_proxy && field_of(collector, field).size)
			return (int)memory_field(
				&collector->memory,
				channel_address(collector, (*comm)->address, op->channel), field);
	}
	return NOT_KNOWN;
}
