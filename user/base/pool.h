/*
 * Keeps one copy of each distinct text. The ranks of a large job repeat the same few names
 * millions of times.
 */
#pragma once
#include "base/hashmap.h"

/* All zeros is an empty one. */
struct pool {
	struct hashmap copies;
};

enum { MAX_POOLED_TEXT = 1024 }; /* bytes with the NUL; a longer one is cut */

/* Each gives a copy that lasts as long as the pool and must not be changed. */
char *pool_text(struct pool *pool, const char *text);
const void *pool_bytes(struct pool *pool, const void *bytes, size_t size);
void pool_free(struct pool *pool);

/*
 * Frees a text unless it is a pool's. So one struct can hold either kind: its own when it was read
 * from a process, and a pool's when it was read from a file. A pool's texts lie at odd addresses,
 * which malloc() never gives.
 */
static inline void text_free(char *text)
{
	if (!((uintptr_t)text & 1))
		free(text);
}
