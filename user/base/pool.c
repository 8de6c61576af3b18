#include "base/pool.h"

const void *pool_bytes(struct pool *pool, const void *bytes, size_t size)
{
	return hashmap_key_of(hashmap_slot(&pool->copies, bytes, size));
}

char *pool_text(struct pool *pool, const char *text)
{
	size_t length = strnlen(text, MAX_POOLED_TEXT - 1);
	char shifted[1 + MAX_POOLED_TEXT];

	shifted[0] = shifted[1 + length] = '\0';
	memcpy(shifted + 1, text, length);
	return (char *)pool_bytes(pool, shifted, length + 2) + 1;
}

void pool_free(struct pool *pool)
{
	hashmap_free(&pool->copies, NULL);
}
