/*
 * Walking a proxy's operations. The progress thread relinks and recycles them meanwhile, so a
 * record that makes no sense is a reason to start over, and only then to give a partial answer.
 */
#include "inspect/inspector.h"
#include <string.h>

enum {
	MAX_OPS = 16384, /* a proxy; an all-to-all keeps a few hundred pending */
	MAX_CONNECTIONS = 1 << 16,
	MAX_SUBS = 64,
	MAX_QUEUED = 1024,  /* records counted behind a proxy's operations */
	MAX_RECYCLED = 256, /* records searched for connections that have no work */
	ATTEMPTS = 3,
};

enum { STATE_NONE, STATE_READY, STATE_PROGRESS };
enum { TRANSPORT_NET = 2, TRANSPORT_PROFILER = 4 };
enum { PATTERN_TREE_UP = 4, PATTERN_TREE_UP_DOWN = 6, PATTERN_NVLS_TREE = 10 };

/* One ncclProxyArgs. */
struct record {
	char args[EXTENT_LIMIT], subs[MAX_SUBS][EXTENT_LIMIT];
	uint64_t state, sub_count;
};

/* A send's next slot, and where the GPU says how far it has filled the FIFO. */
struct slot {
	size_t op;
	uint64_t fifo, tail, size;
};

struct walk {
	struct inspector *inspector;
	struct known_proxy *known;
	struct nccl_proxy *proxy;
	bool all;
	size_t subs_left, queued_left;
	VEC(struct slot) slots;
	struct record record;
};

bool operations_prepare(struct inspector *inspector)
{
	static const enum field_id args[] = {
		FIELD_ARGS_SUB_COUNT, FIELD_ARGS_OP_COUNT,  FIELD_ARGS_CHUNK_STEPS,
		FIELD_ARGS_DATA_TYPE, FIELD_ARGS_PATTERN,   FIELD_ARGS_FUNCTION,
		FIELD_ARGS_PROTOCOL,  FIELD_ARGS_ALGORITHM, FIELD_ARGS_STATE,
		FIELD_ARGS_IDLE,      FIELD_ARGS_NEXT,	    FIELD_ARGS_NEXT_PEER,
	};
	static const enum field_id sub[] = {
		FIELD_SUB_CONNECTION, FIELD_SUB_CHANNEL,  FIELD_SUB_STEPS,	 FIELD_SUB_BASE,
		FIELD_SUB_POSTED,     FIELD_SUB_RECEIVED, FIELD_SUB_TRANSMITTED, FIELD_SUB_DONE,
	};
	const struct layout *layout = &inspector->image.layout;

	return extent_cover(&inspector->args, layout, args, ARRAY_LEN(args)) &&
	       extent_cover(&inspector->sub, layout, sub, ARRAY_LEN(sub));
}

static uint64_t args_field(const struct walk *walk, enum field_id field)
{
	return extent_field(&walk->inspector->args, &walk->inspector->image.layout,
			    walk->record.args, field);
}

static uint64_t sub_field(const struct walk *walk, size_t sub, enum field_id field)
{
	return extent_field(&walk->inspector->sub, &walk->inspector->image.layout,
			    walk->record.subs[sub], field);
}

static void want_sub(struct walk *walk, uint64_t address, size_t sub)
{
	struct inspector *inspector = walk->inspector;

	address += field_of(inspector, FIELD_ARGS_SUBS).offset + inspector->sub.offset;
	memory_want(&inspector->memory, address + sub * field_of(inspector, FIELD_SUB).size,
		    walk->record.subs[sub], inspector->sub.size);
}

static bool read_record(struct walk *walk, uint64_t address)
{
	struct inspector *inspector = walk->inspector;
	struct record *record = &walk->record;

	memory_want(&inspector->memory, address + inspector->args.offset, record->args,
		    inspector->args.size);
	want_sub(walk, address, 0);
	if (!memory_fetch(&inspector->memory))
		return false;
	record->state = args_field(walk, FIELD_ARGS_STATE);
	record->sub_count = args_field(walk, FIELD_ARGS_SUB_COUNT);
	if (!record->sub_count || record->sub_count > MIN(MAX_SUBS, walk->subs_left))
		return false;
	walk->subs_left -= record->sub_count;
	for (size_t sub = 1; sub < record->sub_count; sub++)
		want_sub(walk, address, sub);
	return memory_fetch(&inspector->memory);
}

static bool read_connection(struct walk *walk, struct connection *connection)
{
	struct memory *memory = &walk->inspector->memory;
	uint64_t send, transport, rank, peer, device, index;

	memory_want_field(memory, connection->address, FIELD_CONNECTION_SEND, &send);
	memory_want_field(memory, connection->address, FIELD_CONNECTION_TRANSPORT, &transport);
	memory_want_field(memory, connection->address, FIELD_CONNECTION_RESOURCES,
			  &connection->resources);
	if (!memory_fetch(memory) || send > 1 || transport > TRANSPORT_PROFILER)
		return false;
	connection->send = send;
	connection->transport = transport;
	if (transport != TRANSPORT_NET)
		return true;

	uint64_t resources = connection->resources;
	memory_want_field(memory, resources, send ? FIELD_SEND_RANK : FIELD_RECV_RANK, &rank);
	memory_want_field(memory, resources, send ? FIELD_SEND_REMOTE_RANK : FIELD_RECV_REMOTE_RANK,
			  &peer);
	memory_want_field(memory, resources, send ? FIELD_SEND_NET_DEV : FIELD_RECV_NET_DEV,
			  &device);
	memory_want_field(memory, resources, send ? FIELD_SEND_INDEX : FIELD_RECV_INDEX, &index);
	if (send)
		memory_want_field(memory, resources, FIELD_SEND_RECV_MEM, &connection->fifo);
	if (!memory_fetch(memory) || MAX(rank, peer) >= (uint64_t)walk->known->ranks || index > 1)
		return false;
	connection->rank = rank;
	connection->peer = peer;
	connection->device = (int)device;
	connection->p2p = index;
	return true;
}

/* Valid until the next call. NULL if there is none at that address. */
static struct connection *find_connection(struct walk *walk, uint64_t address)
{
	typeof(walk->known->connections) *known = &walk->known->connections;
	struct connection connection = { .address = address };
	size_t low = 0, high = known->len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (known->items[middle].address == address)
			return &known->items[middle];
		if (known->items[middle].address < address)
			low = middle + 1;
		else
			high = middle;
	}
	if (known->len == MAX_CONNECTIONS || !read_connection(walk, &connection))
		return NULL;
	vec_push(known);
	memmove(known->items + low + 1, known->items + low,
		(known->len - 1 - low) * sizeof(connection));
	known->items[low] = connection;
	return &known->items[low];
}

/* Older versions keep only the pattern, whose first values have never changed. */
static uint8_t algorithm_of(const struct walk *walk, bool p2p)
{
	uint64_t pattern = args_field(walk, FIELD_ARGS_PATTERN);

	if (p2p)
		return ALGORITHM_UNKNOWN;
	if (pattern < PATTERN_TREE_UP)
		return ALGORITHM_RING;
	if (pattern <= PATTERN_TREE_UP_DOWN)
		return ALGORITHM_TREE;
	if (pattern == PATTERN_NVLS_TREE)
		return ALGORITHM_NVLS_TREE;
	return field_of(walk->inspector, FIELD_ARGS_ALGORITHM).size
		       ? args_field(walk, FIELD_ARGS_ALGORITHM)
		       : ALGORITHM_UNKNOWN;
}

static struct nccl_op describe(const struct walk *walk, size_t sub,
			       const struct connection *connection)
{
	return (struct nccl_op){
		.rank = connection->rank,
		.peer = connection->peer,
		.send = connection->send,
		.p2p = connection->p2p,
		.device = connection->device,
		.channel = (int)sub_field(walk, sub, FIELD_SUB_CHANNEL),
		.idle = args_field(walk, FIELD_ARGS_IDLE),
		.function = args_field(walk, FIELD_ARGS_FUNCTION),
		.algorithm = algorithm_of(walk, connection->p2p),
		.protocol = args_field(walk, FIELD_ARGS_PROTOCOL),
		.type = args_field(walk, FIELD_ARGS_DATA_TYPE),
		.chunk_steps = args_field(walk, FIELD_ARGS_CHUNK_STEPS),
		.op_count = args_field(walk, FIELD_ARGS_OP_COUNT),
		.steps = sub_field(walk, sub, FIELD_SUB_STEPS),
		.base = sub_field(walk, sub, FIELD_SUB_BASE),
		.posted = sub_field(walk, sub, FIELD_SUB_POSTED),
		/* A send leaves this one as the record's last user did. */
		.received = connection->send ? 0 : sub_field(walk, sub, FIELD_SUB_RECEIVED),
		.transmitted = sub_field(walk, sub, FIELD_SUB_TRANSMITTED),
		.done = sub_field(walk, sub, FIELD_SUB_DONE),
	};
}

static bool is_sane(const struct nccl_op *op)
{
	return op->channel >= 0 && op->channel < MAX_CHANNELS && op->steps <= INT32_MAX &&
	       op->base <= INT64_MAX / 2 && op->op_count <= INT64_MAX && op->chunk_steps &&
	       op->chunk_steps <= FIFO_STEPS && op->protocol <= PROTOCOL_SIMPLE &&
	       op->posted <= op->steps + FIFO_STEPS && op->received <= op->posted &&
	       op->transmitted <= op->posted && op->done <= op->transmitted;
}

/* The end of the last operation that the connection started. */
static uint64_t connection_step(struct walk *walk, const struct connection *connection)
{
	return memory_field(&walk->inspector->memory, connection->resources,
			    connection->send ? FIELD_SEND_STEP : FIELD_RECV_STEP);
}

static uint32_t count_queued(struct walk *walk)
{
	uint64_t next = args_field(walk, FIELD_ARGS_NEXT_PEER);
	uint32_t count = 0;

	for (; next && walk->queued_left; walk->queued_left--, count++)
		next = memory_field(&walk->inspector->memory, next, FIELD_ARGS_NEXT_PEER);
	return count + (next != 0);
}

static bool add_pending(struct walk *walk, size_t sub, uint32_t queued)
{
	struct nccl_proxy *proxy = walk->proxy;
	struct connection *connection =
		find_connection(walk, sub_field(walk, sub, FIELD_SUB_CONNECTION));

	if (!connection)
		return false;
	struct nccl_op op = describe(walk, sub, connection);
	if (connection->transport != TRANSPORT_NET) {
		if (connection->transport != TRANSPORT_PROFILER) {
			proxy->other_ops++;
			proxy->other_steps += op.base + op.transmitted + op.done;
		}
		return true;
	}
	/* Meeting one again is how a cycle shows. Grouped send/recv may use a connection twice. */
	if (connection->seen_in == walk->known->walks && !sub && !op.p2p)
		return false;
	connection->seen_in = walk->known->walks;
	if (walk->record.state == STATE_READY) {
		if (!walk->all)
			return true;
		op.posted = op.received = op.transmitted = op.done = 0;
		op.base = roundup(connection_step(walk, connection), MAX(op.chunk_steps, 1));
	}
	if (!is_sane(&op))
		return false;
	op.queued = queued;
	op.finished = op.done >= op.steps;
	if (op.finished && !walk->all)
		return true;
	if (op.send && op.transmitted < op.posted)
		*vec_push(&walk->slots) =
			(struct slot){ .op = proxy->ops.len, .fifo = connection->fifo };
	*vec_push(&proxy->ops) = op;
	return true;
}

static bool walk_pending(struct walk *walk, uint64_t address)
{
	/* Brent's way to find a cycle: compare with a mark that moves at each power of two. */
	uint64_t mark = 0;

	walk->known->walks++;
	walk->proxy->ops.len = walk->slots.len = 0;
	walk->proxy->other_ops = walk->proxy->other_steps = walk->proxy->dropped = 0;
	walk->subs_left = MAX_OPS;
	walk->queued_left = MAX_QUEUED;
	for (size_t count = 1; address; count++) {
		if (address == mark || !read_record(walk, address) ||
		    (walk->record.state != STATE_READY && walk->record.state != STATE_PROGRESS))
			return false;
		uint32_t queued = walk->all ? count_queued(walk) : 0;
		for (size_t sub = 0; sub < walk->record.sub_count; sub++) {
			if (!add_pending(walk, sub, queued))
				return false;
		}
		if (powerof2(count))
			mark = address;
		address = args_field(walk, FIELD_ARGS_NEXT);
	}
	return true;
}

static void want_slot(struct walk *walk, struct slot *slot)
{
	struct inspector *inspector = walk->inspector;
	const struct nccl_op *op = &walk->proxy->ops.items[slot->op];
	uint64_t index = (op->base + op->transmitted) % FIFO_STEPS;
	uint64_t entry = slot->fifo + field_of(inspector, FIELD_MEM_FIFO).offset +
			 index * field_of(inspector, FIELD_FIFO).size;

	memory_want_field(&inspector->memory, slot->fifo, FIELD_MEM_TAIL, &slot->tail);
	memory_want_field(&inspector->memory, entry, FIELD_FIFO_SIZE, &slot->size);
}

/* The same test as the proxy's own, short of the flags inside LL and LL128 data. */
static void read_slots(struct walk *walk)
{
	struct memory *memory = &walk->inspector->memory;
	uint32_t size_bytes = field_of(walk->inspector, FIELD_FIFO_SIZE).size;
	uint64_t empty = size_bytes == sizeof(uint32_t) ? UINT32_MAX : UINT64_MAX;

	vec_for_each (slot, &walk->slots)
		want_slot(walk, slot);
	bool all_read = memory_fetch(memory);
	vec_for_each (slot, &walk->slots) {
		struct nccl_op *op = &walk->proxy->ops.items[slot->op];

		/* The kernel refuses memory that a driver mapped by page frame. */
		if (!all_read)
			want_slot(walk, slot);
		op->fifo_unreadable = !memory_fetch(memory) || !size_bytes;
		op->data_ready =
			!op->fifo_unreadable && slot->size != empty &&
			op->transmitted < op->done + FIFO_STEPS &&
			(op->protocol == PROTOCOL_LL || slot->tail > op->base + op->transmitted);
	}
}

static void add_finished(struct walk *walk, size_t sub)
{
	struct connection *connection =
		find_connection(walk, sub_field(walk, sub, FIELD_SUB_CONNECTION));

	if (!connection || connection->transport != TRANSPORT_NET ||
	    connection->seen_in == walk->known->walks)
		return;
	struct nccl_op op = describe(walk, sub, connection);
	uint64_t step = connection_step(walk, connection);
	connection->seen_in = walk->known->walks;
	if (step != op.base + op.steps) { /* its last record has been reused: keep the position */
		op.base = step;
		op.steps = op.posted = op.received = op.transmitted = op.done = 0;
	}
	op.finished = true;
	if (is_sane(&op) && op.done == op.steps) /* else it was reused meanwhile */
		*vec_push(&walk->proxy->ops) = op;
}

/* Nothing lists the connections, but freed records still name them, the latest first. */
static void walk_recycled(struct walk *walk)
{
	uint64_t address =
		memory_field(&walk->inspector->memory, walk->known->address, FIELD_PROXY_RECYCLED);

	walk->subs_left = MAX_OPS;
	for (int i = 0; i < MAX_RECYCLED && address && read_record(walk, address); i++) {
		if (walk->record.state == STATE_PROGRESS && !walk->proxy->dropped)
			walk->proxy->dropped = address;
		for (size_t sub = 0;
		     sub < walk->record.sub_count && walk->record.state == STATE_NONE; sub++)
			add_finished(walk, sub);
		address = args_field(walk, FIELD_ARGS_NEXT);
	}
}

static void mark_parents(struct walk *walk)
{
	/* A proxy that communicators share does not say whose tree an operation follows. */
	if (walk->known->users != 1)
		return;
	vec_for_each (op, &walk->proxy->ops) {
		if (!op->send &&
		    (op->algorithm == ALGORITHM_TREE || op->algorithm == ALGORITHM_NVLS_TREE))
			op->from_parent = op->peer == comm_tree_parent(walk->inspector,
								       walk->known->address, op);
	}
}

void operations_read(struct inspector *inspector, struct known_proxy *known, bool all,
		     struct nccl_proxy *proxy)
{
	struct walk walk; /* not zeroed: most of it is room for a record */
	uint64_t first = known->words.active;

	memset(&walk, 0, offsetof(struct walk, record));
	walk.inspector = inspector;
	walk.known = known;
	walk.proxy = proxy;
	walk.all = all;
	for (int attempt = 1; (proxy->partial = !walk_pending(&walk, first)) && attempt < ATTEMPTS;
	     attempt++)
		first = memory_field(&inspector->memory, known->address, FIELD_PROXY_ACTIVE);
	read_slots(&walk);
	if (all && !proxy->partial)
		walk_recycled(&walk);
	if (all)
		mark_parents(&walk);
	vec_free(&walk.slots);
}
