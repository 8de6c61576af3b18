/* A parsed JSON value, and the parser that makes them. This is all that json_parse.cc sees. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
	uint8_t kind;
	uint16_t key_hash;
	uint32_t descendants; /* which follow it */
	const char *key;      /* in an object, else "" */
	union {
		int64_t integer;
		double real;
		const char *text;
		uint64_t key_bits; /* of an object: the key_bit() of each member */
	};
};

/* Only a hint, and cheap enough that the compiler works it out for a literal. */
static inline uint16_t key_hash(const char *key, size_t length)
{
	const uint8_t *bytes = (const uint8_t *)key;
	uint32_t ends = length ? bytes[0] | bytes[length / 2] << 8 | bytes[length - 1] << 16 : 0;

	return (ends | (uint32_t)length << 24) * 0x9e3779b1 >> 16;
}

static inline unsigned key_place(uint16_t hash)
{
	return hash >> 10;
}

static inline uint64_t key_bit(uint16_t hash)
{
	return UINT64_C(1) << key_place(hash);
}

enum { MAX_JSON_DEPTH = 32 };

/* Asked at each text that the record itself holds; true ends the record there. */
typedef bool json_cutoff(const struct json_value *record, const struct json_value *text);

/* Where a parser writes. There must be room for length / 2 + MAX_JSON_DEPTH values, and `length`
 * bytes of text. */
struct json_room {
	struct json_value *values;
	char *texts;
};

/* NULL if memory is short. */
struct json_parser *json_parser_new(void);
void json_parser_free(struct json_parser *parser);
/* Parses the value that the text starts with, and moves `room` past it. False if it is damaged. */
bool json_parse(struct json_parser *parser, const char *text, size_t length, json_cutoff *cutoff,
		struct json_room *room);
