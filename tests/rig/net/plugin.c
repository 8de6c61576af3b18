/*
 * A third-party net plugin, whose structures ncclbpf cannot know. It works as RDMA plugins do: the
 * receiver offers buffers in a message, and the sender then writes to them. It uses the same ports
 * as the stand-in verbs, and reports errors through NCCL's logger, in words of its own.
 */
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "common/ports.h"
#include "net/plugin_api.h"
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

enum { MAX_CONNECTIONS = 8192, MAX_RECEIVES = 8, MAX_OFFERS = 256, MBITS = 200000 };

/* The buffers of one receive. Each takes the next send with its tag. */
struct offer {
	int count;
	_Atomic int filled;
	struct buffer {
		void *data;
		size_t room, bytes;
		int tag;
		bool taken;
	} buffers[MAX_RECEIVES];
};

struct connection {
	struct side {
		_Atomic pid_t pid; /* 0 unless it is open */
		struct port *port;
	} sender, receiver;
	_Atomic bool connected;
	_Atomic uint64_t delivered; /* offers that have reached the sender */
	struct offer offers[MAX_OFFERS];
};

/* Shared by all ranks. Connections are never used again, and untouched pages cost nothing. */
static struct fabric {
	_Atomic int count;
	struct connection connections[MAX_CONNECTIONS];
} * fabric;

/* A send, or a receive with its offer. Either is one transfer, and transfers leave in order. */
struct request {
	uint64_t posted_ns;
	struct end *end;
	uint64_t number;
	struct offer *offer;
	struct buffer *buffer; /* of a send */
	struct iovec data;
	bool completes_early;
};

struct end {
	struct connection *connection;
	struct side *own, *peer;
	struct route route;
	int device;
	bool failed;
	uint64_t posted, transferred;
	uint64_t next_offer; /* a sender's oldest that has a free buffer */
	struct request requests[MAX_OFFERS];
};

static logger *nccl_log;

/* The launcher loads this library before it forks. */
__attribute__((constructor)) static void create_fabric(void)
{
	fabric = control_share(sizeof(*fabric));
}

/* Devices */

static ncclResult_t init(logger *log)
{
	nccl_log = log;
	return ncclSuccess;
}

static ncclResult_t count_devices(int *count)
{
	*count = options.nics;
	return ncclSuccess;
}

static ncclResult_t get_properties_v9(int device, struct properties_v9 *properties)
{
	static char *names[MAX_GPUS], *paths[MAX_GPUS];

	names[device] = names[device] ?: xasprintf(ADAPTER_NAME, device);
	paths[device] = paths[device] ?: adapter_path(device);
	*properties = (struct properties_v9){
		.name = names[device],
		.pci_path = paths[device],
		.guid = port_lid(port_at(node_index, device)),
		.pointer_types = POINTER_HOST | (options.gdr ? POINTER_CUDA : 0),
		.mbits = MBITS,
		.port = 1,
		.max_connections = MAX_CONNECTIONS,
		.max_receives = MAX_RECEIVES,
		.part_count = 1,
		.parts = { device },
		.max_p2p_bytes = INT_MAX,
		.max_collective_bytes = INT_MAX,
	};
	return ncclSuccess;
}

static ncclResult_t get_properties_v8(int device, struct properties_v8 *properties)
{
	struct properties_v9 all;

	get_properties_v9(device, &all);
	*properties = (struct properties_v8){
		.name = all.name,
		.pci_path = all.pci_path,
		.guid = all.guid,
		.pointer_types = all.pointer_types,
		.mbits = all.mbits,
		.port = all.port,
		.max_connections = all.max_connections,
		.max_receives = all.max_receives,
	};
	return ncclSuccess;
}

/* Connections. A handle is the address of one, which is the same in every rank. */

static void open_side(struct side *side, int device)
{
	side->port = port_at(node_index, device);
	side->pid = getpid();
}

static struct end *create_end(struct connection *connection, struct side *own, struct side *peer)
{
	struct end *end = xcalloc(1, sizeof(*end));

	end->connection = connection;
	end->own = own;
	end->peer = peer;
	end->route = (struct route){ .from = own->port, .to = peer->port };
	end->device = own->port - port_at(node_index, 0);
	return end;
}

static ncclResult_t start_listening(int device, void *handle, void **listener)
{
	int index = fabric->count++;

	if (index >= MAX_CONNECTIONS)
		die("more than %d connections in one job", MAX_CONNECTIONS);
	open_side(&fabric->connections[index].receiver, device);
	*listener = &fabric->connections[index];
	memcpy(handle, listener, sizeof(*listener));
	return ncclSuccess;
}

static ncclResult_t connect_to(int device, void *handle, void **sender, UNUSED void **offload)
{
	struct connection *connection;

	memcpy(&connection, handle, sizeof(connection));
	open_side(&connection->sender, device);
	*sender = create_end(connection, &connection->sender, &connection->receiver);
	connection->connected = true;
	return ncclSuccess;
}

static ncclResult_t accept_from(void *listener, void **receiver, UNUSED void **offload)
{
	struct connection *connection = listener;

	*receiver = NULL;
	if (connection->connected)
		*receiver = create_end(connection, &connection->receiver, &connection->sender);
	return ncclSuccess;
}

static ncclResult_t close_end(void *opaque)
{
	struct end *end = opaque;

	end->own->pid = 0;
	free(end);
	return ncclSuccess;
}

static ncclResult_t close_listener(UNUSED void *listener)
{
	return ncclSuccess;
}

static ncclResult_t register_memory(UNUSED void *end, void *data, UNUSED size_t size,
				    UNUSED int type, void **key)
{
	*key = data;
	return ncclSuccess;
}

static ncclResult_t deregister_memory(UNUSED void *end, UNUSED void *key)
{
	return ncclSuccess;
}

/* The data path */

static enum delivery transfer(struct end *end, const struct request *request)
{
	struct buffer *buffer = request->buffer;
	pid_t peer = end->peer->pid;
	enum delivery delivery = route_try(&end->route, request->data.iov_base, peer);

	if (delivery != DELIVERY_POSSIBLE)
		return delivery;
	if (!route_has_crossed(&end->route, request->data.iov_len, request->posted_ns))
		return DELIVERY_PENDING;
	if (!route_copy(&end->route, request->data, peer, buffer ? buffer->data : NULL, false))
		return errno == ESRCH ? route_wait(&end->route) : DELIVERY_FAILED;
	if (buffer) {
		buffer->bytes = request->data.iov_len;
		request->offer->filled++;
	} else {
		end->connection->delivered++;
	}
	return DELIVERY_POSSIBLE;
}

static void advance(struct end *end)
{
	for (; !end->failed && end->transferred < end->posted; end->transferred++) {
		enum delivery delivery =
			transfer(end, &end->requests[end->transferred % MAX_OFFERS]);

		if (delivery == DELIVERY_PENDING)
			return;
		if (delivery == DELIVERY_FAILED) {
			end->failed = true;
			end->own->pid = 0;
			end->own->port->failed_sends++;
			end->own->port->retries_exceeded++;
			return;
		}
	}
}

static void *post(struct end *end, struct request request)
{
	struct request *kept = &end->requests[end->posted % MAX_OFFERS];

	if (end->posted - end->transferred == MAX_OFFERS)
		die("a connection of the net plugin has more than %d transfers", MAX_OFFERS);
	*kept = request;
	kept->end = end;
	kept->posted_ns = now_ns();
	kept->number = end->posted++;
	advance(end);
	return kept;
}

/* Gives no request until the receiver has offered a buffer, and NCCL then tries again. */
static ncclResult_t send_v9(struct end *end, void *data, size_t bytes, int tag, UNUSED void *key,
			    void **request)
{
	struct offer *offer = &end->connection->offers[end->next_offer % MAX_OFFERS];
	struct buffer *chosen = NULL;
	int free_count = 0;

	*request = NULL;
	if (end->next_offer == end->connection->delivered)
		return ncclSuccess;
	for (struct buffer *each = offer->buffers; each < offer->buffers + offer->count; each++) {
		free_count += !each->taken;
		if (!each->taken && each->tag == tag && !chosen)
			chosen = each;
	}
	if (!chosen)
		return ncclSuccess;
	chosen->taken = true;
	end->next_offer += free_count == 1;
	*request = post(end, (struct request){ .offer = offer,
					       .buffer = chosen,
					       .data = { data, MIN(bytes, chosen->room) } });
	return ncclSuccess;
}

static ncclResult_t send_v8(struct end *end, void *data, int bytes, int tag, void *key,
			    void **request)
{
	return send_v9(end, data, bytes, tag, key, request);
}

static ncclResult_t receive_v9(struct end *end, int count, void **data, const size_t *sizes,
			       const int *tags, UNUSED void **keys, void **request)
{
	struct offer *offer = &end->connection->offers[end->posted % MAX_OFFERS];
	bool early = options.early_completion && *request == COMPLETION_IS_OPTIONAL;

	offer->count = count;
	offer->filled = 0;
	for (int i = 0; i < count; i++)
		offer->buffers[i] =
			(struct buffer){ .data = data[i], .room = sizes[i], .tag = tags[i] };
	*request = post(end, (struct request){ .offer = offer, .completes_early = early });
	return ncclSuccess;
}

static ncclResult_t receive_v8(struct end *end, int count, void **data, const int *sizes,
			       const int *tags, void **keys, void **request)
{
	size_t wide[MAX_RECEIVES];

	for (int i = 0; i < count; i++)
		wide[i] = sizes[i];
	*request = NULL;
	return receive_v9(end, count, data, wide, tags, keys, request);
}

/* What has been written is already visible. */
static ncclResult_t flush(UNUSED void *receiver, UNUSED int count, UNUSED void **data,
			  UNUSED int *sizes, UNUSED void **keys, void **request)
{
	*request = NULL;
	return ncclSuccess;
}

/* A receive that completes early is done once its offer has left, before any data has come. */
static ncclResult_t test(void *opaque, int *done, int *sizes)
{
	const struct request *request = opaque;
	const struct offer *offer = request->offer;
	struct end *end = request->end;

	advance(end);
	if (end->failed) {
		nccl_log(LOG_WARN, ~0ul, __FILE__, __LINE__,
			 "NET/Fabric: a %s on " ADAPTER_NAME
			 " failed: the remote end does not respond",
			 request->buffer ? "send" : "receive", end->device);
		return ncclRemoteError;
	}
	*done = request->number < end->transferred &&
		(request->buffer || request->completes_early || offer->filled == offer->count);
	if (*done && sizes && request->buffer)
		*sizes = request->data.iov_len;
	for (int i = 0; *done && sizes && !request->buffer && i < offer->count; i++)
		sizes[i] = offer->buffers[i].bytes;
	return ncclSuccess;
}

#define PLUGIN(version)                                     \
	const struct net_plugin ncclNetPlugin_##version = { \
		.name = NET_PLUGIN_NAME,                    \
		.init = init,                               \
		.devices = count_devices,                   \
		.get_properties = get_properties_##version, \
		.listen = start_listening,                  \
		.connect = connect_to,                      \
		.accept = accept_from,                      \
		.register_memory = register_memory,         \
		.deregister_memory = deregister_memory,     \
		.send = send_##version,                     \
		.receive = receive_##version,               \
		.flush = flush,                             \
		.test = test,                               \
		.close_sender = close_end,                  \
		.close_receiver = close_end,                \
		.close_listener = close_listener,           \
	}

PLUGIN(v8);
PLUGIN(v9);
