/*
 * A YAML text as a tree that knows where each node stood. libyaml's own loader has no limits, so
 * the tree is built here from its events.
 */
#pragma once
#include "base/base.h"

enum {
	DOCUMENT_MAX_BYTES = 4 << 20,
	DOCUMENT_MAX_NESTING = 32,
	/* With every alias counted as a copy, so that any walk of the tree is bounded. */
	DOCUMENT_MAX_NODES = 500000,
	DOCUMENT_MAX_EXPANDED_BYTES = 8 << 20,
};

/* Both count from 1; a line of 0 means the file as a whole. */
struct text_place {
	unsigned line, column;
};

enum node_kind { NODE_NULL, NODE_TEXT, NODE_LIST, NODE_MAP };

struct yaml_node {
	enum node_kind kind;
	bool quoted;
	struct text_place start, end;
	char *text;			  /* without trailing blanks; "" for a list or a map */
	VEC(struct yaml_node *) children; /* of a map: key, value, key, value */
	size_t expanded_nodes, expanded_bytes;
	unsigned height;
	unsigned *source_offsets; /* of each byte of `text`, once document_locate() was asked */
};

struct document {
	struct yaml_node *root;	  /* NULL if there is none; incomplete after a failure */
	struct text_place marker; /* of the '---' before it, if there is one */
	struct text_place second; /* where a second document starts, if one does */
	struct {
		struct text_place place;
		const char *code, *remedy;
		char *cause; /* NULL if all went well */
	} failure;

	const char *text; /* borrowed */
	size_t length;
	VEC(unsigned) line_starts;
	VEC(struct yaml_node *) nodes;
};

void document_parse(struct document *document, const char *text, size_t length);
void document_free(struct document *document);

/* Where the character at `offset` of a node's text stands in the file, even if it was folded. */
struct text_place document_locate(const struct document *document, const struct yaml_node *node,
				  size_t offset);

struct map_entry {
	const struct yaml_node *key, *value; /* NULL if the map lacks the key */
	const struct yaml_node *again;	     /* the key's second appearance */
	const struct yaml_node *merge;	     /* the << through which it came */
};

/* `map` may be any node, or NULL. */
struct map_entry node_find(const struct yaml_node *map, const char *key);
