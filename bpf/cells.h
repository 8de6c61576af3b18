/*
 * Cells: totals and a histogram by key. They lie in an array that the loader maps, so a reading
 * takes no system call however many there are. A key holds its thread, so a cell has one writer.
 */
#pragma once
#include "bpf/maps.h"

ARRAY(cells, struct cell, MAX_CELLS);
HASH(cell_of_key, BPF_MAP_TYPE_HASH, struct cell_key, __u32, MAX_CELLS);
FREE_LIST(free_cells, MAX_CELLS);

/* Finds or makes the cell; counts a loss and gives NULL when there is no room. */
static __always_inline struct cell *cell_for(const struct hit *hit, struct cell_key *key)
{
	key->tid = hit->thread->tid;
	key->tracee = hit->site->tracee;

	__u32 *found = bpf_map_lookup_elem(&cell_of_key, key);
	__u32 index = found ? *found : allocate(&free_cells, &cells_used, MAX_CELLS);
	struct cell *cell = bpf_map_lookup_elem(&cells, &index);

	if (cell && !found) {
		if (bpf_map_update_elem(&cell_of_key, key, &index, BPF_NOEXIST)) {
			bpf_map_push_elem(&free_cells, &index, BPF_ANY);
			count_loss(hit->control);
			return NULL;
		}
		cell->key = *key;
		__sync_lock_test_and_set(&cell->ready, 1);
		__sync_fetch_and_add(&cells_made, 1);
	}
	if (!cell)
		count_loss(hit->control);
	return cell;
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

static __always_inline void add_to_bucket(struct cell *cell, __u64 bucket, __u64 buckets)
{
	barrier_var(bucket);
	if (bucket < buckets)
		cell->buckets[bucket]++;
	else
		cell->buckets[buckets - 1]++;
}

/* Last of an update: the loader reads the rest when the count has moved. */
static __always_inline void count_in(struct cell *cell)
{
	store_release(&cell->count, cell->count + 1);
}

static __always_inline void add_size(struct cell *cell, __u64 bytes)
{
	cell->bytes += bytes;
	cell->sized++;
}

static __always_inline void add_duration(struct cell *cell, __u64 ns)
{
	__u64 least = 1 << DURATION_SHIFT, clamped = ns < least ? least : ns;
	__u64 log = floor_log2(clamped), step = clamped >> (log - 3) & (DURATION_STEPS - 1);

	cell->duration_ns += ns;
	cell->timed++;
	if (ns > cell->max_ns)
		cell->max_ns = ns;
	add_to_bucket(cell, (log - DURATION_SHIFT) * DURATION_STEPS + step, BUCKETS);
}
