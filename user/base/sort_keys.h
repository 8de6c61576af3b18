/*
 * Sorts millions of things. qsort() would follow pointers at every comparison and miss the CPU's
 * cache, so the caller packs all that the order needs into a number, with an index in its low bits.
 */
#pragma once
#include "base/base.h"

typedef unsigned __int128 sort_key;

/* Appends `bits` bits to a key. */
static inline sort_key key_append(sort_key key, uint64_t value, int bits)
{
	return key << bits | value;
}

/* Into rising order, on all CPUs. */
void sort_keys(sort_key *keys, size_t count);
