#include "base/json.h"
#include "base/text.h"
#include <inttypes.h>
#include <math.h>

json_t *json_record(const char *type)
{
	return json_pack("{si,ss}", "schema", JSON_SCHEMA, "type", type);
}

void json_print_record(FILE *stream, json_t *record)
{
	char *line = json_dumps(record, JSON_COMPACT | JSON_REAL_PRECISION(12));

	if (line)
		fprintf(stream, "%s\n", line);
	free(line);
	json_decref(record);
}

void json_put_text(json_t *object, const char *key, const char *text)
{
	char *clean = text ? text_clean(text) : NULL;

	json_object_set_new(object, key, clean ? json_string(clean) : json_null());
	free(clean);
}

void json_put_int(json_t *object, const char *key, int64_t value)
{
	json_object_set_new(object, key, json_integer(value));
}

void json_put_real(json_t *object, const char *key, double value)
{
	json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

void json_put_bool(json_t *object, const char *key, bool value)
{
	json_object_set_new(object, key, json_boolean(value));
}

void json_put_hash(json_t *object, const char *key, uint64_t hash)
{
	json_put_text(object, key, text_label("%016" PRIx64, hash).text);
}
