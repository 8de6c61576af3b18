/*
 * JSON records, parsed into flat trees in memory that is used again. A large job's output is
 * gigabytes, so nothing is allocated for a value.
 */
#pragma once
#include "base/base.h"
#include "base/json_value.h"
#include <string.h>

/* This many bytes can be read at any key or text of a tree, however short that is. */
enum { READABLE_TEXT = 64 };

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

/* Where the search for each key_bit() of an object starts: at the first member that has it. */
struct member_index {
	uint32_t first[64];
};

void member_index_make(struct member_index *index, const struct json_value *object);

/*
 * NULL if there is none. `index` may be NULL, and the key must be shorter than READABLE_TEXT.
 * A job has hundreds of millions of fields, so this is inline: for a literal key, a member that is
 * absent costs one test.
 */
static ALWAYS_INLINE const struct json_value *
value_member_by(const struct json_value *object, const struct member_index *index, const char *key)
{
	size_t length = strlen(key);
	uint16_t hash = key_hash(key, length);

	if (!json_is(object, VALUE_OBJECT) || !(object->key_bits & key_bit(hash)))
		return NULL;
	for (const struct json_value *member = object + (index ? index->first[key_place(hash)] : 1);
	     member <= object + object->descendants; member += 1 + member->descendants) {
		if (member->key_hash == hash && !memcmp(member->key, key, length + 1))
			return member;
	}
	return NULL;
}

static ALWAYS_INLINE const struct json_value *value_member(const struct json_value *object,
							   const char *key)
{
	return value_member_by(object, NULL, key);
}

/* Puts the first `most` in `items`, and gives the number of all; 0 if it is no array. */
size_t value_items(const struct json_value *array, const struct json_value **items, size_t most);

/* "" if it is no text. */
static inline const char *value_text(const struct json_value *value)
{
	return json_is(value, VALUE_TEXT) ? value->text : "";
}
