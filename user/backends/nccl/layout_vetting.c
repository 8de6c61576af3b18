/*
 * Checking a derived layout against live memory, member by member, before anything is reported.
 *
 * The process runs on meanwhile, so each rule holds at any moment. These rules add to those that
 * comm.c and operations.c apply to every layout on every read.
 */
#include "backends/nccl/known.h"
#include "backends/nccl/layout_gaps.h"
#include <netinet/in.h>

enum {
	MAX_RECORDS = 1024, /* that are searched in a list for a send and a receive */
	MAX_DEVICE = 1023,
	MAX_ENUM = 31, /* of a result, a function or the like; NCCL has at most 16 of each */
	STATE_READY = 1,
	TRANSPORT_NET = 2,
};

#define MAX_COUNT (UINT64_C(1) << 40) /* too large for a count, and too small for an address */

struct rule {
	enum nccl_field field;
	enum { AT_MOST, AT_MOST_OR_NONE, POINTER, POINTER_OR_NULL, NOT_ZERO } kind;
	uint64_t limit;
};

/* From the moment that a communicator has its magic numbers. */
static const struct rule any_comm_rules[] = {
	{ FIELD_COMM_INIT_STATE, AT_MOST, MAX_ENUM },
	{ FIELD_COMM_ASYNC_RESULT, AT_MOST, MAX_ENUM },
	{ FIELD_COMM_DESTROY_FLAG, AT_MOST, 1 },
	{ FIELD_COMM_FINALIZE_CALLED, AT_MOST, 1 },
	{ FIELD_COMM_NVML_DEV, AT_MOST_OR_NONE, MAX_DEVICE },
	{ FIELD_COMM_BUS_ID, AT_MOST, UINT64_C(1) << 52 },
	{ FIELD_COMM_ABORT_FLAG, POINTER_OR_NULL, 0 },
};

static const struct rule ready_comm_rules[] = {
	{ FIELD_COMM_HASH, NOT_ZERO, 0 },
	{ FIELD_COMM_BOOTSTRAP_MAGIC, NOT_ZERO, 0 },
	{ FIELD_COMM_ABORT_FLAG, POINTER, 0 },
	{ FIELD_COMM_CONNECT_SEND, POINTER, 0 },
	{ FIELD_COMM_CONNECT_RECV, POINTER, 0 },
	{ FIELD_COMM_RANK_TO_NODE, POINTER, 0 },
	{ FIELD_COMM_CHANNEL_COUNT, AT_MOST, MAX_CHANNELS },
	{ FIELD_COMM_PLANNED_COLLS, AT_MOST, 1 << 24 },
	{ FIELD_COMM_SEQUENCE, AT_MOST, MAX_COUNT },
	{ FIELD_COMM_PROGRESS, POINTER_OR_NULL, 0 },
};

static const struct rule shared_rules[] = {
	{ FIELD_SHARED_OWNER, POINTER, 0 },
	{ FIELD_SHARED_COLL_OP_COUNT, AT_MOST, MAX_COUNT },
	{ FIELD_SHARED_GRAPH_PLANS, AT_MOST, 1 << 24 },
};

static const struct rule proxy_rules[] = {
	{ FIELD_PROXY_USERS, AT_MOST, 1 << 16 },
	{ FIELD_PROXY_ASYNC_RESULT, AT_MOST, MAX_ENUM },
	{ FIELD_PROXY_STOP, AT_MOST, 2 },
	{ FIELD_PROXY_COMM, POINTER, 0 },
	{ FIELD_PROXY_ADDRESSES, POINTER, 0 },
	{ FIELD_PROXY_NETWORK, POINTER, 0 },
	{ FIELD_PROXY_SERVICE_THREAD, POINTER_OR_NULL, 0 },
	{ FIELD_PROXY_THREAD, POINTER_OR_NULL, 0 },
	{ FIELD_PROXY_ACTIVE, POINTER_OR_NULL, 0 },
	{ FIELD_PROXY_RECYCLED, POINTER_OR_NULL, 0 },
};

static const struct rule args_rules[] = {
	{ FIELD_ARGS_OP_COUNT, AT_MOST, MAX_COUNT },
	{ FIELD_ARGS_CHUNK_STEPS, AT_MOST, FIFO_STEPS },
	{ FIELD_ARGS_DATA_TYPE, AT_MOST, MAX_ENUM },
	{ FIELD_ARGS_PATTERN, AT_MOST, MAX_ENUM },
	{ FIELD_ARGS_FUNCTION, AT_MOST, MAX_ENUM },
	{ FIELD_ARGS_PROTOCOL, AT_MOST, PROTOCOL_SIMPLE },
	{ FIELD_ARGS_ALGORITHM, AT_MOST_OR_NONE, MAX_ENUM },
	{ FIELD_ARGS_IDLE, AT_MOST, 1 },
	{ FIELD_ARGS_NEXT, POINTER_OR_NULL, 0 },
	{ FIELD_ARGS_NEXT_PEER, POINTER_OR_NULL, 0 },
};

static const struct rule sub_rules[] = {
	{ FIELD_SUB_CHANNEL, AT_MOST, MAX_CHANNELS - 1 },
	{ FIELD_SUB_STEPS, AT_MOST, INT32_MAX },
	{ FIELD_SUB_BASE, AT_MOST, MAX_COUNT },
	{ FIELD_SUB_POSTED, AT_MOST, UINT32_MAX },
	{ FIELD_SUB_RECEIVED, AT_MOST, UINT32_MAX },
	{ FIELD_SUB_TRANSMITTED, AT_MOST, UINT32_MAX },
	{ FIELD_SUB_DONE, AT_MOST, UINT32_MAX },
	{ FIELD_SUB_REGISTERED, AT_MOST, MAX_ENUM },
	{ FIELD_SUB_BYTES, AT_MOST, MAX_COUNT },
	{ FIELD_SUB_TRANSFERRED, AT_MOST, MAX_COUNT << 4 },
	{ FIELD_SUB_PEER, AT_MOST_OR_NONE, MAX_RANKS },
	{ FIELD_SUB_RANK, AT_MOST, MAX_RANKS },
};

static const struct rule send_rules[] = {
	{ FIELD_SEND_NET_COMM, POINTER, 0 },	     { FIELD_SEND_RECV_MEM, POINTER, 0 },
	{ FIELD_SEND_NET_DEV, AT_MOST, MAX_DEVICE }, { FIELD_SEND_USES_GDR, AT_MOST, 2 },
	{ FIELD_SEND_BUFFERS, POINTER_OR_NULL, 0 },  { FIELD_SEND_STEP, AT_MOST, MAX_COUNT },
};

static const struct rule receive_rules[] = {
	{ FIELD_RECV_NET_COMM, POINTER, 0 },
	{ FIELD_RECV_NET_DEV, AT_MOST, MAX_DEVICE },
	{ FIELD_RECV_STEP, AT_MOST, MAX_COUNT },
};

/* The members that one look at an object has found wrong. */
struct inspection {
	struct collector *collector;
	bool is_wrong[FIELD_COUNT];
};

/* Of an array, the first word. */
static uint64_t value_of(const struct inspection *inspection, uint64_t object, enum nccl_field id)
{
	struct field field = field_of(inspection->collector, id);
	uint64_t value = 0;

	if (field.size)
		memory_read(&inspection->collector->memory, object + field.offset, &value,
			    MIN(field.size, sizeof(value)));
	return value;
}

/* Gives `holds`, and false for a member that the layout lacks. */
static bool require(struct inspection *inspection, enum nccl_field field, bool holds)
{
	bool is_present = field_of(inspection->collector, field).size;

	inspection->is_wrong[field] |= is_present && !holds;
	return is_present && !inspection->is_wrong[field];
}

static bool is_pointer(uint64_t value)
{
	return value >= 1 << 16 && value < UINT64_C(1) << 57 && value % sizeof(uint32_t) == 0;
}

static bool obeys(const struct rule *rule, uint64_t value, unsigned size)
{
	uint64_t minus_one = size < sizeof(value) ? (UINT64_C(1) << 8 * size) - 1 : UINT64_MAX;

	if (rule->kind == AT_MOST || rule->kind == AT_MOST_OR_NONE)
		return value <= rule->limit ||
		       (rule->kind == AT_MOST_OR_NONE && value == minus_one);
	if (rule->kind == NOT_ZERO)
		return value;
	return is_pointer(value) || (rule->kind == POINTER_OR_NULL && !value);
}

static void apply_rules(struct inspection *inspection, uint64_t object, const struct rule *rules,
			size_t count)
{
	for (const struct rule *rule = rules; rule < rules + count; rule++)
		require(inspection, rule->field,
			obeys(rule, value_of(inspection, object, rule->field),
			      field_of(inspection->collector, rule->field).size));
}

#define APPLY(inspection, object, rules) apply_rules(inspection, object, rules, ARRAY_LEN(rules))

/* Leaves out what was wrong. Gives false, and refutes the layout, if it cannot do without that. */
static bool conclude(const struct inspection *inspection)
{
	struct collector *collector = inspection->collector;
	struct nccl_state *state = &collector->state;

	for (enum nccl_field field = 0; field < FIELD_COUNT; field++) {
		if (!inspection->is_wrong[field])
			continue;
		if (field_is_needed(field)) {
			collector->vetting->refuted_by = field;
			collector->contradicted = state->layout_refuted = true;
			state->layout_confirmed = false;
			return false;
		}
		layout_leave_out(&collector->vetting->image.layout, field);
		state->layout_has_shrunk = true;
	}
	return true;
}

/* ---- Communicators ---- */

static void inspect_channels(struct inspection *inspection, const struct nccl_comm *comm)
{
	static const enum nccl_field peers[] = { FIELD_CHANNEL_RING_NEXT, FIELD_CHANNEL_TREE_UP,
						 FIELD_CHANNEL_NVLS_TREE_UP };
	const struct collector *collector = inspection->collector;
	uint64_t count = value_of(inspection, comm->address, FIELD_COMM_CHANNEL_COUNT);
	uint64_t channel = comm->address + field_of(collector, FIELD_COMM_CHANNELS).offset;
	int size = comm->state.key.size;

	for (size_t i = 0; i < MIN(count, MAX_CHANNELS); i++) {
		for (size_t j = 0; j < ARRAY_LEN(peers); j++) {
			int peer = (int)value_of(inspection, channel, peers[j]);
			bool is_ring = peers[j] == FIELD_CHANNEL_RING_NEXT;

			/* A tree's root has -1, and a ring passes through every rank. */
			require(inspection, peers[j],
				peer < size && peer >= (is_ring ? 0 : -1) &&
					(!is_ring || size == 1 || peer != comm->state.rank));
		}
		channel += field_of(collector, FIELD_CHANNEL).size;
	}
}

/* The `size` bytes at an offset from where a member points; 0 unless that member is plausible. */
static uint64_t pointee(struct inspection *inspection, uint64_t object, enum nccl_field field,
			uint64_t offset, size_t size)
{
	uint64_t value = 0;

	if (require(inspection, field, true))
		memory_read(&inspection->collector->memory,
			    value_of(inspection, object, field) + offset, &value, size);
	return value;
}

static void inspect_proxy(struct inspection *inspection, const struct nccl_comm *comm)
{
	uint64_t proxy = comm->proxy_address;

	APPLY(inspection, proxy, proxy_rules);

	uint64_t family = pointee(inspection, proxy, FIELD_PROXY_ADDRESSES, 0, sizeof(sa_family_t));
	uint64_t name = pointee(inspection, proxy, FIELD_PROXY_NETWORK, 0, sizeof(name));
	require(inspection, FIELD_PROXY_ADDRESSES, family == AF_INET || family == AF_INET6);
	require(inspection, FIELD_PROXY_NETWORK, is_pointer(name & ~UINT64_C(7)));
	require(inspection, FIELD_PROXY_COMM,
		!comm->created_proxy ||
			value_of(inspection, proxy, FIELD_PROXY_COMM) == comm->address);

	uint64_t thread = value_of(inspection, proxy, FIELD_PROXY_THREAD);
	require(inspection, FIELD_PROXY_THREAD,
		!thread || thread != value_of(inspection, proxy, FIELD_PROXY_SERVICE_THREAD));
}

static void inspect_ready_comm(struct inspection *inspection, const struct nccl_comm *comm)
{
	uint64_t address = comm->address;

	APPLY(inspection, address, ready_comm_rules);
	APPLY(inspection, comm->shared, shared_rules);
	inspect_proxy(inspection, comm);
	inspect_channels(inspection, comm);
	require(inspection, FIELD_COMM_ABORT_FLAG,
		pointee(inspection, address, FIELD_COMM_ABORT_FLAG, 0, sizeof(uint32_t)) <= 1);
	if (require(inspection, FIELD_COMM_RANK_TO_NODE, true))
		require(inspection, FIELD_COMM_NODE,
			pointee(inspection, address, FIELD_COMM_RANK_TO_NODE,
				comm->state.rank * sizeof(int),
				sizeof(int)) == (uint64_t)comm->state.node);
}

bool vet_comm(struct collector *collector, struct nccl_comm *comm)
{
	struct vetting *vetting = collector->vetting;
	struct inspection inspection = { .collector = collector };
	bool is_ready = !comm->initializing && !comm->closing;

	if (!vetting || vetting->has_comm || vetting->refuted_by != FIELD_COUNT)
		return !vetting || vetting->refuted_by == FIELD_COUNT;
	APPLY(&inspection, comm->address, any_comm_rules);
	if (is_ready)
		inspect_ready_comm(&inspection, comm);
	/* One that has begun to go meanwhile proves nothing. */
	if (value_of(&inspection, comm->address, FIELD_COMM_START_MAGIC) != COMM_MAGIC ||
	    (is_ready && (value_of(&inspection, comm->address, FIELD_COMM_DESTROY_FLAG) == 1 ||
			  value_of(&inspection, comm->address, FIELD_COMM_FINALIZE_CALLED) == 1)))
		return false;
	if (!conclude(&inspection))
		return false;
	comm->state.has_launched &= field_of(collector, FIELD_COMM_SEQUENCE).size > 0;
	vetting->has_comm = is_ready;
	return true;
}

/* ---- Operations ---- */

/* What changes when a record is reused. */
struct record_mark {
	uint64_t state, op_count, connection, base;
};

static struct record_mark mark_of(const struct inspection *inspection, uint64_t args, uint64_t sub)
{
	struct record_mark mark;

	mark.state = value_of(inspection, args, FIELD_ARGS_STATE);
	mark.op_count = value_of(inspection, args, FIELD_ARGS_OP_COUNT);
	mark.connection = value_of(inspection, sub, FIELD_SUB_CONNECTION);
	mark.base = value_of(inspection, sub, FIELD_SUB_BASE);
	return mark;
}

static void inspect_fifo(struct inspection *inspection, uint64_t resources)
{
	const struct collector *collector = inspection->collector;
	uint64_t flags = value_of(inspection, resources, FIELD_SEND_RECV_MEM);
	struct rule sizes = { FIELD_FIFO_SIZE, AT_MOST_OR_NONE, MAX_COUNT };

	if (!require(inspection, FIELD_SEND_RECV_MEM, true))
		return;
	require(inspection, FIELD_MEM_TAIL,
		value_of(inspection, flags, FIELD_MEM_TAIL) <= MAX_COUNT);
	for (uint64_t i = 0; i < FIFO_STEPS; i++)
		apply_rules(inspection,
			    flags + field_of(collector, FIELD_MEM_FIFO).offset +
				    i * field_of(collector, FIELD_FIFO).size,
			    &sizes, 1);
}

static void inspect_end(struct inspection *inspection, const struct record_mark *mark, bool send)
{
	uint64_t resources = value_of(inspection, mark->connection, FIELD_CONNECTION_RESOURCES);
	enum nccl_field index = send ? FIELD_SEND_INDEX : FIELD_RECV_INDEX;
	enum nccl_field step = send ? FIELD_SEND_STEP : FIELD_RECV_STEP;

	if (!require(inspection, FIELD_CONNECTION_RESOURCES, is_pointer(resources)))
		return;
	if (send) {
		APPLY(inspection, resources, send_rules);
		inspect_fifo(inspection, resources);
	} else {
		APPLY(inspection, resources, receive_rules);
	}
	/* Sends and receives have odd numbers, and connections of their own. */
	require(inspection, index, value_of(inspection, resources, index) == mark->op_count % 2);
	/* An operation starts where its connection is, rounded up. */
	require(inspection, step,
		mark->state == STATE_READY ||
			mark->base <= value_of(inspection, resources, step) + FIFO_STEPS);
}

/* Its last sub is taken, which tries the size of a sub too. */
static void vet_record(struct collector *collector, uint64_t args)
{
	struct inspection inspection = { .collector = collector };
	uint64_t subs = value_of(&inspection, args, FIELD_ARGS_SUB_COUNT);
	uint64_t sub = args + field_of(collector, FIELD_ARGS_SUBS).offset +
		       (subs - 1) * field_of(collector, FIELD_SUB).size;

	if (!subs || subs > MAX_CHANNELS)
		return;

	struct record_mark mark = mark_of(&inspection, args, sub);
	if (!is_pointer(mark.connection) ||
	    value_of(&inspection, mark.connection, FIELD_CONNECTION_TRANSPORT) != TRANSPORT_NET)
		return;

	bool send = value_of(&inspection, mark.connection, FIELD_CONNECTION_SEND);
	if (collector->vetting->has_end[send])
		return;
	APPLY(&inspection, args, args_rules);
	APPLY(&inspection, sub, sub_rules);
	inspect_end(&inspection, &mark, send);

	struct record_mark after = mark_of(&inspection, args, sub);
	if (!memcmp(&mark, &after, sizeof(mark)) &&
	    value_of(&inspection, args, FIELD_ARGS_SUB_COUNT) == subs)
		collector->vetting->has_end[send] = conclude(&inspection);
}

static bool is_vetted(const struct collector *collector, const op_list *ops)
{
	vec_for_each (op, ops)
		if (!collector->vetting->has_end[op->send])
			return false;
	return true;
}

/* The code tells a connection's index from its neighbours least surely, so it is always checked. */
static bool vet_indexes(struct collector *collector, const op_list *ops)
{
	struct inspection inspection = { .collector = collector };
	bool agree = true;

	vec_for_each (op, ops) {
		if (op->finished || op->p2p == op->op_count % 2)
			continue;
		require(&inspection, op->send ? FIELD_SEND_INDEX : FIELD_RECV_INDEX, false);
		agree = false;
	}
	if (!agree)
		conclude(&inspection);
	return agree;
}

void vet_operations(struct collector *collector, struct nccl_proxy *proxy)
{
	static const enum nccl_field lists[] = { FIELD_PROXY_ACTIVE, FIELD_PROXY_RECYCLED };
	struct memory *memory = &collector->memory;

	if (!collector->vetting)
		return;
	for (size_t i = 0; i < ARRAY_LEN(lists) && !is_vetted(collector, &proxy->ops); i++) {
		uint64_t args = memory_field(memory, proxy->address, lists[i]);

		for (int count = 0;
		     args && count < MAX_RECORDS && !is_vetted(collector, &proxy->ops) &&
		     !collector->state.layout_refuted;
		     count++) {
			vet_record(collector, args);
			args = memory_field(memory, args, FIELD_ARGS_NEXT);
		}
	}
	if (!is_vetted(collector, &proxy->ops) || !vet_indexes(collector, &proxy->ops)) {
		proxy->ops.len = 0;
		proxy->state.partial = true;
	}
}

/* ---- The collector's own layout ---- */

void vetting_start(struct collector *collector)
{
	if (collector->image->layout.source != LAYOUT_DERIVED)
		return;
	collector->vetting = xcalloc(1, sizeof(*collector->vetting));
	collector->vetting->image = *collector->image;
	collector->vetting->refuted_by = FIELD_COUNT;
	collector->image = &collector->vetting->image;
	collector->memory.layout = &collector->image->layout;
}

const struct layout *collector_layout(const struct collector *collector)
{
	return &collector->image->layout;
}

struct note collector_derivation(const struct collector *collector)
{
	struct phrase gaps = layout_gaps(collector_layout(collector));

	if (!collector->vetting || collector->state.layout_refuted)
		return (struct note){ 0 };
	return note_new(
		collector->memory.pid, "layout-derived",
		"this build of NCCL %s is not one that ncclbpf knows, so its layout was derived from its code%s%s",
		collector->image->version, *gaps.text ? "; these cannot be seen: " : "", gaps.text);
}

struct note vetting_refutation(const struct collector *collector)
{
	enum nccl_field field = collector->vetting->refuted_by;

	return note_new(
		collector->memory.pid, "layout-refuted",
		"ranks, communicators and waits cannot be read: the memory of %s does not have the layout that was derived from its code%s%s; use a newer ncclbpf, or give its debug information with --debug-file",
		collector->path, field < FIELD_COUNT ? ", at " : "",
		field < FIELD_COUNT ? field_name(field).text : "");
}
