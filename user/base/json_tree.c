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
		tree->start.texts = xcalloc(bytes + READABLE_TEXT, 1);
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

void member_index_make(struct member_index *index, const struct json_value *object)
{
	uint64_t unseen = object->key_bits;

	value_for_each (member, object) {
		if (unseen & key_bit(member->key_hash))
			index->first[key_place(member->key_hash)] = member - object;
		unseen &= ~key_bit(member->key_hash);
	}
}

size_t value_items(const struct json_value *array, const struct json_value **items, size_t most)
{
	size_t count = 0;

	if (!json_is(array, VALUE_ARRAY))
		return 0;
	for (const struct json_value *item = array + 1, *end = item + array->descendants;
	     item < end; item += 1 + item->descendants, count++) {
		if (count < most)
			items[count] = item;
	}
	return count;
}
