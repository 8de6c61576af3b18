/*
 * Keyed stats: totals and a histogram for each key. They lie in an array that the tracer maps, so a
 * reading takes no system call however many there are. A key holds its thread, so each has one
 * writer.
 */
#pragma once
#include "bpf/maps.h"

ARRAY(keyed_stats, struct keyed_stats, MAX_KEYS);
HASH(stats_of_key, BPF_MAP_TYPE_HASH, struct stats_key, __u32, MAX_KEYS);
FREE_LIST(free_stats, MAX_KEYS);

/* Finds the key's stats, or makes them if the tracee holds fewer than `limit`; else NULL. */
static __always_inline struct keyed_stats *find_stats(const struct hit *hit,
						      const struct stats_key *key, __s64 limit)
{
	__u32 *found = bpf_map_lookup_elem(&stats_of_key, key);

	if (!found && hit->control->keys_held >= limit)
		return NULL;

	__u32 index = found ? *found : allocate(&free_stats, &stats_used, MAX_KEYS);
	struct keyed_stats *stats = bpf_map_lookup_elem(&keyed_stats, &index);
	if (!stats || found)
		return stats;
	if (bpf_map_update_elem(&stats_of_key, key, &index, BPF_NOEXIST)) {
		bpf_map_push_elem(&free_stats, &index, BPF_ANY);
		return NULL;
	}
	stats->key = *key;
	__sync_fetch_and_add(&hit->control->keys_held, 1);
	__sync_lock_test_and_set(&stats->ready, 1);
	__sync_fetch_and_add(&stats_made, 1);
	return stats;
}

/* What a key can do without, as the quarters of a tracee's share up to which it keeps it. */
enum key_detail { PEER_DETAIL = 2, COMM_DETAIL = 3, NO_DETAIL = 4 };

/*
 * Where room is short, a hit is counted under its key without the peer, or without the
 * communicator, so that totals stay exact. The last eighth of all keys is kept for such sums.
 * With no room even for that, it counts a loss and gives NULL.
 */
static __always_inline struct keyed_stats *stats_for(const struct hit *hit, struct stats_key *key,
						     enum key_detail detail)
{
	__u64 share = hit->control->key_share;
	int is_crowded =
		detail != NO_DETAIL && stats_made - stats_released >= MAX_KEYS - MAX_KEYS / 8;

	key->tid = hit->thread->tid;
	key->tracee = hit->site->tracee;

	struct keyed_stats *stats = find_stats(hit, key, is_crowded ? 0 : share * detail / 4);
	if (!stats && detail != NO_DETAIL) {
		__u64 comm = key->comm;
		__s32 rank = key->rank, peer = key->peer;

		key->comm = 0;
		key->rank = detail == COMM_DETAIL ? -1 : rank;
		key->peer = -1;
		stats = find_stats(hit, key, share);
		key->comm = comm; /* the caller goes on to use the whole key */
		key->rank = rank;
		key->peer = peer;
		__sync_fetch_and_add(&hit->control->summed, 1);
	}
	if (!stats)
		count_loss(hit->control, LOSS_KEYS);
	return stats;
}

/* The position of the highest bit set; 0 for 0. Without branches, which the verifier multiplies. */
static __always_inline __u64 floor_log2(__u64 value)
{
	__u64 log = 0;

#pragma unroll
	for (__u64 bits = 32; bits; bits /= 2) {
		__u64 high = -(value >> bits);

		barrier_var(high);
		__u64 shift = (high >> 63) * bits;
		value >>= shift;
		log += shift;
	}
	return log;
}

static __always_inline void add_to_bucket(struct keyed_stats *stats, __u64 bucket, __u64 buckets)
{
	barrier_var(bucket);
	if (bucket < buckets)
		stats->buckets[bucket]++;
	else
		stats->buckets[buckets - 1]++;
}

/* Last of an update: the tracer reads the rest when the count has moved. */
static __always_inline void count_in(struct keyed_stats *stats)
{
	store_release(&stats->count, stats->count + 1);
}

static __always_inline void add_size(struct keyed_stats *stats, __u64 bytes)
{
	stats->bytes += bytes;
	stats->sized++;
}

static __always_inline void add_duration(struct keyed_stats *stats, __u64 ns)
{
	__u64 least = 1 << DURATION_SHIFT, clamped = ns < least ? least : ns;
	__u64 log = floor_log2(clamped), step = clamped >> (log - 3) & (DURATION_STEPS - 1);

	stats->duration_ns += ns;
	stats->timed++;
	if (ns > stats->max_ns)
		stats->max_ns = ns;
	add_to_bucket(stats, (log - DURATION_SHIFT) * DURATION_STEPS + step, BUCKETS);
}
