#include "base/json_tree.h"

void tree_clear(struct json_tree *tree, size_t bytes)
{
	for (int tries = 1; !tree->parser && !(tree->parser = json_parser_new()); tries++)
		wait_for_memory(tries);
	if (!tree->start.values || tree->bytes < bytes) {
		free(tree->start.values);
		free(tree->start.texts);
		tree->bytes = bytes;
		tree->start.values = xreallocarray(NULL, bytes / 2 + MAX_JSON_DEPTH + 1,
						   sizeof(*tree->start.values));
		tree->start.texts = xreallocarray(NULL, bytes + 1, 1);
	}
	tree->unused = tree->start;
}

const struct json_value *tree_add(struct json_tree *tree, const char *text, size_t length,
				  json_cutoff *cutoff)
{
	const struct json_value *record = tree->unused.values;

	return length && *text == '{' &&
			       json_parse(tree->parser, text, length, cutoff, &tree->unused)
		       ? record
		       : NULL;
}

void tree_free(struct json_tree *tree)
{
	json_parser_free(tree->parser);
	free(tree->start.values);
	free(tree->start.texts);
	*tree = (struct json_tree){ 0 };
}

const struct json_value *value_find(const struct json_value *object, const char *key, uint16_t hash)
{
	const struct json_value *last = object + object->descendants;

	for (const struct json_value *member = object + 1; member <= last; member++) {
		if (member->key_hash == hash && !strcmp(member->key, key))
			return member;
		/* As a branch, this lets the CPU read ahead through a run of plain values. */
		if (__builtin_expect(member->descendants, 0))
			member += member->descendants;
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
