/*
 * One JSON record as a flat tree in memory that is used again. A large job's output is gigabytes,
 * of which jansson reads 15 MB a second; this is parsed by yajl, and allocates nothing for a value.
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

struct value {
	enum value_kind kind;
	uint32_t descendants; /* which follow it */
	const char *key;      /* in an object, else "" */
	union {
		int64_t integer;
		double real;
		const char *text;
	};
};

struct tree {
	/* If set, asked at each text that the record itself holds; true ends the record there. */
	bool (*has_enough)(const struct value *record, const char *key);

	VEC(struct value) values;
	VEC(uint32_t) open; /* the indexes of the arrays and objects that have not ended */
	char *texts, *texts_end;
	size_t texts_size;
	const char *key;
	bool done;
};

/* The object that the text starts with, which lasts until the next call; NULL if it is damaged. */
const struct value *tree_parse(struct tree *tree, const char *text, size_t length);
void tree_free(struct tree *tree);

/* These take NULL, and values of any kind. */
#define value_for_each(child, parent)                                      \
	for (const struct value *(child) = (parent) ? (parent) + 1 : NULL; \
	     (child) && (child) <= (parent) + (parent)->descendants;       \
	     (child) += 1 + (child)->descendants)

static inline bool value_is(const struct value *value, enum value_kind kind)
{
	return value && value->kind == kind;
}

/* NULL if there is none. */
const struct value *value_member(const struct value *object, const char *key);
/* Puts the first `most` in `items`, and gives the number of all; 0 if it is no array. */
size_t value_items(const struct value *array, const struct value **items, size_t most);
/* "" if it is no text. */
const char *value_text(const struct value *value);
