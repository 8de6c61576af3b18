/* Checked reading of a record's fields. Inline, since a large job has millions of them. */
#pragma once
#include "input/tree.h"
#include <stdlib.h>
#include <string.h>

#define FIELD_MALFORMED "a field is missing or out of range"

/* A record being read. The first problem sticks, and whatever is then read is harmless. */
struct fields {
	const struct value *record;
	const char *problem;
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

static inline const struct value *field_get(const struct fields *fields, const char *key)
{
	return value_member(fields->record, key);
}

/* `min` if it is refused. */
static inline int64_t field_check(struct fields *fields, const struct value *value, int64_t min,
				  int64_t max)
{
	if (value_is(value, VALUE_INTEGER) && value->integer >= min && value->integer <= max)
		return value->integer;
	field_refuse(fields, FIELD_MALFORMED);
	return min;
}

static inline int64_t field_number(struct fields *fields, const char *key, int64_t min, int64_t max)
{
	return field_check(fields, field_get(fields, key), min, max);
}

static inline bool field_flag(const struct fields *fields, const char *key)
{
	return value_is(field_get(fields, key), VALUE_TRUE);
}

/* "" if it is not there. */
static inline const char *field_text(const struct fields *fields, const char *key)
{
	return value_text(field_get(fields, key));
}

static inline uint64_t field_hash(struct fields *fields, const char *key)
{
	const char *text = field_text(fields, key);

	field_require(fields, strspn(text, "0123456789abcdefABCDEF") == 16 && !text[16]);
	return strtoull(text, NULL, 16);
}
