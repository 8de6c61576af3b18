#include "backends/rocm/definitions/document.h"
#include "base/hashmap.h"
#include <ctype.h>

#include <string.h>
#include <yaml.h>

static const char byte_order_mark[] = "\xef\xbb\xbf";

struct builder {
	struct document *document;
	yaml_parser_t parser;
	size_t fed;		/* bytes given to the parser */
	struct hashmap anchors; /* nodes by name */
	size_t nodes, bytes;	/* expanded */
};

static struct text_place place_of(yaml_mark_t mark)
{
	return (struct text_place){ mark.line + 1, mark.column + 1 };
}

static bool fail(struct document *document, struct text_place place, const char *code, char *cause,
		 const char *remedy)
{
	document->failure.place = place;
	document->failure.code = code;
	document->failure.cause = cause;
	document->failure.remedy = remedy;
	return false;
}

static struct text_place place_of_byte(const struct document *document, size_t offset)
{
	size_t low = 0, high = document->line_starts.len;

	while (high - low > 1) {
		size_t middle = (low + high) / 2;

		*(document->line_starts.items[middle] <= offset ? &low : &high) = middle;
	}
	return (struct text_place){ low + 1,
				    offset - MIN(offset, document->line_starts.items[low]) + 1 };
}

static bool refuse_tags(struct builder *builder)
{
	return fail(builder->document, (struct text_place){ 1, 1 }, "limit",
		    xstrdup("%TAG directives are not read"), "remove them");
}

/* libyaml takes quadratic time over %TAG directives before it yields an event; it has two itself.
 */
static bool has_tags(const struct builder *builder)
{
	return builder->parser.tag_directives.top - builder->parser.tag_directives.start > 2;
}

static int feed(void *data, unsigned char *buffer, size_t size, size_t *given)
{
	struct builder *builder = data;

	*given = MIN(size, builder->document->length - builder->fed);
	memcpy(buffer, builder->document->text + builder->fed, *given);
	builder->fed += *given;
	return !has_tags(builder);
}

static bool next_event(struct builder *builder, yaml_event_t *event)
{
	const yaml_parser_t *parser = &builder->parser;
	struct document *document = builder->document;

	if (yaml_parser_parse(&builder->parser, event) && !has_tags(builder))
		return true;
	yaml_event_delete(event);
	if (has_tags(builder))
		return refuse_tags(builder);

	const char *problem = parser->problem ? parser->problem : "out of memory";
	if (parser->error == YAML_READER_ERROR)
		return fail(document, place_of_byte(document, parser->problem_offset), "yaml",
			    xasprintf("malformed YAML: %s", problem),
			    "save the file as plain text in UTF-8");

	size_t line = parser->problem_mark.line;
	size_t start =
		line < document->line_starts.len ? document->line_starts.items[line] : SIZE_MAX;
	if (start < document->length && document->text[start] == '`')
		return fail(document, place_of(parser->problem_mark), "yaml",
			    xstrdup("malformed YAML: the line is a Markdown code fence"),
			    "remove it");

	/* A key that lacks its colon is noticed only on a later line. */
	bool at_context = parser->context && strstr(parser->context, "simple key");
	return fail(document, place_of(at_context ? parser->context_mark : parser->problem_mark),
		    "yaml",
		    parser->context ? xasprintf("malformed YAML: %s %s from line %zu", problem,
						parser->context, parser->context_mark.line + 1)
				    : xasprintf("malformed YAML: %s", problem),
		    "use plain spaces, not tabs or no-break spaces; end each key with ': '; "
		    "quote text that holds ': ' or starts with a sign");
}

static bool within_limits(struct builder *builder, struct text_place place, unsigned depth)
{
	if (depth > DOCUMENT_MAX_NESTING)
		return fail(builder->document, place, "limit",
			    xasprintf("lists and maps nest deeper than the limit of %d",
				      DOCUMENT_MAX_NESTING),
			    "counter definitions need 7 levels; check the brackets");
	if (builder->nodes > DOCUMENT_MAX_NODES || builder->bytes > DOCUMENT_MAX_EXPANDED_BYTES)
		return fail(builder->document, place, "limit",
			    xasprintf("with aliases expanded, the file passes the limit of "
				      "%d values or %d MiB",
				      DOCUMENT_MAX_NODES, DOCUMENT_MAX_EXPANDED_BYTES >> 20),
			    "split the file, or use fewer aliases");
	return true;
}

/* An anchor counts only once its node is complete, so the tree has no cycles. */
static bool build_alias(struct builder *builder, const yaml_event_t *event, unsigned depth,
			struct yaml_node **result)
{
	const char *name = (const char *)event->data.alias.anchor;
	struct yaml_node *anchor = hashmap_get(&builder->anchors, TEXT_KEY(name));

	if (!anchor)
		return fail(
			builder->document, place_of(event->start_mark), "yaml",
			xasprintf("malformed YAML: no complete anchor precedes the alias *%.64s",
				  name),
			"define the anchor first, and not around its own alias");
	*result = anchor;
	builder->nodes += (*result)->expanded_nodes;
	builder->bytes += (*result)->expanded_bytes;
	return within_limits(builder, place_of(event->start_mark), depth + (*result)->height);
}

static bool build_scalar(struct builder *builder, const yaml_event_t *event, struct yaml_node *node)
{
	const char *value = (const char *)event->data.scalar.value;
	size_t length = event->data.scalar.length;

	if (strlen(value) != length)
		return fail(builder->document, node->start, "yaml",
			    xstrdup("the text holds a NUL character"), "remove it");
	builder->bytes += length;
	while (length && isspace((unsigned char)value[length - 1]))
		length--;
	free(node->text);
	node->text = xasprintf("%.*s", (int)length, value);
	node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
	if (node->quoted || (length && strcmp(value, "~") != 0 && strcasecmp(value, "null") != 0))
		node->kind = NODE_TEXT;
	return true;
}

static bool build(struct builder *builder, const yaml_event_t *event, unsigned depth,
		  struct yaml_node **result);

static bool build_children(struct builder *builder, struct yaml_node *node, unsigned depth)
{
	for (yaml_event_t event; next_event(builder, &event);) {
		struct yaml_node *child = NULL;

		if (event.type == YAML_SEQUENCE_END_EVENT || event.type == YAML_MAPPING_END_EVENT)
			return true;
		bool built = build(builder, &event, depth, &child);
		yaml_event_delete(&event);
		if (child) {
			*vec_push(&node->children) = child;
			node->height = MAX(node->height, child->height + 1);
		}
		if (!built)
			break;
	}
	return false;
}

static bool build(struct builder *builder, const yaml_event_t *event, unsigned depth,
		  struct yaml_node **result)
{
	if (event->type == YAML_ALIAS_EVENT)
		return build_alias(builder, event, depth, result);

	struct yaml_node *node = *result = xcalloc(1, sizeof(*node));
	size_t nodes_before = builder->nodes++, bytes_before = builder->bytes;
	const yaml_char_t *anchor;
	bool built;

	*vec_push(&builder->document->nodes) = node;
	node->start = place_of(event->start_mark);
	node->end = place_of(event->end_mark);
	node->text = xstrdup("");
	if (event->type == YAML_SCALAR_EVENT) {
		anchor = event->data.scalar.anchor;
		built = build_scalar(builder, event, node) &&
			within_limits(builder, node->start, depth);
	} else {
		node->kind = event->type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
		anchor = node->kind == NODE_MAP ? event->data.mapping_start.anchor
						: event->data.sequence_start.anchor;
		built = within_limits(builder, node->start, depth + 1) &&
			build_children(builder, node, depth + 1);
	}
	node->expanded_nodes = builder->nodes - nodes_before;
	node->expanded_bytes = builder->bytes - bytes_before;
	if (anchor)
		*hashmap_slot(&builder->anchors, TEXT_KEY((const char *)anchor)) = node;
	return built;
}

static void build_stream(struct builder *builder)
{
	struct document *document = builder->document;
	bool more = true;

	for (yaml_event_t event; more && next_event(builder, &event); yaml_event_delete(&event)) {
		if (event.type == YAML_STREAM_END_EVENT) {
			more = false;
		} else if (event.type == YAML_DOCUMENT_START_EVENT && !document->root &&
			   !event.data.document_start.implicit) {
			document->marker = place_of(event.start_mark);
		} else if (event.type < YAML_ALIAS_EVENT) {
			continue;
		} else if (!document->root) {
			more = build(builder, &event, 0, &document->root);
		} else if (event.type != YAML_SCALAR_EVENT || event.data.scalar.length) {
			document->second = place_of(event.start_mark);
			more = false;
		}
	}
}

/* The place of the first tag, if the text starts with one after any # lines. */
static struct text_place find_xml(const struct document *document)
{
	const char *end = document->text + document->length;

	vec_for_each (start, &document->line_starts) {
		const char *next = document->text + *start;

		while (next < end && (*next == ' ' || *next == '\t' || *next == '\r'))
			next++;
		if (end - next > 1 && next[0] == '<' && next[1] != '<')
			return place_of_byte(document, next - document->text);
		if (next < end && *next != '\n' && *next != '#')
			break;
	}
	return (struct text_place){ 0 };
}

void document_parse(struct document *document, const char *text, size_t length)
{
	struct builder builder = { .document = document };

	*document = (struct document){ .text = text, .length = length };
	if (length > DOCUMENT_MAX_BYTES) {
		fail(document, (struct text_place){ 1, 1 }, "limit",
		     xasprintf("the file is larger than the limit of %d MiB",
			       DOCUMENT_MAX_BYTES >> 20),
		     "check that it holds counter definitions, and split it");
		return;
	}
	*vec_push(&document->line_starts) =
		length >= 3 && !memcmp(text, byte_order_mark, 3) ? 3 : 0;
	for (size_t i = 0; i < length; i++)
		if (text[i] == '\n')
			*vec_push(&document->line_starts) = i + 1;

	struct text_place xml = find_xml(document);
	if (xml.line) {
		fail(document, xml, "xml",
		     xstrdup("this is XML, the form of ROCm 6.2 and older, which later ones do not read"),
		     "rewrite the counters in YAML, under 'rocprofiler-sdk:' and 'counters:'");
		return;
	}
	if (!yaml_parser_initialize(&builder.parser))
		abort();
	yaml_parser_set_input(&builder.parser, feed, &builder);
	build_stream(&builder);
	yaml_parser_delete(&builder.parser);
	hashmap_free(&builder.anchors, NULL);
}

void document_free(struct document *document)
{
	vec_for_each (node, &document->nodes) {
		free((*node)->text);
		free((*node)->source_offsets);
		vec_free(&(*node)->children);
		free(*node);
	}
	vec_free(&document->nodes);
	vec_free(&document->line_starts);
	free(document->failure.cause);
}

/*
 * Quoting and folding change only blanks, so the text is matched backwards from the node's end.
 * Where that fails, as it does over escapes, the offsets stay 0.
 */
static unsigned *match_source(const struct document *document, const struct yaml_node *node)
{
	size_t length = strlen(node->text);
	unsigned *offsets = xcalloc(length + 1, sizeof(*offsets));

	if (!length || node->end.line > document->line_starts.len)
		return offsets;

	size_t at = MIN(document->line_starts.items[node->end.line - 1] + node->end.column - 1,
			document->length);
	if (node->quoted && at && strchr("'\"", document->text[at - 1]))
		at--;
	for (size_t i = length; i--;) {
		if (isspace((unsigned char)node->text[i]))
			continue;
		while (at && isspace((unsigned char)document->text[at - 1]))
			at--;
		if (!at || document->text[--at] != node->text[i])
			break;
		offsets[i] = at;
	}
	offsets[length] = offsets[length - 1] ? offsets[length - 1] + 1 : 0;
	return offsets;
}

struct text_place document_locate(const struct document *document, const struct yaml_node *node,
				  size_t offset)
{
	if (!node->source_offsets)
		((struct yaml_node *)node)->source_offsets = match_source(document, node);
	return node->source_offsets[offset] ? place_of_byte(document, node->source_offsets[offset])
					    : node->start;
}

static struct map_entry find_merged(const struct yaml_node *merged, const char *key)
{
	if (merged->kind == NODE_LIST) {
		vec_for_each (map, &merged->children) {
			struct map_entry entry = node_find(*map, key);

			if (entry.key)
				return entry;
		}
	}
	return node_find(merged, key);
}

struct map_entry node_find(const struct yaml_node *map, const char *key)
{
	struct map_entry own = { 0 }, merged = { 0 };

	for (size_t i = 0; map && map->kind == NODE_MAP && i + 1 < map->children.len; i += 2) {
		const struct yaml_node *name = map->children.items[i];
		const struct yaml_node *value = map->children.items[i + 1];

		if (!strcmp(name->text, key)) {
			if (!own.key)
				own = (struct map_entry){ .key = name, .value = value };
			else if (!own.again)
				own.again = name;
		} else if (!merged.key && !name->quoted && !strcmp(name->text, "<<")) {
			merged = find_merged(value, key);
			merged.merge = merged.key ? name : NULL;
		}
	}
	return own.key ? own : merged;
}
