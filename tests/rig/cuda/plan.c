/* From NCCL's work descriptors to lanes of moves, for rings, trees and send/recv. */
#include "common/fail.h"
#include "common/options.h"
#include "cuda/kernel.h"
#include "cuda/library.h"
#include "cuda/memory.h"
#include <fcntl.h>
#include <string.h>

/* Protocol constants. They are macros in NCCL, so DWARF does not have them. */
enum {
	RING_CONN = 0,
	P2P_CONN = 1,
	P2P_PART_ALIGN = 4096,
	MAX_CHANNELS = 64,
};

enum work_type { WORK_P2P, WORK_COLL, WORK_REGISTERED, WORK_BROADCAST };
enum storage { IN_ARGUMENTS, IN_WORK_FIFO };

/* The unit of a collective's chunk size. */
static const size_t grain_bytes[] = { [PROTO_LL] = 16, [PROTO_LL128] = 1920, [PROTO_SIMPLE] = 512 };

/* A descriptor is a whole number of these. */
struct pack {
	char bytes[16];
};

struct planner {
	struct kernel *kernel;
	const bool *specialised;
	enum proto proto;
	const char *name;
	enum link_fault fault;
	int channel_index;
	const void *channel;
	struct batch *batch;
};

/* One channel's share of a collective. Positions and sizes are in bytes. */
struct ring {
	struct planner *planner;
	void *from_prev, *to_next; /* connections */
	enum link_fault fault;
	int ranks, index, root;
	const int *order; /* the ranks around the ring, starting with this one */
	const char *in;
	char *out;
	size_t block, position, end, chunk; /* `block` is one rank's whole buffer */
	int slices;			    /* to a chunk; also the FIFO slots to a slice */
};

static void add_move(struct planner *planner, const void *key, struct move move)
{
	struct lane *found = NULL;
	vec_for_each (lane, &planner->batch->lanes)
		if (lane->key == key)
			found = lane;
	if (!found) {
		found = vec_push(&planner->batch->lanes);
		found->key = key;
	}
	*vec_push(&found->moves) = move;
}

/* Starts an operation on the connections of this move, whose chunks have `steps` steps. */
static void add_start(struct planner *planner, const void *key, struct move move, int steps)
{
	move.aligns = true;
	move.steps = steps;
	if (move.proto == PROTO_SIMPLE)
		add_move(planner, key, move);
}

/* --hidden-fifo counts on where NCCL puts a FIFO's sizes, so it is checked for each connection. */
static void check_hidden(const void *slots)
{
	int fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
	char byte;

	if (pread(fd, &byte, 1, (uintptr_t)slots) == 1)
		die("--hidden-fifo does not hide the FIFO of this NCCL");
	close(fd);
}

static void *connection(const struct planner *planner, int peer, enum direction direction,
			int index)
{
	const struct layout *l = planner->kernel->layout;
	void **peers = field_pointer(planner->channel, l->channel.peers);
	char *conn = (char *)field_address(peers[peer], l->peer[direction]) + index * l->conn.size;

	if (options.hidden_fifo)
		check_hidden(field_pointer(conn, l->conn.slots));
	return conn;
}

static enum link_fault fault_towards(const struct planner *planner, int peer)
{
	bool chosen = (options.link_peer < 0 || options.link_peer == peer) &&
		      (options.link_channel < 0 || options.link_channel == planner->channel_index);
	return chosen ? planner->fault : LINK_FINE;
}

static size_t clamp_length(size_t start, size_t length, size_t end)
{
	return start < end ? MIN(length, end - start) : 0;
}

/* Adds one chunk's slices. Empty ones are sent too: the proxy counts on them. */
static void add_chunk(const struct ring *ring, bool receives, bool sends, const char *in, char *out,
		      size_t bytes)
{
	struct planner *planner = ring->planner;
	const struct kernel *kernel = planner->kernel;

	size_t fifo_bytes = kernel_fifo_bytes(kernel, planner->proto);
	size_t align = 16 * type_facts[kernel->type].size;
	size_t slice = MAX(roundup(howmany(bytes, ring->slices), align),
			   fifo_bytes / FIFO_SLOTS * ring->slices / 32);

	for (size_t at = 0; at < ring->slices * slice; at += slice)
		add_move(planner, planner->channel,
			 (struct move){
				 .recv = { receives ? ring->from_prev : NULL },
				 .send = { sends ? ring->to_next : NULL },
				 .proto = planner->proto,
				 .in = in ? in + at : NULL,
				 .out = out ? out + at : NULL,
				 .bytes = clamp_length(at, slice, bytes),
				 .steps = ring->slices,
				 .fault = { ring->fault },
			 });
}

/* Each round takes one chunk per rank twice around the ring: to sum it, then to spread it. */
static void plan_all_reduce(struct ring *r)
{
	int n = r->ranks;
	for (; r->position < r->end; r->position += n * r->chunk) {
		r->chunk = MIN(r->chunk, roundup(howmany(r->end - r->position, n), 16));
		for (int hop = 0; hop < 2 * n - 1; hop++) {
			size_t at = r->position + (r->index + 2 * n - 1 - hop) % n * r->chunk;
			add_chunk(r, hop > 0, hop < 2 * n - 2, hop < n ? r->in + at : NULL,
				  hop >= n - 1 ? r->out + at : NULL,
				  clamp_length(at, r->chunk, r->end));
		}
	}
}

static void plan_all_gather(struct ring *r)
{
	int n = r->ranks;
	for (size_t at = r->position; at < r->end; at += r->chunk)
		for (int hop = 0; hop < n; hop++)
			add_chunk(r, hop > 0, hop < n - 1, hop ? NULL : r->in + at,
				  r->out + r->order[(n - hop) % n] * r->block + at,
				  clamp_length(at, r->chunk, r->end));
}

static void plan_reduce_scatter(struct ring *r)
{
	int n = r->ranks;
	for (size_t at = r->position; at < r->end; at += r->chunk)
		for (int hop = 0; hop < n; hop++)
			add_chunk(r, hop > 0, hop < n - 1,
				  r->in + r->order[n - 1 - hop] * r->block + at,
				  hop == n - 1 ? r->out + at : NULL,
				  clamp_length(at, r->chunk, r->end));
}

static void plan_broadcast(struct ring *r)
{
	bool first = r->order[0] == r->root, last = r->order[1] == r->root;
	for (size_t at = r->position; at < r->end; at += r->chunk)
		add_chunk(r, !first, !last, first ? r->in + at : NULL, r->out + at,
			  clamp_length(at, r->chunk, r->end));
}

static void plan_reduce(struct ring *r)
{
	bool first = r->order[r->ranks - 1] == r->root, last = r->order[0] == r->root;
	for (size_t at = r->position; at < r->end; at += r->chunk)
		add_chunk(r, !first, !last, r->in + at, last ? r->out + at : NULL,
			  clamp_length(at, r->chunk, r->end));
}

/*
 * Chunks are summed on their way up, and spread on their way down. As in NCCL's runTreeSplit(), the
 * two directions have their own threads, except at the root.
 */
static void plan_tree(struct ring *r)
{
	struct planner *planner = r->planner;
	const struct layout *l = planner->kernel->layout;
	const int *children = field_address(planner->channel, l->channel.down);
	int parent = field_get(planner->channel, l->channel.up);
	struct move up = { .proto = planner->proto, .steps = 1 }, down = up;

	for (int i = 0; i < MAX_FAN && children[i] >= 0; i++) {
		up.recv[i] = connection(planner, children[i], RECV, RING_CONN);
		down.send[i] = connection(planner, children[i], SEND, RING_CONN);
		down.fault[i] = fault_towards(planner, children[i]);
	}
	if (parent >= 0) {
		up.send[0] = connection(planner, parent, SEND, RING_CONN);
		up.fault[0] = fault_towards(planner, parent);
		down.recv[0] = connection(planner, parent, RECV, RING_CONN);
	} else {
		memcpy(down.recv, up.recv, sizeof(up.recv));
	}
	if (parent >= 0)
		add_start(planner, children, up, 1);
	add_start(planner, planner->channel, down, 1);
	for (size_t at = r->position; at < r->end; at += r->chunk) {
		up.bytes = down.bytes = clamp_length(at, r->chunk, r->end);
		up.in = r->in + at;
		down.out = r->out + at;
		if (parent >= 0)
			add_move(planner, children, up);
		else
			down.in = up.in;
		add_move(planner, planner->channel, down);
	}
}

static const struct collective {
	const char *in_kernel_name;
	void (*plan)(struct ring *ring);
	int slices;
} collectives[] = {
	{ "_TREE", plan_tree, 1 },
	{ "_AllReduce_", plan_all_reduce, 2 },
	{ "_AllGather_", plan_all_gather, 2 },
	{ "_ReduceScatter_", plan_reduce_scatter, 2 },
	{ "_Broadcast_", plan_broadcast, 1 },
	{ "_Reduce_", plan_reduce, 1 },
};

static const struct collective *collective_of(const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(collectives); i++)
		if (strstr(name, collectives[i].in_kernel_name))
			return &collectives[i];
	die("kernel %s is not modelled", name);
}

/* Kernels that only copy have no type in their names, and count in bytes. */
static enum type type_of(const char *name)
{
	for (enum type type = 0; type < TYPES; type++)
		if (strstr(name, type_facts[type].in_kernel_name))
			return type;
	return INT8;
}

static struct ring ring_of(struct planner *planner, int slices)
{
	const struct layout *l = planner->kernel->layout;
	int prev = field_get(planner->channel, l->channel.prev);
	int next = field_get(planner->channel, l->channel.next);

	return (struct ring){
		.planner = planner,
		.from_prev = connection(planner, prev, RECV, RING_CONN),
		.to_next = connection(planner, next, SEND, RING_CONN),
		.fault = fault_towards(planner, next),
		.ranks = field_get(planner->kernel->comm, l->comm.ranks),
		.index = field_get(planner->channel, l->channel.index),
		.order = field_pointer(planner->channel, l->channel.order),
		.slices = planner->proto == PROTO_SIMPLE ? slices : 1,
	};
}

static void start_ring(const struct ring *r)
{
	struct move both = { .recv = { r->from_prev },
			     .send = { r->to_next },
			     .proto = r->planner->proto };

	add_start(r->planner, r->planner->channel, both, r->slices * r->slices);
}

static void plan_collective(struct planner *planner, const void *work)
{
	const struct kernel *kernel = planner->kernel;
	const struct layout *l = kernel->layout;
	const struct collective *collective = collective_of(planner->name);
	struct ring ring = ring_of(planner, collective->slices);

	ring.root = field_get(work, l->coll.root);
	ring.in = field_pointer(work, l->coll.in);
	ring.out = field_pointer(work, l->coll.out);

	/* The first, the middle and the last channels have their own sizes. */
	int first = field_get(work, l->coll.first), last = field_get(work, l->coll.last);
	for (int channel = first; channel <= last; channel++) {
		int kind = channel == first ? 0 : channel == last ? 2 : 1;
		size_t bytes = field_get(work, l->coll.count[kind]) * type_facts[kernel->type].size;
		if (channel == planner->channel_index) {
			ring.position = ring.block;
			ring.end = ring.position + bytes;
			ring.chunk =
				field_get(work, l->coll.grains[kind]) * grain_bytes[planner->proto];
		}
		ring.block += bytes;
	}
	if (collective->plan != plan_tree)
		start_ring(&ring);
	collective->plan(&ring);
}

/* AllGatherV: broadcasts from several roots share the ring, and each sends one chunk in turn. */
static void plan_broadcasts(struct planner *planner, const char *works, size_t count)
{
	const struct layout *l = planner->kernel->layout;
	struct ring ring = ring_of(planner, 1);

	start_ring(&ring);
	for (size_t turn = 0, busy = count; busy; turn++) {
		busy = 0;
		for (size_t i = 0; i < count; i++) {
			const char *work = works + i * l->broadcast.size;
			const char *in = field_pointer(work, l->broadcast.in);
			char *out = field_pointer(work, l->broadcast.out);
			int hops = field_get(work, l->broadcast.hops); /* from its root to here */
			size_t chunk = field_get(work, l->broadcast.chunk), at = turn * chunk;
			size_t bytes = clamp_length(at, chunk, field_get(work, l->broadcast.bytes));

			if (bytes)
				add_chunk(&ring, hops > 0, hops < ring.ranks - 1,
					  hops ? NULL : in + at, out + at, bytes);
			busy += bytes > 0;
		}
	}
}

/* Chunk sizes come as tiny floats: 5 bits of exponent, 3 of mantissa. */
static size_t unpack_size(unsigned code)
{
	return code < 8 ? code : (size_t)(8 + code % 8) << (code / 8 - 1);
}

static void plan_p2p_side(struct planner *planner, const void *work, enum direction direction,
			  size_t part)
{
	const struct layout *l = planner->kernel->layout;
	const struct p2p_side *side = &l->p2p.side[direction];
	size_t parts = field_get(work, side->parts), bytes = field_get(work, side->bytes);
	if (part >= parts)
		return;

	size_t share = roundup(howmany(bytes, parts), P2P_PART_ALIGN);
	size_t at = part * share, end = MIN(at + share, bytes);
	char *user = field_pointer(work, side->address);
	int peer = field_get(work, side->peer);
	if (peer == (int)field_get(planner->kernel->comm, l->comm.rank)) {
		char *out = field_pointer(work, l->p2p.side[RECV].address);
		if (direction == SEND)
			add_move(planner, out,
				 (struct move){ .in = user + at,
						.out = out + at,
						.bytes = clamp_length(at, share, end) });
		return;
	}

	enum proto proto = field_get(work, side->ll) ? PROTO_LL : PROTO_SIMPLE;
	void *conn = connection(planner, peer, direction, P2P_CONN);
	size_t chunk = unpack_size(field_get(work, side->chunk));
	struct move move = { .proto = proto,
			     .steps = 1,
			     .fault = { fault_towards(planner, peer) } };

	*(direction == SEND ? move.send : move.recv) = conn;
	add_start(planner, conn, move, 1);
	do {
		move.bytes = clamp_length(at, chunk, end);
		if (direction == SEND)
			move.in = user + at;
		else
			move.out = user + at;
		add_move(planner, conn, move);
	} while ((at += chunk) < end);
}

static void plan_p2p(struct planner *planner, const void *work)
{
	const struct layout *l = planner->kernel->layout;

	/* Versions number a message's parts differently, but agree for up to two channels. */
	size_t channels = field_get(work, l->p2p.channels);
	if (channels < 1 || channels > 2)
		die("send/recv over %zu channels is not modelled", channels);
	size_t part = (planner->channel_index - field_get(work, l->p2p.base)) % channels;
	plan_p2p_side(planner, work, RECV, part);
	plan_p2p_side(planner, work, SEND, part);
}

/*
 * A kernel's name always ends in LL. Its batch says which device function it calls; those are
 * numbered in the order LL, LL128, Simple, and only the first is marked as specialised.
 */
static enum proto proto_of(const struct planner *planner, size_t function)
{
	for (enum proto proto = PROTO_LL; proto <= PROTO_SIMPLE && proto <= function; proto++)
		if (planner->specialised[function - proto])
			return proto;
	die("device function %zu of %s is not modelled", function, planner->name);
}

static size_t work_size(const struct layout *l, enum work_type type)
{
	const size_t sizes[] = { [WORK_P2P] = l->p2p.size,
				 [WORK_COLL] = l->coll.size,
				 [WORK_BROADCAST] = l->broadcast.size };

	if (type >= ARRAY_LEN(sizes) || !sizes[type])
		die("work type %d is not modelled", type);
	return sizes[type];
}

/* Descriptors follow the kernel's arguments if they fit there. The work FIFO wraps around. */
static const char *work_at(const struct layout *l, const char *args, uint32_t offset)
{
	if (field_get(args, l->args.storage) == IN_ARGUMENTS)
		return args + offset;
	return (char *)field_pointer(args, l->args.works) +
	       (offset & field_get(args, l->args.mask));
}

static int count_own_works(const struct planner *planner, enum work_type type, const char *works,
			   size_t count)
{
	const struct layout *l = planner->kernel->layout;
	struct field first_channel = type == WORK_P2P ? l->p2p.base : l->coll.first;
	int own = 0;

	if (type == WORK_BROADCAST)
		return planner->channel_index ? 0 : count;
	for (size_t i = 0; i < count; i++)
		own += (int)field_get(works + i * work_size(l, type), first_channel) ==
		       planner->channel_index;
	return own;
}

/* Plans the batch at `header`, with the headers that extend it. Gives the next batch, or NULL. */
static const char *plan_batch(struct planner *planner, const char *args, const char *header)
{
	const struct layout *l = planner->kernel->layout;
	enum work_type type = field_get(header, l->batch.type);
	size_t size = work_size(l, type);
	size_t count = 0;
	VEC(struct pack) works = { 0 };

	planner->batch->collective = field_get(header, l->batch.collective);
	if (type != WORK_P2P)
		planner->proto = proto_of(planner, field_get(header, l->batch.function));
	for (bool extended = true; extended && header;) {
		size_t jump = field_get(header, l->batch.next);

		for (uint64_t set = field_get(header, l->batch.members); set; set &= set - 1) {
			uint32_t start =
				field_get(header, l->batch.base) + __builtin_ctzll(set) * size;
			for (size_t i = 0; i < size; i += sizeof(struct pack))
				memcpy(vec_push(&works), work_at(l, args, start + i),
				       sizeof(struct pack));
			planner->batch->work_end = start + size;
			count++;
		}
		extended = field_get(header, l->batch.extended);
		header = jump ? header + jump * l->batch.size : NULL;
	}

	const char *first = (char *)works.items;
	planner->batch->counted = count_own_works(planner, type, first, count);
	if (type == WORK_BROADCAST)
		plan_broadcasts(planner, first, count);
	else
		for (size_t i = 0; i < count; i++)
			(type == WORK_P2P ? plan_p2p : plan_collective)(planner, first + i * size);
	vec_free(&works);
	return header;
}

/* Without DWARF of its own: the channels fill the rest of the communicator's allocation. */
static size_t channel_size(const struct layout *l, const char *comm)
{
	const char *channels = field_pointer(comm, l->comm.channels);

	return l->channel.size ?: (size_t)(comm + memory_size(comm) - channels) / MAX_CHANNELS;
}

struct kernel *kernel_plan(const void *stub, const void *args, enum link_fault fault)
{
	const struct library *library = library_at(stub);
	const struct layout *l = &library->layout;
	struct kernel *kernel = xcalloc(1, sizeof(*kernel));
	struct planner planner = { .kernel = kernel,
				   .specialised = (bool *)(library->base + library->specialised),
				   .name = library_kernel_name(library, stub),
				   .fault = fault };

	kernel->layout = l;
	kernel->comm = field_pointer(args, l->args.comm);
	kernel->type = type_of(planner.name);
	kernel->uses_work_fifo = field_get(args, l->args.storage) == IN_WORK_FIFO;

	const char *channels = field_pointer(kernel->comm, l->comm.channels);
	for (uint64_t set = field_get(args, l->args.channels); set; set &= set - 1) {
		const char *header =
			(char *)args + l->args.size + kernel->blocks.len * l->batch.size;
		struct block *block = vec_push(&kernel->blocks);

		block->channel = planner.channel_index = __builtin_ctzll(set);
		planner.channel = channels + block->channel * channel_size(l, kernel->comm);
		while (header) {
			planner.batch = vec_push(&block->batches);
			header = plan_batch(&planner, args, header);
		}
	}
	return kernel;
}
