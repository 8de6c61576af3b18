#include "backends/rocm/definitions/tables.h"
#include <ctype.h>

#include <stdarg.h>
#include <string.h>

static char *binding_key(uint32_t architecture, const char *name)
{
	return xasprintf("%x %s", architecture, name);
}

static void *find(const struct hashmap *map, uint32_t architecture, const char *name)
{
	char *key = binding_key(architecture, name);
	void *found = hashmap_get(map, TEXT_KEY(key));

	free(key);
	return found;
}

static void put(struct hashmap *map, uint32_t architecture, const char *name, void *value)
{
	char *key = binding_key(architecture, name);

	*hashmap_slot(map, TEXT_KEY(key)) = value;
	free(key);
}

struct counter_entry *counter_find(const struct definitions *set, const char *name)
{
	return hashmap_get(&set->tables->counter_index, TEXT_KEY(name));
}

struct counter_entry *counter_add(struct definitions *set, const char *name)
{
	struct counter_entry *counter = counter_find(set, name);

	if (!counter) {
		counter = xcalloc(1, sizeof(*counter));
		counter->public.name = xstrdup(name);
		*vec_push(&set->counters) = &counter->public;
		*hashmap_slot(&set->tables->counter_index, TEXT_KEY(name)) = counter;
	}
	return counter;
}

void counter_skip(struct definitions *set, struct counter_entry *counter, const char *format, ...)
{
	char reason[1024];
	va_list args;

	if (counter->public.skipped)
		return;
	va_start(args, format);
	vsnprintf(reason, sizeof(reason), format, args);
	va_end(args);
	counter->public.skipped = xstrdup(reason);
	set->skipped++;
}

struct binding *binding_find(const struct definitions *set, const char *name, uint32_t architecture)
{
	const struct definitions *base = set->tables->options.base;

	struct binding *built_in = base ? binding_find(base, name, architecture) : NULL;

	return built_in ? built_in : find(&set->tables->binding_index, architecture, name);
}

bool architecture_has(const struct definitions *set, uint32_t architecture, const char *block)
{
	return find(&set->tables->blocks, architecture, block);
}

/* The first field in which they differ, or NULL. ROCm compares the same ones. */
static const char *difference(const struct definition *a, const struct definition *b)
{
	if (!a->text != !b->text)
		return "kind, event against expression";
	if (a->text && strcmp(a->text, b->text) != 0)
		return "expression";
	if (!a->text && strcmp(a->block, b->block) != 0)
		return "block";
	if (a->event != b->event)
		return "event";
	return strcmp(a->description, b->description) != 0 ? "description" : NULL;
}

static void report_duplicate(struct definitions *set, const struct definition *definition,
			     const struct binding *first)
{
	const struct definitions *base = set->tables->options.base;
	const struct definitions *owner =
		base && binding_find(base, first->name, first->architecture) ? base : set;
	const struct origin *earlier = &first->definition->origin;
	const char *file = owner->tables->files.items[earlier->file];
	const char *field = difference(definition, first->definition);
	const char *whose = owner == base ? "built-in " : "";
	struct origin origin = definition->origin;

	origin.architecture = first->architecture;
	if (field)
		report_error(set, origin, "conflicting-duplicate",
			     "conflicts with the %sdefinition at %s:%u, in its %s\t"
			     "rename this counter, or remove this definition",
			     whose, file, earlier->place.line, field);
	else
		report_warning(
			set, origin, "identical-duplicate",
			"is an identical duplicate of the %sdefinition at %s:%u, and is ignored\t"
			"remove it",
			whose, file, earlier->place.line);
}

bool charge_terms(struct definitions *set, const struct definition *definition,
		  struct text_place place)
{
	struct tables *tables = set->tables;
	const struct definitions *base = tables->options.base;

	tables->bound_terms += definition->expression.terms.len +
			       strlen(definition->description) / DESCRIPTION_BYTES_PER_TERM;
	if (tables->ids + (base ? base->tables->ids : 0) >= MAX_BINDINGS ||
	    tables->bound_terms > MAX_BOUND_TERMS) {
		report_error(
			set, origin_at(definition->origin, place), "limit",
			"counted once for each architecture, and with the built-in ones, the file passes the limit of %d "
			"counters or %d terms of expressions and descriptions\tsplit it, or list fewer architectures",
			MAX_BINDINGS, MAX_BOUND_TERMS);
		tables->refused = true;
	}
	return !tables->refused;
}

void binding_add(struct definitions *set, struct definition *definition, uint32_t architecture)
{
	struct tables *tables = set->tables;
	struct counter_entry *counter = definition->origin.counter;
	struct binding *binding = binding_find(set, counter->public.name, architecture);
	const struct definitions *base = tables->options.base;
	bool is_new_architecture = !architecture_has(set, architecture, "") &&
				   !(base && architecture_has(base, architecture, ""));

	tables->ids += 1 + (is_new_architecture ? IDS_OF_PROPERTIES : 0);
	definition->dimensions |= architecture_dimensions(architecture);
	if (binding) {
		report_duplicate(set, definition, binding);
	} else {
		binding = xcalloc(1, sizeof(*binding));
		*binding = (struct binding){ counter->public.name, architecture,
					     .definition = definition };
		*vec_push(&tables->bindings) = binding;
		put(&tables->binding_index, architecture, binding->name, binding);
		put(&tables->blocks, architecture, "", binding);
		if (definition->block)
			put(&tables->blocks, architecture, definition->block, binding);
	}
	*vec_push(&counter->bindings) = binding;
	counter->public.derived |= definition->text != NULL;
}

uint32_t architecture_parse(const char *text, size_t length)
{
	static const char digits[] = "0123456789abcdef";
	uint32_t number = 0;

	if (length < 4 || length > 8 || strncmp(text, "gfx", 3) != 0 || text[3] < '1' ||
	    text[3] > '9')
		return 0;
	for (size_t i = 3; i < length; i++) {
		const char *digit = strchr(digits, text[i]);

		if (!digit)
			return 0;
		number = number << 4 | (digit - digits);
	}
	return number;
}

bool is_near(const char *a, const char *b)
{
	for (; *a && tolower((unsigned char)*a) == tolower((unsigned char)*b); a++)
		b++;
	if (!*a || !*b)
		return !(*a && a[1]) && !(*b && b[1]);
	return !strcasecmp(a + 1, b + 1) || !strcasecmp(a + 1, b) || !strcasecmp(a, b + 1) ||
	       (a[0] == b[1] && a[1] == b[0] && !strcasecmp(a + 2, b + 2));
}

static void free_counter(void *item)
{
	struct counter_entry *counter = item;

	free(counter->public.name);
	free(counter->public.skipped);
	vec_free(&counter->bindings);
	free(counter);
}

void tables_free(struct tables *tables)
{
	vec_for_each (file, &tables->files)
		free(*file);
	vec_for_each (definition, &tables->definitions) {
		free((*definition)->description);
		free((*definition)->block);
		free((*definition)->text);
		free((*definition)->term_places);
		expression_free(&(*definition)->expression);
		free(*definition);
	}
	hashmap_free(&tables->counter_index, free_counter);
	hashmap_free(&tables->binding_index, free);
	hashmap_free(&tables->blocks, NULL);
	vec_free(&tables->files);
	vec_free(&tables->definitions);
	vec_free(&tables->bindings);
	free(tables);
}
