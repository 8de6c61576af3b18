/* Writes the JSON lines that every command prints, with yajl. docs/formats.md has the contract. */
#pragma once
#include "base/base.h"
#include <stdio.h>

enum { JSON_SCHEMA = 1 };

/* One object that is being written. Its members come out in the order in which they are put. */
struct json;

struct json *json_new(void);
/* A new object holding "schema" and "type". */
struct json *json_record(const char *type);
/* Of what has been written so far. */
size_t json_length(const struct json *json);
/* Ends the object and gives its text, which lasts until it is freed. */
const char *json_finish(struct json *json, size_t *length);
void json_free(struct json *json);
/* Ends it, writes it as one line in one piece, and frees it. */
void json_print_record(FILE *stream, struct json *json);

/* In all that follow, the key is NULL for an item of an array. */
void json_begin_object(struct json *json, const char *key);
void json_begin_array(struct json *json, const char *key);
/* Ends the innermost object or array. */
void json_end(struct json *json);

/* The string goes through text_clean(); NULL gives null. */
void json_put_text(struct json *json, const char *key, const char *text);
void json_put_int(struct json *json, const char *key, int64_t value);
/* For a rank, a GPU or the like: null if it is negative. */
void json_put_known(struct json *json, const char *key, int64_t value);
/* Null if it is not finite. */
void json_put_real(struct json *json, const char *key, double value);
void json_put_bool(struct json *json, const char *key, bool value);
/* Puts true, or nothing. */
void json_put_flag(struct json *json, const char *key, bool set);
void json_put_null(struct json *json, const char *key);
/* A 64-bit hash, as 16 hex digits. */
void json_put_hash(struct json *json, const char *key, uint64_t hash);
