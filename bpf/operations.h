/* Network operations: one for each channel, peer and direction, from posted to finished. */
#pragma once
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
	__u64 op = argument(hit->registers, 0), loop, chunk;
	struct pending_key key = { .args = argument(hit->registers, 1),
				   .tracee = hit->site->tracee };
	struct pending pending = { .window = hit->window };

	if (!control->sub_size || !read_field(&key.connection, control, op, POST_CONNECTION))
		return;
	if (read_field(&pending.share, control, op, POST_CHANNEL_SIZE) && pending.share &&
	    read_field(&loop, control, op, POST_LOOP_SIZE) &&
	    read_field(&chunk, control, op, POST_CHUNK_SIZE) && chunk)
		pending.chunks = loop / chunk;
	if (control->transferred_grows)
		read_field(&pending.transferred, control,
			   sub_address(control, key.args, argument(hit->registers, 2)),
			   SUB_TRANSFERRED);
	pending.posted_ns = bpf_ktime_get_ns();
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
static __always_inline __u64 send_recv_bytes(const struct control *control, __u64 sub,
					     const struct pending *pending, __u8 protocol)
{
	__u64 bytes, transferred;
	__u32 steps, registered;

	if (!read_field(&bytes, control, sub, SUB_BYTES) ||
	    !read_field(&steps, control, sub, SUB_STEPS))
		return NO_SIZE;
	if (steps > 1 && !(read_field(&registered, control, sub, SUB_REGISTERED) && registered)) {
		if (!read_field(&transferred, control, sub, SUB_TRANSFERRED))
			return NO_SIZE;
		if (!control->transferred_grows)
			bytes = (steps - 1) * bytes + transferred;
		else if (pending->posted_ns)
			bytes = transferred - pending->transferred;
		else
			return NO_SIZE;
	}
	return protocol == PROTOCOL_LL ? bytes / 2 : bytes;
}

static __always_inline __u8 algorithm_of(const struct control *control, __u64 args, __u8 pattern)
{
	__u8 algorithm;

	if (pattern <= PATTERN_LAST_TREE)
		return pattern <= PATTERN_LAST_PIPELINE ? NCCL_RING : NCCL_TREE;
	return read_field(&algorithm, control, args, ARGS_ALGORITHM) ? algorithm : UNKNOWN_NUMBER;
}

static __noinline void on_op_done(const struct hit *hit)
{
	const struct control *control = hit->control;
	struct timeline_work work = { .event.type = TIMELINE_OP, .event.window = hit->window };
	struct pending_key id = { .args = argument(hit->registers, 1),
				  .tracee = hit->site->tracee };
	__u64 sub = sub_address(control, id.args, argument(hit->registers, 0)), op_count;
	struct stats_key *key = &work.key;
	struct pending pending = { 0 };
	__u8 pattern;

	hit->thread->ops++;
	if (!control->sub_size)
		return;
	work.event.time_ns = bpf_ktime_get_ns();
	if (!read_field(&id.connection, control, sub, SUB_CONNECTION) ||
	    !read_field(&key->send, control, id.connection, CONNECTION_SEND) ||
	    !read_field(&op_count, control, id.args, ARGS_OP_COUNT)) {
		count_loss(hit->control, LOSS_UNREADABLE);
		return;
	}
	struct pending *posted = bpf_map_lookup_elem(&pending_ops, &id);
	if (posted && posted->window == hit->window) {
		pending = *posted;
		posted->window = 0; /* NCCL reuses the record, so the entry will be needed again */
	}

	key->kind = KEY_PEER;
	if (!read_field(&key->peer, control, sub, SUB_PEER))
		key->peer = -1;
	if (!read_field(&key->rank, control, sub, SUB_RANK))
		key->rank = -1;
	read_field(&key->protocol, control, id.args, ARGS_PROTOCOL);
	if (op_count & 1) {
		key->algorithm = ALGORITHM_SEND_RECV;
		work.bytes = send_recv_bytes(control, sub, &pending, key->protocol);
	} else {
		read_field(&pattern, control, id.args, ARGS_PATTERN);
		key->algorithm = algorithm_of(control, id.args, pattern);
		work.bytes = collective_bytes(&pending, pattern);
	}

	struct keyed_stats *stats = stats_for(hit, key, PEER_DETAIL);
	if (stats) {
		if (work.bytes != NO_SIZE)
			add_size(stats, work.bytes);
		if (pending.posted_ns)
			add_duration(stats, work.event.time_ns - pending.posted_ns);
		count_in(stats);
	}
	if (timeline_bytes) {
		__u8 function;
		__u32 channel;

		work.posted_ns = pending.posted_ns;
		read_field(&channel, control, sub, SUB_CHANNEL);
		work.channel = channel;
		work.op_count = op_count >> 1;
		work.counts = op_count & 1 ? 0 : COUNTS_OPERATIONS;
		work.function = read_field(&function, control, id.args, ARGS_FUNCTION)
					? function
					: UNKNOWN_NUMBER;
		emit_timeline(hit->thread, hit->control, &work.event, sizeof(work));
	}
}
