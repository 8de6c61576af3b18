/*
 * One JSON record, parsed by yajl into a flat tree in memory that is used again. A large job's
 * output is gigabytes, so nothing is allocated for a value.
 */
#pragma once
#include "base/base.h"

enum value_kind {
	VALUE_NULL,
	VALUE_FALSE,
	VALUE_TRUE,
	VALUE_INTEGER,
	VALUE_REAL,
	VALUE_TEXT,
	VALUE_ARRAY,
	VALUE_OBJECT,
};

struct json_value {
	enum value_kind kind;
	uint32_t descendants; /* which follow it */
	const char *key;      /* in an object, else "" */
	union {
		int64_t integer;
		double real;
		const char *text;
	};
};

struct json_tree {
	/* If set, asked at each text that the record itself holds; true ends the record there. */
	bool (*has_enough)(const struct json_value *record, const char *key);

	VEC(struct json_value) values;
	VEC(uint32_t) open; /* the indexes of the arrays and objects that have not ended */
	char *texts, *texts_end;
	size_t texts_size;
	const char *key;
	bool done;
};

/* The object that the text starts with, which lasts until the next call; NULL if it is damaged. */
const struct json_value *tree_parse(struct json_tree *tree, const char *text, size_t length);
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

/* NULL if there is none. */
const struct json_value *value_member(const struct json_value *object, const char *key);
/* Puts the first `most` in `items`, and gives the number of all; 0 if it is no array. */
size_t value_items(const struct json_value *array, const struct json_value **items, size_t most);
/* "" if it is no text. */
const char *value_text(const struct json_value *value);
