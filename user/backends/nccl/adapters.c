/*
 * Which adapters carry a connection. NCCL's own InfiniBand transport keeps an array of pointers to
 * libibverbs' queue pairs, and each of those leads to its adapter's name. NCCL's structures around
 * that array change with most releases, while libibverbs' are a stable ABI. So the array is found
 * by what it points to.
 */
#include "backends/nccl/known.h"

enum {
	/* In every release the array starts within this, and the structure is longer than this. */
	SEARCHED_BYTES = 128 << 10,
	MAX_STRIDE = 512, /* bytes from one pointer of the array to the next */
	MAX_MERGED = 8,	  /* adapters in one of NCCL's devices; its queue pairs take them in turn */
	MAX_GUESSES = 512, /* different pointers that are followed */
	MAX_DEVICES = 1024,
};

/* The start of struct ibv_qp. An ibv_pd and an ibv_cq begin with their context too. */
struct verbs_queue_pair {
	uint64_t context, user, domain, send_queue, receive_queue, shared_queue;
	uint32_t handle, number, state, type;
};

enum { VERBS_RELIABLE_CONNECTION = 2, VERBS_DEVICE_NAME_OFFSET = 24 };

struct queue_pair_search {
	struct collector *collector;
	uint64_t start;
	struct hashmap tried;
	uint64_t found_at; /* the place of the last pointer to a queue pair, or 0 */
	unsigned found;
	uint32_t adapters;
};

static bool read_guess(struct memory *memory, uint64_t address, void *into, size_t size)
{
	return memory_is_resident(memory, address) &&
	       memory_is_resident(memory, address + size - 1) &&
	       memory_read(memory, address, into, size);
}

/* 0 if it cannot be read. */
static uint64_t first_word(struct memory *memory, uint64_t address)
{
	uint64_t word;

	return read_guess(memory, address, &word, sizeof(word)) ? word : 0;
}

/* False unless a queue pair lies at the address. */
static bool read_adapter_name(struct memory *memory, uint64_t address, char name[ADAPTER_NAME_SIZE])
{
	struct verbs_queue_pair pair;

	return read_guess(memory, address, &pair, sizeof(pair)) &&
	       pair.type == VERBS_RELIABLE_CONNECTION && pair.context &&
	       first_word(memory, pair.domain) == pair.context &&
	       first_word(memory, pair.send_queue) == pair.context &&
	       read_guess(memory, first_word(memory, pair.context) + VERBS_DEVICE_NAME_OFFSET, name,
			  ADAPTER_NAME_SIZE) &&
	       memchr(name, '\0', ADAPTER_NAME_SIZE) && is_adapter_name(name);
}

static void visit(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct queue_pair_search *search = context;

	for (size_t i = 0; i < count; i++, address += sizeof(*words)) {
		char name[ADAPTER_NAME_SIZE];

		if (search->found == MAX_MERGED || search->tried.len == MAX_GUESSES ||
		    (search->found && address > search->found_at + MAX_STRIDE))
			return;
		if (address < search->start || !words[i] || words[i] % sizeof(*words) ||
		    words[i] - search->start < SEARCHED_BYTES ||
		    !memory_is_resident(&search->collector->memory, words[i]) ||
		    !hashmap_add(&search->tried, KEY(words[i])) ||
		    !read_adapter_name(&search->collector->memory, words[i], name))
			continue;
		search->adapters |= port_list_add(&search->collector->state.adapters, name, 0);
		search->found_at = address;
		search->found++;
	}
}

/* A plugin's structures are its own, so only those of the network named "IB" are searched. */
static bool is_infiniband(struct memory *memory, uint64_t network)
{
	uint64_t name_address;
	char name[sizeof("IB")];

	return memory_read(memory, network, &name_address, sizeof(name_address)) &&
	       memory_read(memory, name_address, name, sizeof(name)) &&
	       !memcmp(name, "IB", sizeof(name));
}

static uint32_t search_adapters(struct collector *collector,
				const struct nccl_connection *connection)
{
	struct queue_pair_search search = {
		.collector = collector,
		.start = memory_field(&collector->memory, connection->resources,
				      connection->send ? FIELD_SEND_NET_COMM : FIELD_RECV_NET_COMM),
	};
	int64_t budget = INT32_MAX;

	if (search.start)
		memory_visit(&collector->memory, search.start, search.start + SEARCHED_BYTES,
			     &budget, visit, &search);
	hashmap_free(&search.tried, NULL);
	return search.adapters;
}

uint32_t connection_adapters(struct collector *collector, struct nccl_proxy *proxy,
			     const struct nccl_connection *connection)
{
	proxy->network =
		proxy->network
			?: memory_field(&collector->memory, proxy->address, FIELD_PROXY_NETWORK);

	/* A network numbers its devices for the whole process, so each is searched for once. */
	const uint64_t key[] = { proxy->network, connection->device };
	uint32_t *known = hashmap_get(&collector->adapters_of_device, KEY(key));

	if (known)
		return *known;
	if (collector->adapters_of_device.len == MAX_DEVICES)
		return 0;
	*hashmap_slot(&collector->adapters_of_device, KEY(key)) = known =
		xcalloc(1, sizeof(*known));
	if (proxy->network && is_infiniband(&collector->memory, proxy->network))
		*known = search_adapters(collector, connection);
	return *known;
}
