#include "base/hashmap.h"
#include <sys/random.h>

struct hashmap_entry {
	struct hashmap_entry *next;
	void *value;
	uint32_t hash, size;
	char key[];
};

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void)
{
	if (getrandom(&seed, sizeof(seed), GRND_NONBLOCK) != sizeof(seed))
		seed = now_ns();
}

static uint32_t hash_of(const char *key, size_t size)
{
	uint64_t hash = seed + size, word = 0;
	size_t at = 0;

	for (; at + sizeof(word) <= size; at += sizeof(word)) {
		memcpy(&word, key + at, sizeof(word));
		hash = scramble(hash ^ word);
	}
	if (at == size)
		return hash;
	for (word = 0; at < size; at++)
		word = word << 8 | (unsigned char)key[at];
	return scramble(hash ^ word);
}

/* The link that points to the key's entry, or else the null one that ends its bucket. */
static struct hashmap_entry **find(const struct hashmap *map, const void *key, size_t size,
				   uint32_t hash)
{
	struct hashmap_entry **link = &map->buckets[hash & (map->bucket_count - 1)];

	while (*link && ((*link)->hash != hash || (*link)->size != size ||
			 memcmp((*link)->key, key, size) != 0))
		link = &(*link)->next;
	return link;
}

static void grow(struct hashmap *map)
{
	size_t count = MAX(2 * map->bucket_count, 8);
	struct hashmap_entry **buckets = xcalloc(count, sizeof(*buckets));

	for (size_t i = 0; i < map->bucket_count; i++) {
		for (struct hashmap_entry *entry; (entry = map->buckets[i]);) {
			map->buckets[i] = entry->next;
			entry->next = buckets[entry->hash & (count - 1)];
			buckets[entry->hash & (count - 1)] = entry;
		}
	}
	free(map->buckets);
	map->buckets = buckets;
	map->bucket_count = count;
}

void *hashmap_get(const struct hashmap *map, const void *key, size_t size)
{
	const struct hashmap_entry *entry =
		map->len ? *find(map, key, size, hash_of(key, size)) : NULL;

	return entry ? entry->value : NULL;
}

void **hashmap_slot(struct hashmap *map, const void *key, size_t size)
{
	uint32_t hash = hash_of(key, size);

	if (map->len >= map->bucket_count)
		grow(map);

	struct hashmap_entry **link = find(map, key, size, hash);
	if (!*link) {
		*link = xcalloc(1, sizeof(**link) + size);
		(*link)->hash = hash;
		(*link)->size = size;
		memcpy((*link)->key, key, size);
		map->len++;
	}
	return &(*link)->value;
}

const void *hashmap_key_of(void *const *slot)
{
	return (const char *)slot - offsetof(struct hashmap_entry, value) +
	       offsetof(struct hashmap_entry, key);
}

void *hashmap_remove(struct hashmap *map, const void *key, size_t size)
{
	struct hashmap_entry **link = map->len ? find(map, key, size, hash_of(key, size)) : NULL;

	if (!link || !*link)
		return NULL;

	struct hashmap_entry *entry = *link;
	void *value = entry->value;
	*link = entry->next;
	free(entry);
	map->len--;
	return value;
}

void hashmap_free(struct hashmap *map, void (*free_value)(void *))
{
	for (size_t i = 0; i < map->bucket_count; i++) {
		for (struct hashmap_entry *entry; (entry = map->buckets[i]);) {
			map->buckets[i] = entry->next;
			if (free_value)
				free_value(entry->value);
			free(entry);
		}
	}
	free(map->buckets);
	*map = (struct hashmap){ 0 };
}
