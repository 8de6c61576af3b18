/* Calls of the public collectives and of send and receive. */
#pragma once
#include "bpf/fields.h"
#include "bpf/keyed_stats.h"

static const struct signature {
	__s8 count, type, comm; /* argument numbers */
	__u8 per_rank;
} signatures[COLLECTIVE_COUNT] = {
#define X(id, name, count, type, comm, per_rank) { count, type, comm, per_rank },
	COLLECTIVES(X)
#undef X
};

/* By ncclDataType_t. */
static const __u8 type_sizes[] = { 1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1 };

/* NCCL's ncclFunc_t for the collectives that it numbers, else UNKNOWN_NUMBER. */
static __always_inline __u8 numbered_function(__u8 collective)
{
	switch (collective) {
	case COLLECTIVE_BROADCAST:
		return 0;
	case COLLECTIVE_REDUCE:
		return 1;
	case COLLECTIVE_ALL_GATHER:
		return 2;
	case COLLECTIVE_REDUCE_SCATTER:
		return 3;
	case COLLECTIVE_ALL_REDUCE:
		return 4;
	default:
		return UNKNOWN_NUMBER;
	}
}

/* Communicators that share a proxy share its count, which then tells no call from another. */
static __always_inline void add_op_count(struct timeline_work *work, const struct control *control,
					 __u64 comm)
{
	__u64 proxy, shared;
	__u32 users;

	if (!read_field(&proxy, control, comm, COMM_PROXY) ||
	    !read_field(&users, control, proxy, PROXY_USERS))
		return;
	if (users > 1)
		work->counts |= COUNTS_SHARED;
	else if (read_field(&shared, control, comm, COMM_SHARED) &&
		 read_field(&work->op_count, control, shared, SHARED_COLL_OP_COUNT))
		work->counts |= COUNTS_OPERATIONS;
}

/* A communicator keeps them for life, so the stats of its own calls remember where they are. */
static __always_inline __u64 shared_resources(const struct hit *hit, struct keyed_stats *stats,
					      __u64 comm)
{
	__u64 shared;

	if (stats && stats->comm == comm && stats->shared)
		return stats->shared;
	read_field(&shared, hit->control, comm, COMM_SHARED);
	if (stats && stats->key.comm) {
		stats->comm = comm;
		stats->shared = shared;
	}
	return shared;
}

/* As in output(). Asking how full the ring is costs a helper, so only some calls do. */
static __always_inline __u64 wakeup_for_call(struct thread_slot *thread)
{
	enum { CALLS_FOR_A_LOOK = 32 };

	return ++thread->calls % CALLS_FOR_A_LOOK ||
			       bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < EVENT_RING_BYTES / 4
		       ? BPF_RB_NO_WAKEUP
		       : BPF_RB_FORCE_WAKEUP;
}

/* Sends the call out with its place in the communicator's order, for the ranks to be compared. */
static __always_inline void report_call(const struct hit *hit, struct timeline_work *work,
					struct keyed_stats *stats, __u64 comm, __u64 count)
{
	const struct stats_key *key = &work->key;
	struct call_event call;
	__u8 function = numbered_function(key->collective);
	__u32 graph_plans;

	__builtin_memset(&call, 0, sizeof(call));
	if (function == UNKNOWN_NUMBER ||
	    !read_field(&call.launched, hit->control, comm + 8 * function, COMM_SEQUENCE) ||
	    !read_field(&graph_plans, hit->control, shared_resources(hit, stats, comm),
			SHARED_GRAPH_PLANS))
		return;
	call.event = (struct event){ EVENT_CALL, key->tracee, key->comm };
	call.count = count;
	call.rank = key->rank;
	call.function = function;
	call.type = key->type;
	call.graphed = graph_plans != 0;
	if (bpf_ringbuf_output(&events, &call, sizeof(call), wakeup_for_call(hit->thread)))
		count_loss(hit->control, LOSS_RING);
	if (timeline_bytes) {
		work->launched = call.launched;
		work->function = function;
		work->counts = COUNTS_LAUNCHES | (call.graphed ? COUNTS_GRAPHED : 0);
	}
}

/* RCCL builds some collectives from its own public calls. Its sites have the entry's stack. */
static __always_inline int is_own_call(const struct hit *hit)
{
	__u64 caller = 0, size = hit->control->own_code_size;

	if (!size)
		return 0;
#ifdef LINK_REGISTER
	caller = LINK_REGISTER(hit->registers);
#else
	bpf_probe_read_user(&caller, sizeof(caller), (void *)hit->registers->sp);
#endif
	return caller - hit->control->own_code < size;
}

/* NCCL does not number these, so only their times show which rank the others wait for. */
static __always_inline void time_exchange(struct keyed_stats *stats)
{
	__u64 now = bpf_ktime_get_ns();

	if (now > stats->called_ns + CALL_PAUSE_NS)
		stats->resumed_ns = now;
	store_release(&stats->called_ns, now);
}

static __noinline void on_collective(const struct hit *hit)
{
	__u64 collective = hit->site->detail;

	if (is_own_call(hit))
		return;
	barrier_var(collective);
	if (collective >= COLLECTIVE_COUNT)
		return;
	const struct signature *signature = &signatures[collective];
	struct timeline_work work = { .event.type = TIMELINE_CALL, .bytes = NO_SIZE };
	struct stats_key *key = &work.key;
	__u64 comm = argument(hit->registers, signature->comm);
	__u64 type = (__u32)argument(hit->registers, signature->type);
	__u64 count = signature->count < 0 ? 0 : argument(hit->registers, signature->count);
	__u32 ranks = 0;

	key->kind = KEY_CALLS;
	key->collective = collective == COLLECTIVE_BCAST ? COLLECTIVE_BROADCAST : collective;
	key->type = type < UNKNOWN_NUMBER ? type : UNKNOWN_NUMBER;
	key->peer = -1;

	struct object identity = object_copy(hit, comm, SPAN_COMM);
	if (take_field(&key->rank, &identity, COMM_RANK)) {
		take_field(&key->comm, &identity, COMM_HASH);
		take_field(&ranks, &identity, COMM_RANKS);
	} else {
		key->rank = -1;
	}
	/* As nccl-tests counts it: the larger of the rank's two buffers. */
	barrier_var(type);
	if (type < sizeof(type_sizes) && signature->count >= 0 && (ranks || !signature->per_rank))
		work.bytes = count * type_sizes[type] * (signature->per_rank ? ranks : 1);

	struct keyed_stats *stats = stats_for(hit, key, COMM_DETAIL);
	if (stats) {
		if (!stats->count)
			wake_tracer(EVENT_COMM, key->tracee, comm);
		if (work.bytes != NO_SIZE) {
			add_size(stats, work.bytes);
			add_to_bucket(stats, work.bytes > 1 ? floor_log2(work.bytes - 1) + 1 : 0,
				      SIZE_BUCKETS);
		}
		if (collective_is_exchange(collective))
			time_exchange(stats);
		count_in(stats);
	}
	if (count && ranks > 1) /* NCCL launches nothing for the others */
		report_call(hit, &work, stats, comm, count);
	if (timeline_bytes) {
		work.event.time_ns = bpf_ktime_get_ns();
		work.event.window = hit->window;
		add_op_count(&work, hit->control, comm);
		emit_timeline(hit->thread, hit->control, &work.event, sizeof(work));
	}
}
