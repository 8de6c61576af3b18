/* The JSON lines that every command prints, on jansson. docs/formats.md has the contract. */
#pragma once
#include "base/base.h"
#include <jansson.h>
#include <stdio.h>

enum { JSON_SCHEMA = 1 };

/* A new object holding "schema" and "type". */
json_t *json_record(const char *type);
/* Writes the record as one line, in one piece, and releases it. */
void json_print_record(FILE *stream, json_t *record);

/* The string goes through text_clean(); NULL gives null. */
void json_put_text(json_t *object, const char *key, const char *text);
void json_put_int(json_t *object, const char *key, int64_t value);
void json_put_real(json_t *object, const char *key, double value);
void json_put_bool(json_t *object, const char *key, bool value);
/* A 64-bit hash, as 16 hex digits. */
void json_put_hash(json_t *object, const char *key, uint64_t hash);
