#include "base/json.h"
#include "base/text.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <yajl/yajl_gen.h>

struct json {
	yajl_gen generator;
	VEC(char) text;
	uint32_t arrays; /* a bit for each open value, the innermost lowest: set for an array */
};

static void append(void *context, const char *text, size_t length)
{
	struct json *json = context;

	if (json->text.len + length > json->text.capacity) {
		json->text.capacity = MAX(2 * (json->text.len + length), 512);
		json->text.items = xreallocarray(json->text.items, json->text.capacity, 1);
	}
	memcpy(json->text.items + json->text.len, text, length);
	json->text.len += length;
}

static yajl_gen put_key(struct json *json, const char *key)
{
	if (key)
		yajl_gen_string(json->generator, (const unsigned char *)key, strlen(key));
	return json->generator;
}

struct json *json_new(void)
{
	struct json *json = xcalloc(1, sizeof(*json));

	json->generator = yajl_gen_alloc(NULL);
	yajl_gen_config(json->generator, yajl_gen_print_callback, append, json);
	json_begin_object(json, NULL);
	return json;
}

struct json *json_record(const char *type)
{
	struct json *json = json_new();

	json_put_int(json, "schema", JSON_SCHEMA);
	json_put_text(json, "type", type);
	return json;
}

size_t json_length(const struct json *json)
{
	return json->text.len;
}

const char *json_finish(struct json *json, size_t *length)
{
	json_end(json);
	append(json, "\n", 1);
	*length = json->text.len;
	return json->text.items;
}

void json_free(struct json *json)
{
	yajl_gen_free(json->generator);
	vec_free(&json->text);
	free(json);
}

void json_print_record(FILE *stream, struct json *json)
{
	size_t length;
	const char *text = json_finish(json, &length);

	fwrite(text, 1, length, stream);
	json_free(json);
}

void json_begin_object(struct json *json, const char *key)
{
	yajl_gen_map_open(put_key(json, key));
	json->arrays <<= 1;
}

void json_begin_array(struct json *json, const char *key)
{
	yajl_gen_array_open(put_key(json, key));
	json->arrays = json->arrays << 1 | 1;
}

void json_end(struct json *json)
{
	(json->arrays & 1 ? yajl_gen_array_close : yajl_gen_map_close)(json->generator);
	json->arrays >>= 1;
}

void json_put_text(struct json *json, const char *key, const char *text)
{
	char *clean = text ? text_clean(text) : NULL;

	if (clean)
		yajl_gen_string(put_key(json, key), (const unsigned char *)clean, strlen(clean));
	else
		json_put_null(json, key);
	free(clean);
}

void json_put_int(struct json *json, const char *key, int64_t value)
{
	yajl_gen_integer(put_key(json, key), value);
}

void json_put_known(struct json *json, const char *key, int64_t value)
{
	if (value < 0)
		json_put_null(json, key);
	else
		json_put_int(json, key, value);
}

void json_put_real(struct json *json, const char *key, double value)
{
	struct label digits = text_label("%.12g", value);

	if (!isfinite(value)) {
		json_put_null(json, key);
		return;
	}
	/* A whole value keeps its point, so that a field has one type for every reader. */
	if (!strpbrk(digits.text, ".e"))
		digits = text_label("%.1f", value);
	yajl_gen_number(put_key(json, key), digits.text, strlen(digits.text));
}

void json_put_bool(struct json *json, const char *key, bool value)
{
	yajl_gen_bool(put_key(json, key), value);
}

void json_put_flag(struct json *json, const char *key, bool set)
{
	if (set)
		json_put_bool(json, key, true);
}

void json_put_null(struct json *json, const char *key)
{
	yajl_gen_null(put_key(json, key));
}

void json_put_hash(struct json *json, const char *key, uint64_t hash)
{
	json_put_text(json, key, text_label("%016" PRIx64, hash).text);
}
