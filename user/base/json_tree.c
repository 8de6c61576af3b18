#include "base/json_tree.h"
#include <string.h>
#include <yajl/yajl_parse.h>

/* Each callback returns whether yajl is to go on. */

static const char *keep_text(struct json_tree *tree, const unsigned char *text, size_t length)
{
	char *copy = tree->texts_end;

	memcpy(copy, text, length);
	copy[length] = '\0';
	tree->texts_end += length + 1;
	return copy;
}

static struct json_value *add_value(struct json_tree *tree, enum value_kind kind)
{
	struct json_value *value = vec_push(&tree->values);

	value->kind = kind;
	value->key = tree->key;
	tree->key = "";
	return value;
}

static int on_null(void *tree)
{
	add_value(tree, VALUE_NULL);
	return true;
}

static int on_boolean(void *tree, int is_true)
{
	add_value(tree, is_true ? VALUE_TRUE : VALUE_FALSE);
	return true;
}

static int on_integer(void *tree, long long integer)
{
	add_value(tree, VALUE_INTEGER)->integer = integer;
	return true;
}

static int on_real(void *tree, double real)
{
	add_value(tree, VALUE_REAL)->real = real;
	return true;
}

static int on_text(void *context, const unsigned char *text, size_t length)
{
	struct json_tree *tree = context;
	struct json_value *value = add_value(tree, VALUE_TEXT);

	value->text = keep_text(tree, text, length);
	if (tree->open.len != 1 || !tree->has_enough)
		return true;
	tree->values.items->descendants = tree->values.len - 1;
	tree->done = tree->has_enough(tree->values.items, value->key);
	return !tree->done;
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
	struct json_tree *tree = context;

	tree->key = keep_text(tree, text, length);
	return true;
}

static int open_value(struct json_tree *tree, enum value_kind kind)
{
	*vec_push(&tree->open) = tree->values.len;
	add_value(tree, kind);
	return true;
}

static int on_object(void *tree)
{
	return open_value(tree, VALUE_OBJECT);
}

static int on_array(void *tree)
{
	return open_value(tree, VALUE_ARRAY);
}

static int on_end(void *context)
{
	struct json_tree *tree = context;
	uint32_t index = tree->open.items[--tree->open.len];

	tree->values.items[index].descendants = tree->values.len - 1 - index;
	tree->done = !tree->open.len;
	return !tree->done;
}

const struct json_value *tree_parse(struct json_tree *tree, const char *text, size_t length)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_null,
		.yajl_boolean = on_boolean,
		.yajl_integer = on_integer,
		.yajl_double = on_real,
		.yajl_string = on_text,
		.yajl_start_map = on_object,
		.yajl_map_key = on_key,
		.yajl_end_map = on_end,
		.yajl_start_array = on_array,
		.yajl_end_array = on_end,
	};
	yajl_handle parser = yajl_alloc(&callbacks, NULL, tree);

	/* A text and its NUL are shorter than they were between quotes, so the texts never move. */
	if (tree->texts_size < length)
		tree->texts = xreallocarray(tree->texts, tree->texts_size = length, 1);
	tree->texts_end = tree->texts;
	tree->values.len = tree->open.len = 0;
	tree->key = "";
	tree->done = false;
	yajl_parse(parser, (const unsigned char *)text, length);
	yajl_free(parser);
	return tree->done && json_is(tree->values.items, VALUE_OBJECT) ? tree->values.items : NULL;
}

void tree_free(struct json_tree *tree)
{
	vec_free(&tree->values);
	vec_free(&tree->open);
	free(tree->texts);
	tree->texts = NULL;
	tree->texts_size = 0;
}

const struct json_value *value_member(const struct json_value *object, const char *key)
{
	value_for_each (member, object) {
		if (*member->key == *key && !strcmp(member->key, key))
			return member;
	}
	return NULL;
}

size_t value_items(const struct json_value *array, const struct json_value **items, size_t most)
{
	size_t count = 0;

	value_for_each (item, array) {
		if (array->kind == VALUE_ARRAY && count++ < most)
			items[count - 1] = item;
	}
	return count;
}

const char *value_text(const struct json_value *value)
{
	return json_is(value, VALUE_TEXT) ? value->text : "";
}
