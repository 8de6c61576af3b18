/*
 * JSON records, parsed into flat trees in memory that is used again. A large job's output is
 * gigabytes, so nothing is allocated for a value.
 */
#pragma once
#include "base/base.h"
#include "base/json_value.h"
#include <string.h>

/* All zeros is an empty one. */
struct json_tree {
	struct json_parser *parser;
	struct json_room start, unused;
	size_t bytes; /* of JSON, for which there is room */
};

/* Drops its records, and makes room for more that are `bytes` long in all. */
void tree_clear(struct json_tree *tree, size_t bytes);
/* The object that the text starts with, or NULL if it is damaged. `cutoff` may be NULL. */
const struct json_value *tree_add(struct json_tree *tree, const char *text, size_t length,
				  json_cutoff *cutoff);
void tree_free(struct json_tree *tree);

/* These take NULL, and values of any kind. */
#define value_for_each(child, parent)                                           \
	for (const struct json_value *(child) = (parent) ? (parent) + 1 : NULL; \
	     (child) && (child) <= (parent) + (parent)->descendants;            \
	     (child) += 1 + (child)->descendants)

static inline bool json_is(const struct json_value *value, enum value_kind kind)
{
	return value && value->kind == kind;
}

/* The search of value_member(). */
const struct json_value *value_find(const struct json_value *object, const char *key,
				    uint16_t hash);

/* NULL if there is none. Most fields of a record are optional, and cost one test when absent. */
static ALWAYS_INLINE const struct json_value *value_member(const struct json_value *object,
							   const char *key)
{
	uint16_t hash = key_hash(key, strlen(key));

	return json_is(object, VALUE_OBJECT) && object->key_bits & key_bit(hash)
		       ? value_find(object, key, hash)
		       : NULL;
}

/* Puts the first `most` in `items`, and gives the number of all; 0 if it is no array. */
size_t value_items(const struct json_value *array, const struct json_value **items, size_t most);

/* "" if it is no text. */
static inline const char *value_text(const struct json_value *value)
{
	return json_is(value, VALUE_TEXT) ? value->text : "";
}
