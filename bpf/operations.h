/* Network operations: one for each channel, peer and direction, from posted to finished. */
#pragma once
#include "bpf/fields.h"
#include "bpf/keyed_stats.h"

/* The first values of ncclPattern_t, and others that are the same in every version. */
enum { PATTERN_RING, PATTERN_RING_TWICE, PATTERN_LAST_PIPELINE = 3, PATTERN_LAST_TREE = 6 };
enum { NCCL_TREE, NCCL_RING };
enum { PROTOCOL_LL };

struct pending {
	__u64 posted_ns;
	__u64 share;	   /* of a collective: this channel's bytes of the user's buffer */
	__u64 transferred; /* before the operation, where NCCL keeps a running sum */
	__u32 window;
	__u32 chunks; /* a loop: in a ring, the number of ranks */
};

/* Least recently used: operations that fail, or finish between windows, leave theirs behind. */
HASH(pending_ops, BPF_MAP_TYPE_LRU_HASH, struct pending_key, struct pending, MAX_PENDING_OPS);

static __always_inline __u64 sub_address(const struct control *control, __u64 args, __u32 index)
{
	return args + control->offsets[AT_ARGS_SUBS] + (__u64)index * control->sub_size;
}

static __noinline void on_op_posted(const struct hit *hit)
{
	const struct control *control = hit->control;
	__u64 loop, chunk;
	struct pending_key key = { .args = argument(hit->registers, 1),
				   .tracee = hit->site->tracee };
	struct pending pending = { .window = hit->window };

	if (!control->sub_size)
		return;

	struct object op = object_copy(hit, argument(hit->registers, 0), SPAN_POST);
	if (!take_field(&key.connection, &op, POST_CONNECTION))
		return;
	if (take_field(&pending.share, &op, POST_CHANNEL_SIZE) && pending.share &&
	    take_field(&loop, &op, POST_LOOP_SIZE) && take_field(&chunk, &op, POST_CHUNK_SIZE) &&
	    chunk)
		pending.chunks = loop / chunk;
	if (control->transferred_grows)
		read_field(&pending.transferred, control,
			   sub_address(control, key.args, argument(hit->registers, 2)),
			   SUB_TRANSFERRED);
	pending.posted_ns = bpf_ktime_get_ns();

	/* NCCL reuses its records, and an update of this kind of map costs three look-ups. */
	struct pending *known = bpf_map_lookup_elem(&pending_ops, &key);
	if (known)
		*known = pending;
	else
		bpf_map_update_elem(&pending_ops, &key, &pending, BPF_ANY);
}

/* NCCL keeps no byte count, so the payload follows from the channel's share and the pattern. */
static __always_inline __u64 collective_bytes(const struct pending *pending, __u8 pattern)
{
	if (!pending->chunks || pattern > PATTERN_LAST_TREE)
		return NO_SIZE;
	if (pattern == PATTERN_RING) /* the share is of one rank's part; all others' pass by */
		return pending->share * (pending->chunks - 1);
	if (pattern == PATTERN_RING_TWICE)
		return 2 * pending->share * (pending->chunks - 1) / pending->chunks;
	return pending->share;
}

/* Every step but the last is full. LL sends a flag for each word of data. */
static __always_inline __u64 send_recv_bytes(const struct object *sub,
					     const struct pending *pending, __u8 protocol)
{
	__u64 bytes, transferred;
	__u32 steps, registered;

	if (!take_field(&bytes, sub, SUB_BYTES) || !take_field(&steps, sub, SUB_STEPS))
		return NO_SIZE;
	if (steps > 1 && !(take_field(&registered, sub, SUB_REGISTERED) && registered)) {
		if (!take_field(&transferred, sub, SUB_TRANSFERRED))
			return NO_SIZE;
		if (!sub->control->transferred_grows)
			bytes = (steps - 1) * bytes + transferred;
		else if (pending->posted_ns)
			bytes = transferred - pending->transferred;
		else
			return NO_SIZE;
	}
	return protocol == PROTOCOL_LL ? bytes / 2 : bytes;
}

static __always_inline __u8 algorithm_of(const struct object *args, __u8 pattern)
{
	__u8 algorithm;

	if (pattern <= PATTERN_LAST_TREE)
		return pattern <= PATTERN_LAST_PIPELINE ? NCCL_RING : NCCL_TREE;
	return take_field(&algorithm, args, ARGS_ALGORITHM) ? algorithm : UNKNOWN_NUMBER;
}

/* Fills in what all of an operation's subs have in common. False if it cannot be read. */
static __always_inline int describe_op(const struct hit *hit, __u64 address,
				       struct timeline_work *work, __u8 *pattern)
{
	struct object args = object_copy(hit, address, SPAN_ARGS);
	__u64 op_count;

	if (!take_field(&op_count, &args, ARGS_OP_COUNT))
		return 0;
	take_field(&work->key.protocol, &args, ARGS_PROTOCOL);
	take_field(pattern, &args, ARGS_PATTERN);
	work->key.algorithm = op_count & 1 ? ALGORITHM_SEND_RECV : algorithm_of(&args, *pattern);
	work->op_count = op_count >> 1;
	work->counts = op_count & 1 ? 0 : COUNTS_OPERATIONS;
	if (timeline_bytes && !take_field(&work->function, &args, ARGS_FUNCTION))
		work->function = UNKNOWN_NUMBER;
	return 1;
}

static __noinline void on_op_done(const struct hit *hit)
{
	const struct control *control = hit->control;
	struct timeline_work work = { .event.type = TIMELINE_OP, .event.window = hit->window };
	struct pending_key id = { .args = argument(hit->registers, 1),
				  .tracee = hit->site->tracee };
	struct stats_key *key = &work.key;
	struct pending pending = { 0 };
	__u8 pattern = 0;

	hit->thread->ops++;
	if (!control->sub_size)
		return;
	work.event.time_ns = bpf_ktime_get_ns();

	int is_described = describe_op(hit, id.args, &work, &pattern);
	struct object sub = object_copy(
		hit, sub_address(control, id.args, argument(hit->registers, 0)), SPAN_SUB);
	if (!is_described || !take_field(&id.connection, &sub, SUB_CONNECTION) ||
	    !read_field(&key->send, control, id.connection, CONNECTION_SEND)) {
		count_loss(hit->control, LOSS_UNREADABLE);
		return;
	}
	struct pending *posted = bpf_map_lookup_elem(&pending_ops, &id);
	if (posted && posted->window == hit->window) {
		pending = *posted;
		posted->window = 0; /* NCCL reuses the record, so the entry will be needed again */
	}

	key->kind = KEY_PEER;
	if (!take_field(&key->peer, &sub, SUB_PEER))
		key->peer = -1;
	if (!take_field(&key->rank, &sub, SUB_RANK))
		key->rank = -1;
	work.bytes = work.counts & COUNTS_OPERATIONS
			     ? collective_bytes(&pending, pattern)
			     : send_recv_bytes(&sub, &pending, key->protocol);

	struct keyed_stats *stats = stats_for(hit, key, PEER_DETAIL);
	if (stats) {
		if (work.bytes != NO_SIZE)
			add_size(stats, work.bytes);
		if (pending.posted_ns)
			add_duration(stats, work.event.time_ns - pending.posted_ns);
		count_in(stats);
	}
	if (timeline_bytes) {
		__u32 channel;

		work.posted_ns = pending.posted_ns;
		take_field(&channel, &sub, SUB_CHANNEL);
		work.channel = channel;
		emit_timeline(hit->thread, hit->control, &work.event, sizeof(work));
	}
}
