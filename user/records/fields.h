/* Checked reading of a record's fields. Inline, since a large job has millions of them. */
#pragma once
#include "base/json_tree.h"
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

static inline const struct json_value *field_get(const struct fields *fields, const char *key)
{
	return value_member(fields->record, key);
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

static inline int64_t field_number(struct fields *fields, const char *key, int64_t min, int64_t max)
{
	return field_check(fields, field_get(fields, key), min, max);
}

/* From 0 to `max`; `otherwise` if it is null or not there. */
static inline int64_t field_optional(struct fields *fields, const char *key, int64_t max,
				     int64_t otherwise)
{
	const struct json_value *value = field_get(fields, key);

	return !value || value->kind == VALUE_NULL ? otherwise : field_check(fields, value, 0, max);
}

/* `otherwise` if it is no number. */
static inline double field_real(const struct fields *fields, const char *key, double otherwise)
{
	const struct json_value *value = field_get(fields, key);

	if (json_is(value, VALUE_INTEGER))
		return value->integer;
	return json_is(value, VALUE_REAL) ? value->real : otherwise;
}

static inline bool field_flag(const struct fields *fields, const char *key)
{
	return json_is(field_get(fields, key), VALUE_TRUE);
}

/* "" if it is not there. */
static inline const char *field_text(const struct fields *fields, const char *key)
{
	return value_text(field_get(fields, key));
}

/* A new, cleaned string; NULL if it is not there. */
static inline char *field_copy(const struct fields *fields, const char *key)
{
	const struct json_value *value = field_get(fields, key);
	char clean[MAX_FIELD_TEXT];

	if (!json_is(value, VALUE_TEXT))
		return NULL;
	text_clean_into(clean, sizeof(clean), value->text);
	return xstrdup(clean);
}

/* The number below `count` that has this name, in any letter case; else NOT_KNOWN. */
static inline int number_named(const char *text, const char *(*name_of)(unsigned), unsigned count)
{
	for (unsigned number = 0; number < count; number++) {
		if (!strcasecmp(text, name_of(number)))
			return number;
	}
	return NOT_KNOWN;
}

static inline uint64_t field_hash(struct fields *fields, const char *key)
{
	const char *text = field_text(fields, key);

	field_require(fields, strspn(text, "0123456789abcdefABCDEF") == 16 && !text[16]);
	return strtoull(text, NULL, 16);
}
