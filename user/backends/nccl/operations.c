/*
 * Walking a proxy's operations. The progress thread relinks and recycles them meanwhile, so a
 * record that makes no sense is a reason to start over, and only then to give a partial answer.
 */
#include "backends/nccl/known.h"
#include <string.h>

enum {
	MAX_OPS = 16384, /* a proxy; an all-to-all keeps a few hundred pending */
	MAX_CONNECTIONS = 1 << 16,
	MAX_SUBS = MAX_CHANNELS,
	MAX_QUEUED = 1024,  /* records counted behind a proxy's operations */
	MAX_RECYCLED = 256, /* records searched for connections that have no work */
	ATTEMPTS = 3,
};

enum { ARGS_NONE, ARGS_READY, ARGS_PROGRESS };
enum { TRANSPORT_NET = 2, TRANSPORT_PROFILER = 4, TRANSPORT_NOT_FOLLOWED };
enum { PATTERN_TREE_UP = 4, PATTERN_TREE_UP_DOWN = 6, PATTERN_NVLS_TREE = 10 };

/* One ncclProxyArgs. */
struct args_copy {
	char args[EXTENT_LIMIT], subs[MAX_SUBS][EXTENT_LIMIT];
	uint64_t state, sub_count;
};

struct op_walk {
	struct collector *collector;
	struct nccl_proxy *proxy;
	bool all;
	size_t subs_left, queued_left;
	uint64_t dropped_before; /* the proxy's `dropped` at the last reading */
	fifo_slot_list slots;
	struct args_copy record;
};

bool operations_prepare(struct collector *collector)
{
	static const unsigned args[] = {
		FIELD_ARGS_SUB_COUNT, FIELD_ARGS_OP_COUNT,  FIELD_ARGS_CHUNK_STEPS,
		FIELD_ARGS_DATA_TYPE, FIELD_ARGS_PATTERN,   FIELD_ARGS_FUNCTION,
		FIELD_ARGS_PROTOCOL,  FIELD_ARGS_ALGORITHM, FIELD_ARGS_STATE,
		FIELD_ARGS_IDLE,      FIELD_ARGS_NEXT,	    FIELD_ARGS_NEXT_PEER,
	};
	static const unsigned sub[] = {
		FIELD_SUB_CONNECTION, FIELD_SUB_CHANNEL,  FIELD_SUB_STEPS,	 FIELD_SUB_BASE,
		FIELD_SUB_POSTED,     FIELD_SUB_RECEIVED, FIELD_SUB_TRANSMITTED, FIELD_SUB_DONE,
	};
	const struct layout *layout = &collector->image->layout;

	return extent_cover(&collector->args, layout, args, ARRAY_LEN(args)) &&
	       extent_cover(&collector->sub, layout, sub, ARRAY_LEN(sub));
}

static uint64_t args_field(const struct op_walk *walk, enum nccl_field field)
{
	return extent_field(&walk->collector->args, &walk->collector->image->layout,
			    walk->record.args, field);
}

static uint64_t sub_field(const struct op_walk *walk, size_t sub, enum nccl_field field)
{
	return extent_field(&walk->collector->sub, &walk->collector->image->layout,
			    walk->record.subs[sub], field);
}

static void want_sub(struct op_walk *walk, uint64_t address, size_t sub)
{
	struct collector *collector = walk->collector;

	address += field_of(collector, FIELD_ARGS_SUBS).offset + collector->sub.offset;
	memory_want(&collector->memory, address + sub * field_of(collector, FIELD_SUB).size,
		    walk->record.subs[sub], collector->sub.size);
}

static bool read_record(struct op_walk *walk, uint64_t address)
{
	struct collector *collector = walk->collector;
	struct args_copy *record = &walk->record;

	memory_want(&collector->memory, address + collector->args.offset, record->args,
		    collector->args.size);
	want_sub(walk, address, 0);
	if (!memory_fetch(&collector->memory))
		return false;
	record->state = args_field(walk, FIELD_ARGS_STATE);
	record->sub_count = args_field(walk, FIELD_ARGS_SUB_COUNT);
	if (!record->sub_count || record->sub_count > MIN(MAX_SUBS, walk->subs_left))
		return false;
	walk->subs_left -= record->sub_count;
	for (size_t sub = 1; sub < record->sub_count; sub++)
		want_sub(walk, address, sub);
	return memory_fetch(&collector->memory);
}

static bool read_connection(struct op_walk *walk, struct nccl_connection *connection)
{
	struct memory *memory = &walk->collector->memory;
	const struct dialect *dialect = &walk->collector->dialect;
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
	if (!(send ? fifo_locate(walk->collector, connection) : memory_fetch(memory)) ||
	    MAX(rank, peer) >= (uint64_t)walk->proxy->ranks ||
	    index > (dialect->has_third_index ? INDEX_NET_IN_NODE : INDEX_SEND_RECV))
		return false;
	/*
	 * Collectives, sends and receives take turns on such a connection, beside another to the
	 * same peer. Its ends cannot be paired with certainty, so it only counts as work that names
	 * no peer.
	 */
	if (index == INDEX_NET_IN_NODE)
		connection->transport = TRANSPORT_NOT_FOLLOWED;
	if (!dialect->has_ll128_lines)
		connection->flagged[PROTOCOL_LL128] = 0;
	connection->rank = rank;
	connection->peer = peer;
	connection->device = (int)device;
	connection->p2p = index == INDEX_SEND_RECV;
	return true;
}

/* Where a derived layout lacks its index: sends and receives have odd numbers. */
static struct nccl_connection *tell_traffic(const struct op_walk *walk,
					    struct nccl_connection *connection)
{
	if (connection &&
	    !field_of(walk->collector, connection->send ? FIELD_SEND_INDEX : FIELD_RECV_INDEX).size)
		connection->p2p = args_field(walk, FIELD_ARGS_OP_COUNT) % 2;
	return connection;
}

/* NULL if there is none at that address. */
static struct nccl_connection *find_connection(struct op_walk *walk, uint64_t address)
{
	struct hashmap *known = &walk->proxy->connections;
	struct nccl_connection *kept = hashmap_get(known, KEY(address)),
			       read = { .address = address };
	struct memory *memory = &walk->collector->memory;
	bool rewritten = memory->rewritten;

	if (kept || known->len == MAX_CONNECTIONS)
		return tell_traffic(walk, kept);
	memory->rewritten = false; /* the process wrote these once */
	if (read_connection(walk, &read)) {
		*hashmap_slot(known, KEY(address)) = kept = xcalloc(1, sizeof(*kept));
		*kept = read;
	}
	memory->rewritten = rewritten;
	return tell_traffic(walk, kept);
}

/* Older versions keep only the pattern, whose first values have never changed. */
static uint8_t algorithm_of(const struct op_walk *walk, bool p2p)
{
	uint64_t pattern = args_field(walk, FIELD_ARGS_PATTERN);

	if (p2p)
		return UNKNOWN_NUMBER;
	if (pattern < PATTERN_TREE_UP)
		return ALGORITHM_RING;
	if (pattern <= PATTERN_TREE_UP_DOWN)
		return ALGORITHM_TREE;
	if (pattern == PATTERN_NVLS_TREE)
		return ALGORITHM_NVLS_TREE;
	return field_of(walk->collector, FIELD_ARGS_ALGORITHM).size
		       ? args_field(walk, FIELD_ARGS_ALGORITHM)
		       : UNKNOWN_NUMBER;
}

/* A count that does not fit stays out of range, for is_sane(). */
static uint32_t step_field(const struct op_walk *walk, size_t sub, enum nccl_field field)
{
	return MIN(sub_field(walk, sub, field), UINT32_MAX);
}

static struct nccl_op describe(const struct op_walk *walk, size_t sub,
			       const struct nccl_connection *connection)
{
	struct nccl_op op = {
		.rank = connection->rank,
		.slot = SLOT_NOT_FILLED,
		.peer = connection->peer,
		.send = connection->send,
		.p2p = connection->p2p,
		.device = connection->device,
		.ports = walk->all && connection->transport == TRANSPORT_NET
				 ? connection_adapters(walk->collector, walk->proxy, connection)
				 : 0,
		.channel = (int)sub_field(walk, sub, FIELD_SUB_CHANNEL),
		.idle = args_field(walk, FIELD_ARGS_IDLE),
		.function = dialect_function(&walk->collector->dialect,
					     args_field(walk, FIELD_ARGS_FUNCTION), connection->p2p,
					     connection->send),
		.algorithm = algorithm_of(walk, connection->p2p),
		.protocol = args_field(walk, FIELD_ARGS_PROTOCOL),
		.type = args_field(walk, FIELD_ARGS_DATA_TYPE),
		.chunk_steps = args_field(walk, FIELD_ARGS_CHUNK_STEPS),
		.op_count = args_field(walk, FIELD_ARGS_OP_COUNT),
		.steps = step_field(walk, sub, FIELD_SUB_STEPS),
		.base = sub_field(walk, sub, FIELD_SUB_BASE),
		.posted = step_field(walk, sub, FIELD_SUB_POSTED),
		/* A send leaves this one as the record's last user did. */
		.received = connection->send ? 0 : step_field(walk, sub, FIELD_SUB_RECEIVED),
		.transmitted = step_field(walk, sub, FIELD_SUB_TRANSMITTED),
		.done = step_field(walk, sub, FIELD_SUB_DONE),
	};

	/*
	 * Receives that share a network connection advance as a group, until the longest ends. In
	 * an uneven all-to-all, the shorter ones so count far past their own end.
	 */
	if (!op.send && op.p2p && op.received <= op.posted && op.transmitted <= op.posted) {
		op.posted = MIN(op.posted, op.steps);
		op.received = MIN(op.received, op.steps);
		op.transmitted = MIN(op.transmitted, op.steps);
		op.done = MIN(op.done, op.steps);
	}
	return op;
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
static uint64_t connection_step(struct op_walk *walk, const struct nccl_connection *connection)
{
	return memory_field(&walk->collector->memory, connection->resources,
			    connection->send ? FIELD_SEND_STEP : FIELD_RECV_STEP);
}

static uint32_t count_queued(struct op_walk *walk)
{
	uint64_t next = args_field(walk, FIELD_ARGS_NEXT_PEER);
	uint32_t count = 0;

	for (; next && walk->queued_left; walk->queued_left--, count++)
		next = memory_field(&walk->collector->memory, next, FIELD_ARGS_NEXT_PEER);
	return count + (next != 0);
}

/* The answer is kept with the connection, since a tree never changes. */
static bool is_from_parent(struct op_walk *walk, struct nccl_connection *connection,
			   const struct nccl_op *op)
{
	struct memory *memory = &walk->collector->memory;
	int *parent = &connection->parents[op->algorithm == ALGORITHM_NVLS_TREE];
	bool rewritten = memory->rewritten;

	/* A proxy that communicators share does not say whose tree an operation follows. */
	if (op->send || walk->proxy->users != 1 || !walk->proxy->comms.len ||
	    (op->algorithm != ALGORITHM_TREE && op->algorithm != ALGORITHM_NVLS_TREE))
		return false;
	memory->rewritten = false; /* the process wrote this once */
	*parent = *parent ?: 2 + MIN(comm_tree_parent(walk->collector, walk->proxy, op), MAX_RANKS);
	memory->rewritten = rewritten;
	return op->peer == *parent - 2;
}

static bool add_pending(struct op_walk *walk, size_t sub, uint32_t queued)
{
	struct nccl_proxy *proxy = walk->proxy;
	struct nccl_connection *connection =
		find_connection(walk, sub_field(walk, sub, FIELD_SUB_CONNECTION));

	if (!connection)
		return false;
	struct nccl_op op = describe(walk, sub, connection);
	if (connection->transport != TRANSPORT_NET) {
		if (connection->transport != TRANSPORT_PROFILER) {
			proxy->state.other_ops++;
			proxy->other_steps += op.base + op.transmitted + op.done;
		}
		return true;
	}
	/* Meeting one again is how a cycle shows. Grouped send/recv may use a connection twice. */
	if (connection->seen_in == walk->proxy->walks && !sub && !op.p2p)
		return false;
	connection->seen_in = walk->proxy->walks;
	if (walk->record.state == ARGS_READY) {
		if (!walk->all)
			return true;
		op.posted = op.received = op.transmitted = op.done = 0;
		op.base = roundup(connection_step(walk, connection), MAX(op.chunk_steps, 1));
	}
	if (!is_sane(&op))
		return false;
	if (!walk->all)
		flow_note_op(proxy, connection, &op);
	op.queued = queued;
	op.from_parent = is_from_parent(walk, connection, &op);
	op.finished = op.done >= op.steps;
	if (op.finished && !walk->all)
		return true;
	if (op.send && op.transmitted < MIN(op.posted, op.done + FIFO_STEPS))
		*vec_push(&walk->slots) =
			(struct fifo_slot){ .op = proxy->ops.len, .connection = connection };
	*vec_push(&proxy->ops) = op;
	return true;
}

static bool walk_pending(struct op_walk *walk, uint64_t address)
{
	/* Brent's way to find a cycle: compare with a mark that moves at each power of two. */
	uint64_t mark = 0;

	walk->proxy->walks++;
	walk->proxy->ops.len = walk->slots.len = 0;
	walk->proxy->state.other_ops = 0;
	walk->proxy->other_steps = walk->proxy->dropped = 0;
	walk->subs_left = MAX_OPS;
	walk->queued_left = MAX_QUEUED;
	for (size_t count = 1; address; count++) {
		if (address == mark || !read_record(walk, address) ||
		    (walk->record.state != ARGS_READY && walk->record.state != ARGS_PROGRESS))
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

static void add_finished(struct op_walk *walk, size_t sub)
{
	struct nccl_connection *connection =
		find_connection(walk, sub_field(walk, sub, FIELD_SUB_CONNECTION));

	if (!connection || connection->transport != TRANSPORT_NET ||
	    connection->seen_in == walk->proxy->walks)
		return;
	struct nccl_op op = describe(walk, sub, connection);
	uint64_t step = connection_step(walk, connection);
	connection->seen_in = walk->proxy->walks;
	/* Where its last record was dropped, or has been reused, only the position is kept. */
	if (step != op.base + op.steps || walk->record.state != ARGS_NONE) {
		op.base = step;
		op.steps = op.posted = op.received = op.transmitted = op.done = 0;
	}
	op.finished = true;
	if (!is_sane(&op) || op.done != op.steps) /* it was reused meanwhile */
		return;
	op.from_parent = is_from_parent(walk, connection, &op);
	*vec_push(&walk->proxy->ops) = op;
}

/* Whether the network had a request of this part of the record, which could have failed. */
static bool awaits_network(const struct op_walk *walk, size_t sub,
			   const struct nccl_connection *connection)
{
	uint64_t transmitted = sub_field(walk, sub, FIELD_SUB_TRANSMITTED);

	return connection->send ? transmitted > sub_field(walk, sub, FIELD_SUB_DONE)
				: sub_field(walk, sub, FIELD_SUB_POSTED) > transmitted;
}

/* Gives how many it marked. */
static size_t mark_failed(struct op_walk *walk, bool only_awaiting)
{
	size_t marked = 0;

	for (size_t sub = 0; sub < walk->record.sub_count; sub++) {
		const struct nccl_connection *connection =
			find_connection(walk, sub_field(walk, sub, FIELD_SUB_CONNECTION));
		int channel = (int)sub_field(walk, sub, FIELD_SUB_CHANNEL);

		if (!connection || connection->transport != TRANSPORT_NET ||
		    (only_awaiting && !awaits_network(walk, sub, connection)))
			continue;
		marked++;
		vec_for_each (op, &walk->proxy->ops)
			op->failed |= op->channel == channel && op->rank == connection->rank &&
				      op->peer == connection->peer &&
				      op->send == connection->send && op->p2p == connection->p2p;
	}
	return marked;
}

/* Nothing lists the connections, but freed records still name them, the latest first. */
static void walk_recycled(struct op_walk *walk)
{
	uint64_t address =
		memory_field(&walk->collector->memory, walk->proxy->address, FIELD_PROXY_RECYCLED);

	walk->subs_left = MAX_OPS;
	for (int i = 0; i < MAX_RECYCLED && address && read_record(walk, address); i++) {
		bool dropped = walk->record.state == ARGS_PROGRESS;
		/* A record that a live proxy is just reusing looks dropped too. */
		bool failed = dropped && (walk->proxy->state.error || walk->proxy->state.gone ||
					  address == walk->dropped_before);

		if (dropped && !walk->proxy->dropped)
			walk->proxy->dropped = address;
		for (size_t sub = 0;
		     sub < walk->record.sub_count && (failed || walk->record.state == ARGS_NONE);
		     sub++)
			add_finished(walk, sub);
		/* A record can hold several peers, and does not say whose request failed. */
		if (failed && !mark_failed(walk, true))
			mark_failed(walk, false);
		address = args_field(walk, FIELD_ARGS_NEXT);
	}
}

void operations_read(struct collector *collector, struct nccl_proxy *proxy, uint64_t first,
		     bool all)
{
	struct op_walk walk; /* not zeroed: most of it is room for a record */

	memset(&walk, 0, offsetof(struct op_walk, record));
	walk.collector = collector;

	walk.proxy = proxy;
	walk.all = all;
	walk.dropped_before = proxy->dropped;
	for (int attempt = 1;
	     (proxy->state.partial = !walk_pending(&walk, first)) && attempt < ATTEMPTS; attempt++)
		first = memory_field(&collector->memory, proxy->address, FIELD_PROXY_ACTIVE);
	fifo_read_slots(collector, &proxy->ops, &walk.slots, all);
	if (all && !proxy->state.partial)
		walk_recycled(&walk);
	vec_free(&walk.slots);
}
