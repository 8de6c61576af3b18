#include "backends/torch/registry.h"

enum { TREE_SIZE = 48, TREE_FIRST_WORD = 3, TREE_LENGTH_WORD = 5, NODE_LINKS = 32 };

#define SEARCH_BYTES (INT64_C(16) << 20) /* libtorch_cpu has one or two megabytes of variables */

static bool copy_registry(struct remote *remote, struct object *copy)
{
	copy->address = remote->build.symbols[SYMBOL_REGISTRY];
	copy->size = TREE_SIZE;
	return remote_read(remote, copy->address, copy->bytes, TREE_SIZE);
}

bool registry_read(struct remote *remote, size_t most, pointer_list *pairs)
{
	struct object registry;

	return copy_registry(remote, &registry) && tree_read(remote, &registry, 0, most, pairs);
}

uint64_t registry_length(struct remote *remote)
{
	struct object registry;

	return copy_registry(remote, &registry) && is_tree(&registry, 0)
		       ? object_word(&registry, TREE_LENGTH_WORD * sizeof(uint64_t))
		       : 0;
}

/* Its first pair is a name and a process group. */
static bool is_registry(struct remote *remote, uint64_t address)
{
	struct object tree, pair;
	char name[TEXT_SIZE];

	return object_read(remote, address, TREE_SIZE, &tree) && is_tree(&tree, 0) &&
	       object_read(remote,
			   object_word(&tree, TREE_FIRST_WORD * sizeof(uint64_t)) + NODE_LINKS,
			   string_size(remote) + sizeof(uint64_t), &pair) &&
	       is_class(remote, remote_word(remote, object_word(&pair, string_size(remote))),
			CLASS_GROUP) &&
	       string_read(remote, &pair, 0, name);
}

/* A tree ends with three pointers and a small number, and this spares reading the others. */
static void visit(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	enum { MAX_LENGTH = 1 << 16, LOWEST_POINTER = 1 << 16 };
	pointer_list *candidates = context;

	for (size_t i = 0; i < count; i++) {
		if (words[i] && words[i] < MAX_LENGTH &&
		    (i < 3 || (words[i - 1] >= LOWEST_POINTER && words[i - 2] >= LOWEST_POINTER &&
			       words[i - 3] >= LOWEST_POINTER)))
			*vec_push(candidates) = address + (i - TREE_LENGTH_WORD) * sizeof(*words);
	}
}

bool registry_search(struct remote *remote)
{
	uint64_t *found = &remote->build.symbols[SYMBOL_REGISTRY];
	const struct data_range *variables = &remote->build.variables;
	int64_t budget = SEARCH_BYTES;
	pointer_list candidates = { 0 };

	memory_visit(&remote->memory, variables->start,
		     MIN(variables->end, variables->start + SEARCH_BYTES), &budget, visit,
		     &candidates);
	vec_for_each (candidate, &candidates) {
		if (!*found && is_registry(remote, *candidate))
			*found = *candidate;
	}
	vec_free(&candidates);
	return *found;
}
