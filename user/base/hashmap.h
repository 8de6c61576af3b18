/*
 * A map from keys of any bytes to pointers. All zeros is an empty one. Keys are copied, and the
 * hash has a secret seed, so that no choice of names in a file or a process can make it slow.
 */
#pragma once
#include "base/base.h"
#include <string.h>

struct hashmap {
	struct hashmap_entry **buckets;
	size_t bucket_count, len;
};

/* These give the two arguments of a key. A struct that is used as one must have no padding. */
#define KEY(object) &(object), sizeof(object)
#define TEXT_KEY(text) (text), strlen(text)

/* NULL if there is no such key. */
void *hashmap_get(const struct hashmap *map, const void *key, size_t size);
/* The place of the key's value, which is NULL if the key is new. It stays until it is removed. */
void **hashmap_slot(struct hashmap *map, const void *key, size_t size);
/* The map's own copy of the key that has this slot. It is aligned for any number. */
const void *hashmap_key_of(void *const *slot);
/* Gives the value that the key had, or NULL. */
void *hashmap_remove(struct hashmap *map, const void *key, size_t size);
/* Leaves it empty and ready for use. `free_value`, if given, is called on each value. */
void hashmap_free(struct hashmap *map, void (*free_value)(void *value));

/* For a map that is used as a set. False if it had the key already. */
static inline bool hashmap_add(struct hashmap *map, const void *key, size_t size)
{
	void **slot = hashmap_slot(map, key, size);
	bool is_new = !*slot;

	*slot = slot;
	return is_new;
}
