/* Corrupt structures must give a bounded, partial answer. This process plays NCCL, and reads
 * itself. */
#include "backends/nccl/known.h"
#include "backends/nccl/plan.h"
#include "unit.h"
#include <netinet/in.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { RANKS = 4, LONG_LIST = 20000, NET = 2, PROGRESS = 2, RCCL_CHANNELS = 128, RCCL_INDEXES = 3 };

struct fake_resources {
	int rank, peer, index;
};

struct fake_connection {
	int transport;
	struct fake_resources *resources;
};

struct fake_args {
	struct fake_sub {
		struct fake_connection *connection;
		int steps;
		uint64_t posted, done;
		int channel;
	} subs[2];
	int sub_count, state, chunk_steps;
	struct fake_args *next, *next_peer;
	uint8_t function;
};

struct fake_proxy {
	int users, rank, ranks;
	pthread_t service;
	struct fake_args *active, *recycled;
	struct sockaddr_in6 *addresses; /* the size of NCCL's union of addresses */
};

struct fake_comm {
	uint64_t start_magic, hash;
	int rank, ranks, nodes, local_ranks;
	struct fake_proxy *proxy;
	struct fake_shared {
		struct fake_comm *owner;
		struct fake_proxy *proxy;
	} * shared, own_shared;
	uint64_t end_magic;
	struct fake_masks {
		uint64_t words[RCCL_CHANNELS / 64];
	} * connect_send;
	int channels[RCCL_CHANNELS];
};

static struct image image;
static struct fake_proxy *proxy;
static struct fake_comm *comm;
static struct fake_args *args;
static struct fake_connection *connections;
static struct fake_resources resources = { .rank = 1, .peer = 2 };
static struct collector *collector;
static const struct nccl_state *seen;
static sem_t started, finished;

#define PLACE(id, type, member)                                                           \
	(image.layout.fields[FIELD_##id] = (struct field){ offsetof(struct type, member), \
							   sizeof(((struct type *)0)->member) })

static void describe_layout(void)
{
	image = (struct image){ .backend = 1 };
	image.library = library_get(library_types[0], "", 0);
	image.layout.source = LAYOUT_TABLE;
	image.layout.fields[FIELD_COMM].size = sizeof(struct fake_comm);
	image.layout.fields[FIELD_SUB].size = sizeof(struct fake_sub);
	PLACE(COMM_START_MAGIC, fake_comm, start_magic);
	PLACE(COMM_END_MAGIC, fake_comm, end_magic);
	PLACE(COMM_HASH, fake_comm, hash);
	PLACE(COMM_RANK, fake_comm, rank);
	PLACE(COMM_RANKS, fake_comm, ranks);
	PLACE(COMM_NODES, fake_comm, nodes);
	PLACE(COMM_LOCAL_RANKS, fake_comm, local_ranks);
	PLACE(COMM_PROXY, fake_comm, proxy);
	PLACE(COMM_SHARED, fake_comm, shared);
	PLACE(SHARED_OWNER, fake_shared, owner);
	PLACE(SHARED_PROXY, fake_shared, proxy);
	PLACE(PROXY_USERS, fake_proxy, users);
	PLACE(PROXY_ADDRESSES, fake_proxy, addresses);
	PLACE(PROXY_RANK, fake_proxy, rank);
	PLACE(PROXY_RANKS, fake_proxy, ranks);
	PLACE(PROXY_SERVICE_THREAD, fake_proxy, service);
	PLACE(PROXY_ACTIVE, fake_proxy, active);
	PLACE(PROXY_RECYCLED, fake_proxy, recycled);
	PLACE(ARGS_SUBS, fake_args, subs);
	PLACE(ARGS_SUB_COUNT, fake_args, sub_count);
	PLACE(ARGS_STATE, fake_args, state);
	PLACE(ARGS_CHUNK_STEPS, fake_args, chunk_steps);
	PLACE(ARGS_NEXT, fake_args, next);
	PLACE(ARGS_NEXT_PEER, fake_args, next_peer);
	PLACE(SUB_CONNECTION, fake_sub, connection);
	PLACE(SUB_STEPS, fake_sub, steps);
	PLACE(SUB_POSTED, fake_sub, posted);
	PLACE(SUB_DONE, fake_sub, done);
	PLACE(CONNECTION_TRANSPORT, fake_connection, transport);
	PLACE(CONNECTION_RESOURCES, fake_connection, resources);
	PLACE(SEND_REMOTE_RANK, fake_resources, peer);
	PLACE(RECV_REMOTE_RANK, fake_resources, peer);
	PLACE(RECV_RANK, fake_resources, rank);
	PLACE(RECV_INDEX, fake_resources, index);
	PLACE(SUB_CHANNEL, fake_sub, channel);
	PLACE(ARGS_FUNCTION, fake_args, function);
}

static void *serve(UNUSED void *argument)
{
	sem_post(&started);
	sem_wait(&finished);
	return NULL;
}

/* A proxy with three receives pending, and a communicator that nothing lists. */
static int set_up(UNUSED void **state)
{
	describe_layout();
	image.text_address = (uintptr_t)serve; /* a thread that starts there is NCCL's */
	image.text_size = 1;
	proxy = xcalloc(1, sizeof(*proxy));
	comm = xcalloc(1, sizeof(*comm));
	args = xcalloc(LONG_LIST, sizeof(*args));
	connections = xcalloc(LONG_LIST, sizeof(*connections));
	for (size_t i = 0; i < LONG_LIST; i++) {
		connections[i] = (struct fake_connection){ NET, &resources };
		args[i] = (struct fake_args){ { { &connections[i], 16, .posted = 8 } },
					      1,
					      PROGRESS,
					      4,
					      .next = i < 2 ? &args[i + 1] : NULL };
	}
	*proxy = (struct fake_proxy){ .users = 1, .rank = 1, .ranks = RANKS, .active = args };
	*comm = (struct fake_comm){ COMM_MAGIC,
				    0xabc,
				    1,
				    RANKS,
				    1,
				    RANKS,
				    proxy,
				    &comm->own_shared,
				    { comm, proxy },
				    .end_magic = COMM_MAGIC };
	pthread_create(&proxy->service, NULL, serve, proxy);
	return sem_wait(&started);
}

static int tear_down(UNUSED void **state)
{
	sem_post(&finished);
	pthread_join(proxy->service, NULL);
	collector_free(collector);
	collector = NULL;
	explicit_bzero(comm, sizeof(*comm));
	free(comm);
	free(proxy);
	free(args);
	free(connections);
	return 0;
}

static void read_again(void)
{
	assert_int_equal(collector_read_all(collector, READ_SNAPSHOT), 0);
	collector_prune(collector);
}

static void look(void)
{
	struct module module = { .image = &image, .path = "test" };

	collector = collector ?: collector_new(getpid(), &module);
	seen = collector_state(collector);
	assert_int_equal(collector_search_all(collector, now_ns() + 60 * NS_PER_SEC), 0);
	read_again();
}

static void assert_limitation(const char *code)
{
	struct note note = collector_limitation(collector);

	assert_string_equal(note.code, code);
	assert_int_equal(note.text != NULL, *code != '\0');
	note_free(&note);
}

static void assert_operations(bool partial, size_t count)
{
	look();
	assert_int_equal(seen->proxies.len, 1);
	assert_int_equal(seen->proxies.items[0]->state.partial, partial);
	assert_int_equal(seen->proxies.items[0]->ops.len, count);
}

static void sound_structures_are_found_without_symbols(UNUSED void **state)
{
	assert_operations(false, 3);
	assert_int_equal(seen->proxies.items[0]->ops.items[2].peer, 2);
	assert_int_equal(seen->proxies.items[0]->comm_hash, 0xabc);
	assert_int_equal(seen->comms.len, 1);
	assert_true(seen->layout_confirmed);
	assert_limitation("");

	comm->start_magic = comm->end_magic = 0;
	read_again();
	assert_int_equal(seen->comms.len + seen->proxies.len, 0);
}

static void cycles_end(UNUSED void **state)
{
	args[0].next_peer = &args[0];
	proxy->recycled = args[9].next = &args[9];
	args[9].state = 0;
	look();
	assert_in_range(seen->proxies.items[0]->ops.items[0].queued, 1, 2000);

	args[2].next = &args[1];
	assert_operations(true, 3);
}

static void wild_pointers_keep_what_came_before(UNUSED void **state)
{
	args[2].next = (void *)0xdead000000000008;
	assert_operations(true, 3);
	args[2].subs[0].connection = (void *)8;
	assert_operations(true, 2);
	proxy->active = (void *)UINTPTR_MAX;
	assert_operations(true, 0);
}

static void huge_counts_are_refused(UNUSED void **state)
{
	args[2].subs[0].done = UINT64_MAX;
	assert_operations(true, 2);
	args[1].sub_count = INT32_MAX;
	assert_operations(true, 1);
}

static void an_endless_list_is_cut(UNUSED void **state)
{
	for (size_t i = 0; i + 1 < LONG_LIST; i++)
		args[i].next = &args[i + 1];
	assert_operations(true, 16384);
}

static void a_communicator_out_of_range_is_left_out(UNUSED void **state)
{
	comm->ranks = INT32_MAX;
	look();
	assert_int_equal(seen->comms.len, 0);
	assert_false(seen->layout_confirmed);
	assert_limitation("comm-not-found");
}

static void a_wrong_layout_is_refuted(UNUSED void **state)
{
	uint64_t list = (uintptr_t)&comm;
	int count = 1;

	image.globals[GLOBAL_COMMS] = (uintptr_t)&list;
	image.globals[GLOBAL_COMM_COUNT] = (uintptr_t)&count;
	image.layout.fields[FIELD_COMM_END_MAGIC].offset -= 8;
	look();
	memset(image.globals, 0, sizeof(image.globals));
	assert_true(seen->layout_refuted);
	assert_int_equal(seen->comms.len, 0);
	assert_limitation("layout-refuted");
}

static char *same_host(void)
{
	look();
	assert_int_equal(seen->proxies.len, 1);
	return collector_same_host(collector, seen->proxies.items[0]);
}

static void ranks_with_one_address_are_on_one_host(UNUSED void **state)
{
	struct sockaddr_in6 addresses[RANKS];

	for (int rank = 0; rank < RANKS; rank++)
		addresses[rank] = (struct sockaddr_in6){ AF_INET6, rank,
							 .sin6_addr.s6_addr[15] = 1 + rank % 2 };
	proxy->addresses = addresses;

	char *ranks = same_host();
	assert_string_equal(ranks, "1,3");
	assert_string_equal(collector_peer_ip(collector, seen->proxies.items[0], 3).text, "::2");
	free(ranks);
	addresses[3] = addresses[0];
	assert_null(same_host());
	proxy->addresses = (void *)8;
	assert_null(same_host());
}

/* All have the same address. Even an int for each would take 16 MiB. */
static void millions_of_ranks_take_no_more_memory(UNUSED void **state)
{
	enum { MOST_KIB = 4096 };
	size_t size = MAX_RANKS * sizeof(*proxy->addresses);
	struct sockaddr_in6 *addresses =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rusage before, after;

	assert_ptr_not_equal(addresses, MAP_FAILED);
	for (int rank = 0; rank < MAX_RANKS; rank++)
		addresses[rank].sin6_family = AF_INET6;
	proxy->addresses = addresses;
	proxy->ranks = comm->ranks = MAX_RANKS;

	getrusage(RUSAGE_SELF, &before);
	char *ranks = same_host();
	getrusage(RUSAGE_SELF, &after);
	assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, MOST_KIB);
	assert_true(ranks && !strncmp(ranks, "0-", 2));
	free(ranks);
	munmap(addresses, size);
}

static void play_rccl(uint32_t version_code)
{
	while (!is_rccl(&image))
		image.backend++;
	image.version_code = version_code;
	image.layout.fields[FIELD_CHANNEL].size = sizeof(*comm->channels);
	PLACE(COMM_CHANNELS, fake_comm, channels);
	PLACE(COMM_CONNECT_SEND, fake_comm, connect_send);
}

static void rccls_masks_are_read_with_its_stride(UNUSED void **state)
{
	struct fake_masks masks[RCCL_INDEXES][RANKS] = { 0 };

	play_rccl(22707);
	comm->connect_send = *masks;
	masks[0][3].words[1] = 1; /* channel 64 */
	look();

	const struct comm_state *found = &seen->comms.items[0]->state;
	assert_int_equal(found->connecting.len, 1);
	assert_int_equal(found->connecting.items[0], 3);

	masks[0][3].words[1] = 0;
	masks[2][2].words[0] = 1;
	read_again();
	assert_int_equal(found->connecting.len, 1);
	assert_int_equal(found->connecting.items[0], 2);
	assert_int_equal(found->connects, CONNECTS_SENDS);
}

static void rccls_operations_have_its_numbers(UNUSED void **state)
{
	struct fake_resources in_node = { 1, 2, .index = 2 };

	play_rccl(22803);
	args[0].subs[0].channel = RCCL_CHANNELS - 1;
	args[0].function = 12; /* its all-to-all over rings */
	args[1].function = 11; /* its Gather, and NCCL's AllGatherV */
	connections[2].resources = &in_node;
	look();

	const struct nccl_proxy *found = seen->proxies.items[0];
	assert_false(found->state.partial);
	assert_int_equal(found->state.other_ops, 1);
	assert_int_equal(found->ops.len, 2);
	assert_int_equal(found->ops.items[0].channel, RCCL_CHANNELS - 1);
	assert_string_equal(nccl_function_name(found->ops.items[0].function), "AlltoAll");
	assert_string_equal(nccl_function_name(found->ops.items[1].function), "unknown");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sound_structures_are_found_without_symbols),
		TEST(rccls_masks_are_read_with_its_stride),
		TEST(rccls_operations_have_its_numbers),
		TEST(cycles_end),
		TEST(wild_pointers_keep_what_came_before),
		TEST(huge_counts_are_refused),
		TEST(an_endless_list_is_cut),
		TEST(a_communicator_out_of_range_is_left_out),
		TEST(a_wrong_layout_is_refuted),
		TEST(ranks_with_one_address_are_on_one_host),
		TEST(millions_of_ranks_take_no_more_memory),
	};

	sem_init(&started, 0, 0);
	sem_init(&finished, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
