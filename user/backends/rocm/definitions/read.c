/* From a YAML tree, in the list form or the map form, to definitions. */
#include "backends/rocm/definitions/tables.h"
#include "base/text.h"
#include <errno.h>
#include <string.h>

#define ROOT_KEY "rocprofiler-sdk"

static const char *const kind_names[] = { "empty", "a single value", "a list", "a map" };

struct reader {
	struct definitions *set;
	struct document document;
	struct origin origin;
	enum form form;	      /* once that is known */
	size_t first_counter; /* of this file, among the set's */
};

#define ERROR(reader, node, ...) \
	report_error((reader)->set, origin_at((reader)->origin, (node)->start), __VA_ARGS__)
#define WARNING(reader, node, ...) \
	report_warning((reader)->set, origin_at((reader)->origin, (node)->start), __VA_ARGS__)

#define map_for_each(pair, map)                                  \
	for (struct yaml_node * *(pair) = (map)->children.items; \
	     (pair) && (pair) + 1 < (map)->children.items + (map)->children.len; (pair) += 2)

static bool is_optional(const struct reader *reader, const char *key)
{
	return strstr(key, "schema-version") ||
	       (reader->form == FORM_MAP && !strcmp(key, "description"));
}

/* The value of a key, or NULL. */
static const struct yaml_node *field(struct reader *reader, const struct yaml_node *map,
				     const char *key)
{
	struct map_entry entry = node_find(map, key);

	if (entry.again)
		ERROR(reader, entry.again, "repeated-key",
		      "'%s' is already given on line %u, and ROCm reads only that\t"
		      "remove one, or start a new list item with '- '",
		      key, entry.key->start.line);
	if (entry.merge)
		(is_optional(reader, key) ? report_warning : report_error)(
			reader->set, origin_at(reader->origin, entry.merge->start), "merge-key",
			"ROCm's YAML reader does not merge maps with <<, so it misses what comes that "
			"way\twrite the keys out; their values may be aliases");
	return entry.value;
}

/* Unknown keys are ignored, so a misspelt one shows only as a missing one. */
static const struct yaml_node *misspelt_key(const struct yaml_node *map, const char *key)
{
	map_for_each(pair, map) if (is_near(pair[0]->text, key)) return pair[0];
	return NULL;
}

static void report_missing(struct reader *reader, const struct yaml_node *map, const char *key,
			   const char *code, const char *remedy)
{
	const struct yaml_node *near = misspelt_key(map, key);

	if (near)
		ERROR(reader, near, code, "'%s' is missing, though there is '%s'\tspell it '%s'",
		      key, near->text, key);
	else
		ERROR(reader, map, code, "'%s' is missing\t%s", key, remedy);
}

static bool has_kind(struct reader *reader, const struct yaml_node *node, enum node_kind kind,
		     const char *what, const char *remedy)
{
	if (node->kind != kind)
		ERROR(reader, node, "wrong-type", "%s is %s, not %s\t%s", what,
		      kind_names[node->kind], kind_names[kind], remedy);
	return node->kind == kind;
}

/* A field that has to be there, of this kind and not empty; or else NULL. */
static const struct yaml_node *required(struct reader *reader, const struct yaml_node *map,
					const char *key, enum node_kind kind, const char *code,
					const char *remedy)
{
	const struct yaml_node *value = field(reader, map, key);

	if (!value)
		report_missing(reader, map, key, code, remedy);
	else if (value->kind == NODE_NULL ||
		 (value->kind == kind && !*value->text && !value->children.len))
		ERROR(reader, value, code, "'%s' is empty\t%s", key, remedy);
	else if (has_kind(reader, value, kind, text_label("'%s'", key).text, remedy))
		return value;
	return NULL;
}

static bool read_event(struct reader *reader, const struct yaml_node *map,
		       struct definition *definition)
{
	const struct yaml_node *block =
		required(reader, map, "block", NODE_TEXT, "event-without-block",
			 "name the event's hardware block, as in 'block: SQ'");
	const struct yaml_node *event =
		required(reader, map, "event", NODE_TEXT, "block-without-event",
			 "give the event's number in its block, as in 'event: 4'");

	if (block && (strlen(block->text) > MAX_NAME_BYTES || !expression_is_name(block->text))) {
		ERROR(reader, block, "wrong-type",
		      "'%.64s' is not the name of a block\twrite one such as SQ or TCC",
		      block->text);
		block = NULL;
	}
	if (!event)
		return false;
	errno = 0;
	definition->event = strtoull(event->text, NULL, 10);
	if (errno || event->text[strspn(event->text, "0123456789")])
		return !ERROR(reader, event, "wrong-type",
			      "the event '%.64s' is not an unsigned decimal number of 64 bits\t"
			      "give its number; to use a counter's name, write an 'expression'",
			      event->text);
	if (block) {
		definition->block = xstrdup(block->text);
		definition->block_place = block->start;
	}
	return block;
}

static bool read_expression(struct reader *reader, const struct yaml_node *map,
			    struct definition *definition)
{
	const struct yaml_node *node = required(reader, map, "expression", NODE_TEXT, "expression",
						"write one such as reduce(SQ_WAVES,sum)");
	struct expression *expression = &definition->expression;

	if (!node)
		return false;
	definition->text = xstrdup(node->text);
	expression_parse(expression, node->text);
	vec_for_each (problem, &expression->problems) {
		struct origin origin = origin_at(
			reader->origin, document_locate(&reader->document, node, problem->offset));

		(problem->is_error ? report_error : report_warning)(
			reader->set, origin, problem->is_error ? "expression" : "misread", "%s\t%s",
			problem->cause, problem->remedy);
	}
	definition->term_places = xcalloc(expression->terms.len, sizeof(struct text_place));
	for (size_t i = 0; i < expression->terms.len; i++)
		definition->term_places[i] =
			document_locate(&reader->document, node, expression->terms.items[i].offset);
	return expression->terms.len;
}

static const char *read_description(struct reader *reader, const struct yaml_node *map)
{
	const struct yaml_node *node = field(reader, map, "description");

	if (!node || node->kind == NODE_NULL)
		return NULL;
	has_kind(reader, node, NODE_TEXT, "'description'", "put the text in quotes");
	return node->text;
}

static void warn_undescribed(struct reader *reader, const struct yaml_node *where)
{
	WARNING(reader, where, "missing-description",
		"there is no description, which later releases of ROCm may refuse\t"
		"add 'description: ...'");
}

/* Returns NULL if it is too wrong to stand for anything. */
static struct definition *read_definition(struct reader *reader, const struct yaml_node *map,
					  const char *description)
{
	struct definition *definition = xcalloc(1, sizeof(*definition));
	const struct yaml_node *expression = node_find(map, "expression").key, *near;
	const struct yaml_node *event = node_find(map, "event").key,
			       *block = node_find(map, "block").key;
	bool usable = false;

	*vec_push(&reader->set->tables->definitions) = definition;
	definition->origin = origin_at(reader->origin, map->start);
	definition->description = xstrdup(description ? description : "");
	if (expression && (event || block)) {
		ERROR(reader, expression, "event-and-expression",
		      "the definition has both 'expression' and '%s'\t"
		      "keep either 'expression', or 'block' and 'event'",
		      event ? "event" : "block");
		read_expression(reader, map, definition);
	} else if (expression) {
		usable = read_expression(reader, map, definition);
	} else if (event || block) {
		usable = read_event(reader, map, definition);
	} else if ((near = misspelt_key(map, "expression"))) {
		ERROR(reader, near, "no-event-or-expression",
		      "'expression' is missing, though there is '%s'\tspell it 'expression'",
		      near->text);
	} else {
		ERROR(reader, map, "no-event-or-expression",
		      "the definition has neither 'event' nor 'expression'\t"
		      "add 'block' and 'event', or 'expression', in lower case");
	}
	return charge_terms(reader->set, definition, map->start) && usable ? definition : NULL;
}

static void read_architecture(struct reader *reader, struct definition *definition,
			      const struct yaml_node *node, const char *name, size_t length)
{
	uint32_t architecture = architecture_parse(name, length);

	if (!architecture)
		ERROR(reader, node, "architectures", "'%.*s' is not an architecture\t%s",
		      (int)MIN(length, 64), name,
		      memchr(name, '/', length)
			      ? "in the list form, give each one as an item of its own"
			      : "write it exactly as ROCm does, such as gfx90a or gfx942");
	else if (definition && charge_terms(reader->set, definition, node->start))
		binding_add(reader->set, definition, architecture);
}

static void start_counter(struct reader *reader, const struct yaml_node *name,
			  struct text_place where)
{
	bool usable = name && name->kind == NODE_TEXT && *name->text &&
		      strlen(name->text) <= MAX_NAME_BYTES;

	reader->origin.counter = counter_add(
		reader->set,
		usable ? name->text
		       : text_label("(unnamed at %u:%u)", where.line, where.column).text);
	reader->origin.counter->unnamed = !usable;
}

/* ROCm parses a hardware counter's name as an expression: one named 123 would always count 123. */
static void check_name(struct reader *reader, const struct yaml_node *name)
{
	static const char remedy[] = "use letters, digits and _, and start with a letter";
	char *end;

	if (strlen(name->text) > MAX_NAME_BYTES) {
		ERROR(reader, name, "limit",
		      "the name is longer than the limit of %d bytes\tshorten it", MAX_NAME_BYTES);
	} else if (!expression_is_name(name->text)) {
		(void)strtod(name->text, &end);
		if (!*end)
			ERROR(reader, name, "wrong-type", "the name is a number\t%s", remedy);
		else if (!reader->origin.counter->public.derived)
			ERROR(reader, name, "name", "ROCm cannot read a counter of this name\t%s",
			      remedy);
		else
			WARNING(reader, name, "name", "no expression can refer to this name\t%s",
				remedy);
	}
}

static void read_listed_definition(struct reader *reader, const struct yaml_node *map,
				   const char *description)
{
	static const char remedy[] = "list the architectures, as in 'architectures: [gfx942]'";

	if (!has_kind(reader, map, NODE_MAP, "the definition",
		      "give it 'architectures', and 'block' and 'event' or 'expression'"))
		return;

	const struct yaml_node *list =
		required(reader, map, "architectures", NODE_LIST, "architectures", remedy);
	struct definition *definition = read_definition(reader, map, description);
	if (!list)
		return;
	vec_for_each (item, &list->children)
		if (has_kind(reader, *item, NODE_TEXT, "the architecture", remedy))
			read_architecture(reader, definition, *item, (*item)->text,
					  strlen((*item)->text));
}

static void read_listed_counter(struct reader *reader, const struct yaml_node *map)
{
	start_counter(reader, node_find(map, "name").value, map->start);
	if (!has_kind(reader, map, NODE_MAP, "the counter",
		      "give it 'name', 'description' and 'definitions'"))
		return;

	const struct yaml_node *name = required(reader, map, "name", NODE_TEXT, "missing-name",
						"name the counter, as in 'name: MY_COUNTER'");
	const char *description = read_description(reader, map);
	const struct yaml_node *list =
		required(reader, map, "definitions", NODE_LIST, "definitions",
			 "list the definitions, each starting with '- architectures:'");
	if (!node_find(map, "description").key)
		report_missing(reader, map, "description", "missing-description",
			       "ROCm 7 aborts without it: add 'description: ...'");
	else if (!description)
		warn_undescribed(reader, map);
	for (size_t i = 0; list && i < list->children.len && !reader->set->tables->refused; i++)
		read_listed_definition(reader, list->children.items[i], description);
	if (name)
		check_name(reader, name);
}

static void check_version(struct reader *reader, const struct yaml_node *map, const char *key)
{
	const struct yaml_node *version = field(reader, map, key);

	if (version && strcmp(version->text, "1") != 0)
		ERROR(reader, version, "schema-version",
		      "'%s' is not 1, the only version known\twrite '%s: 1'", key, key);
}

static void read_list_form(struct reader *reader, const struct yaml_node *section)
{
	static const char remedy[] =
		"indent 'counters:' under '" ROOT_KEY ":', and start each counter with '- name:'";

	if (!has_kind(reader, section, NODE_MAP, "'" ROOT_KEY "'", remedy))
		return;
	check_version(reader, section, "counters-schema-version");

	const struct yaml_node *list = field(reader, section, "counters");
	if (!list)
		report_missing(reader, section, "counters", "counters-list", remedy);
	else if (has_kind(reader, list, NODE_LIST, "'counters'", remedy))
		for (size_t i = 0; i < list->children.len && !reader->set->tables->refused; i++)
			read_listed_counter(reader, list->children.items[i]);
}

static void read_mapped_counter(struct reader *reader, const struct yaml_node *name,
				const struct yaml_node *map)
{
	static const char remedy[] = "under 'architectures:', put each definition below a key "
				     "such as 'gfx90a/gfx942:'";

	start_counter(reader, name, name->start);
	if (!*name->text || name->kind != NODE_TEXT)
		ERROR(reader, name, "missing-name", "the counter has no name\tgive it one");
	if (!has_kind(reader, map, NODE_MAP, "the counter", remedy))
		return;

	const char *common = read_description(reader, map);
	const struct yaml_node *entries =
		required(reader, map, "architectures", NODE_MAP, "architectures", remedy);
	if (!entries)
		return;
	map_for_each(pair, entries)
	{
		struct definition *definition = NULL;

		if (reader->set->tables->refused)
			return;
		if (has_kind(reader, pair[1], NODE_MAP, "the definition", remedy)) {
			const char *own = read_description(reader, pair[1]);

			if (!own && !common)
				warn_undescribed(reader, name);
			definition = read_definition(reader, pair[1], own ? own : common);
		}
		for (const char *next = pair[0]->text;; next++) {
			size_t length = strcspn(next, "/");

			read_architecture(reader, definition, pair[0], next, length);
			next += length;
			if (!*next || !next[1] || reader->set->tables->refused)
				break;
		}
	}
	if (*name->text)
		check_name(reader, name);
}

/* In the map form, a top-level key is either a counter or an unknown key, to be ignored. */
static bool is_mapped_counter(const struct yaml_node *key, const struct yaml_node *value)
{
	if (node_find(value, "counters").key)
		return false;
	return node_find(value, "architectures").key ||
	       (expression_is_name(key->text) &&
		(strpbrk(key->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") ||
		 node_find(value, "description").key || node_find(value, "expression").key));
}

static void read_map_form(struct reader *reader, const struct yaml_node *root)
{
	reader->form = FORM_MAP;
	check_version(reader, root, "schema-version");
	map_for_each(pair, root)
	{
		reader->origin.counter = NULL;
		if (reader->set->tables->refused)
			return;
		if (is_mapped_counter(pair[0], pair[1]))
			read_mapped_counter(reader, pair[0], pair[1]);
		else if (pair[1]->kind == NODE_TEXT && strcmp(pair[0]->text, "schema-version") != 0)
			ERROR(reader, pair[0], "top-level-key",
			      "ROCm 6 takes '%.64s' for a counter, and aborts as it is not a map\t"
			      "remove it, or make it a comment",
			      pair[0]->text);
	}
}

static enum form read_root(struct reader *reader, const struct yaml_node *root)
{
	static const char remedy[] =
		"start the file with '" ROOT_KEY ":', and 'counters:' under it";
	const struct yaml_node *section = field(reader, root, ROOT_KEY);
	bool has_counters = false;

	if (section) {
		read_list_form(reader, section);
		return FORM_LIST;
	}
	if (!has_kind(reader, root, NODE_MAP, "the top level", remedy))
		return FORM_NONE;
	map_for_each(pair, root)
	{
		if (node_find(pair[1], "counters").key) {
			ERROR(reader, pair[0], "top-level-key",
			      "the top-level key is '%.64s'\trename it to '" ROOT_KEY "'",
			      pair[0]->text);
			read_list_form(reader, pair[1]);
			return FORM_LIST;
		}
		has_counters |= pair[1]->kind == NODE_MAP && is_mapped_counter(pair[0], pair[1]);
	}
	if (!has_counters || node_find(root, "counters").key) {
		report_missing(reader, root, ROOT_KEY, "top-level-key", remedy);
		if (node_find(root, "counters").key)
			read_list_form(reader, root);
		return FORM_NONE;
	}
	read_map_form(reader, root);
	return FORM_MAP;
}

/* The counter in which the text broke off is the last of the incomplete tree. */
static const struct yaml_node *last_name(const struct yaml_node *root)
{
	const struct yaml_node *list = node_find(node_find(root, ROOT_KEY).value, "counters").value;

	if (list && list->children.len)
		return node_find(list->children.items[list->children.len - 1], "name").value;
	if (!root || root->kind != NODE_MAP || root->children.len < 2 || root->children.len % 2)
		return NULL;

	struct yaml_node **pair = root->children.items + root->children.len - 2;
	return is_mapped_counter(pair[0], pair[1]) ? pair[0] : NULL;
}

/* ROCm 6 puts the text after that of its own file, and reads the two as one document. */
static void check_appended(struct reader *reader)
{
	const struct definitions_options *options = &reader->set->tables->options;
	const struct document *document = &reader->document;
	struct text_place first_key = document->root->children.items[0]->start;
	typeof(report_error) *report = options->base ? report_error : report_warning;

	if (options->complete)
		return;
	if (document->marker.line)
		report(reader->set, origin_at(reader->origin, document->marker), "second-document",
		       "ROCm 6 appends the file to its own, so it reads nothing after this '---'\t"
		       "remove the line");
	if (first_key.column != 1)
		report(reader->set, origin_at(reader->origin, first_key), "yaml",
		       "ROCm 6 appends the file to its own, so it cannot read a top level that is "
		       "indented or in braces\tstart each counter's name in the first column");
}

static void check_as_a_whole(struct reader *reader, enum form form)
{
	const struct definitions *base = reader->set->tables->options.base;
	struct document *document = &reader->document;

	reader->origin.counter = NULL;
	if (document->second.line)
		report_warning(
			reader->set, origin_at(reader->origin, document->second), "second-document",
			"a second YAML document starts here, and is not read, by ROCm either\t"
			"move its counters into the first");
	if (base && form && form != base->tables->form) {
		ERROR(reader, document->root, "other-form",
		      "the file is in the %s form and the built-in definitions are not: that ROCm "
		      "finds no counters in it\trewrite it in the form of %s",
		      form == FORM_MAP ? "map" : "list", base->tables->files.items[0]);
		for (size_t i = reader->first_counter; i < reader->set->counters.len; i++)
			counter_skip(reader->set,
				     (struct counter_entry *)reader->set->counters.items[i],
				     "its file is in a form that this ROCm does not read");
	} else if (form == FORM_MAP) {
		check_appended(reader);
	}
}

void read_source(struct definitions *set, unsigned file, const char *text, size_t length)
{
	struct reader reader = { set, .origin = { file, .place = { 1, 1 } },
				 .first_counter = set->counters.len };
	struct document *document = &reader.document;

	document_parse(document, text, length);
	if (document->failure.cause) {
		const struct yaml_node *name = last_name(document->root);

		if (name)
			start_counter(&reader, name, name->start);
		report_error(set, origin_at(reader.origin, document->failure.place),
			     document->failure.code, "%s\t%s", document->failure.cause,
			     document->failure.remedy);
	} else if (!document->root) {
		report_error(set, reader.origin, "top-level-key",
			     "the file is empty\tstart it with '" ROOT_KEY
			     ":', and 'counters:' under it");
	} else {
		set->tables->form = read_root(&reader, document->root);
		check_as_a_whole(&reader, set->tables->form);
	}
	document_free(document);
}
