/* Checked reading of a record's fields. Inline, since a large job has millions of them. */
#pragma once
#include "base/json_tree.h"
#include "base/pool.h"
#include "base/text.h"
#include "model/rank.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_FIELD_TEXT = 1024 };

#define FIELD_MALFORMED "a field is missing or out of range"

#define FIELD_TOO_NEW "it has a name that a later ncclbpf added; use that version here"

/* A record being read. The first problem sticks, and whatever is then read is harmless. */
struct fields {
	const struct json_value *record;
	const char *problem;
	const struct member_index *index; /* or NULL */
};

static inline void field_refuse(struct fields *fields, const char *problem)
{
	fields->problem = fields->problem ?: problem;
}

static inline void field_require(struct fields *fields, bool holds)
{
	if (!holds)
		field_refuse(fields, FIELD_MALFORMED);
}

static ALWAYS_INLINE const struct json_value *field_get(const struct fields *fields,
							const char *key)
{
	return value_member_by(fields->record, fields->index, key);
}

/* `min` if it is refused. */
static inline int64_t field_check(struct fields *fields, const struct json_value *value,
				  int64_t min, int64_t max)
{
	if (json_is(value, VALUE_INTEGER) && value->integer >= min && value->integer <= max)
		return value->integer;
	field_refuse(fields, FIELD_MALFORMED);
	return min;
}

static ALWAYS_INLINE int64_t field_number(struct fields *fields, const char *key, int64_t min,
					  int64_t max)
{
	return field_check(fields, field_get(fields, key), min, max);
}

/* From 0 to `max`; `otherwise` if it is null or not there. */
static ALWAYS_INLINE int64_t field_optional(struct fields *fields, const char *key, int64_t max,
					    int64_t otherwise)
{
	const struct json_value *value = field_get(fields, key);

	return !value || value->kind == VALUE_NULL ? otherwise : field_check(fields, value, 0, max);
}

/* `otherwise` if it is no number. */
static ALWAYS_INLINE double field_real(const struct fields *fields, const char *key,
				       double otherwise)
{
	const struct json_value *value = field_get(fields, key);

	if (json_is(value, VALUE_INTEGER))
		return value->integer;
	return json_is(value, VALUE_REAL) ? value->real : otherwise;
}

static ALWAYS_INLINE bool field_flag(const struct fields *fields, const char *key)
{
	return json_is(field_get(fields, key), VALUE_TRUE);
}

/* "" if it is not there. */
static ALWAYS_INLINE const char *field_text(const struct fields *fields, const char *key)
{
	return value_text(field_get(fields, key));
}

/* A new, cleaned string; NULL if it is not there. */
static inline char *value_copy(const struct json_value *value)
{
	char clean[MAX_FIELD_TEXT];

	if (!json_is(value, VALUE_TEXT))
		return NULL;
	text_clean_into(clean, sizeof(clean), value->text);
	return xstrdup(clean);
}

static ALWAYS_INLINE char *field_copy(const struct fields *fields, const char *key)
{
	return value_copy(field_get(fields, key));
}

/* A pool's cleaned copy of at most `size` bytes; NULL if the value is no text. */
static inline char *value_pooled(struct pool *pool, const struct json_value *value, size_t size)
{
	char clean[MAX_FIELD_TEXT];

	if (!json_is(value, VALUE_TEXT))
		return NULL;
	text_clean_into(clean, MIN(size, sizeof(clean)), value->text);
	return pool_text(pool, clean);
}

/* As field_copy(), for what many ranks have alike. It is for text_free(). */
static ALWAYS_INLINE char *field_pooled(struct pool *pool, const struct fields *fields,
					const char *key)
{
	return value_pooled(pool, field_get(fields, key), MAX_FIELD_TEXT);
}

/* Most words differ in their first letter, which saves the call. */
static inline bool same_word(const char *a, const char *b)
{
	return *a == *b && !strcmp(a, b);
}

static inline bool same_word_any_case(const char *a, const char *b)
{
	if ((*a | ' ') != (*b | ' '))
		return false;
	while (*a && *a == *b)
		a++, b++;
	return *a == *b || ((*a | ' ') == (*b | ' ') && !strcasecmp(a, b));
}

/* The number below `count` that has this name, in any letter case; else NOT_KNOWN. */
static inline int number_named(const char *text, const char *(*name_of)(unsigned), unsigned count)
{
	for (unsigned number = 0; number < count; number++) {
		if (same_word_any_case(text, name_of(number)))
			return number;
	}
	return NOT_KNOWN;
}

/* False unless the value is a text of 16 hex digits. */
bool parse_hash(const struct json_value *value, uint64_t *hash);

/* 0 if it is refused. */
static ALWAYS_INLINE uint64_t field_hash(struct fields *fields, const char *key)
{
	uint64_t hash = 0;

	field_require(fields, parse_hash(field_get(fields, key), &hash));
	return hash;
}
