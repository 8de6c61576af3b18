#include "base/text.h"
#include "definitions/tables.h"
#include <search.h>
#include <stdarg.h>
#include <string.h>

enum { ARCHITECTURES_IN_TEXT = 8 };

/* The tree gives the order of output, and joins a finding made on several architectures. */
struct finding {
	struct diagnostic public; /* first, so that the two convert */
	unsigned file;
};

static int compare_findings(const void *left, const void *right)
{
	const struct finding *first = left, *second = right;
	const struct diagnostic *a = left, *b = right;

	if (first->file != second->file)
		return COMPARE(first->file, second->file);
	if (a->line != b->line)
		return COMPARE(a->line, b->line);
	if (a->column != b->column)
		return COMPARE(a->column, b->column);
	if (a->counter != b->counter)
		return strcmp(a->counter ? a->counter : "", b->counter ? b->counter : "");
	return strcmp(a->cause, b->cause);
}

static void add_finding(struct definitions *set, struct origin origin, bool is_error,
			const char *code, char *cause, const char *remedy)
{
	struct counter *counter = origin.counter;
	struct finding key = { .file = origin.file };

	key.public = (struct diagnostic){
		.is_error = is_error,
		.code = code,
		.file = set->tables->files.items[origin.file],
		.line = origin.place.line,
		.column = origin.place.column,
		.counter = counter && !counter->unnamed ? counter->public.name : NULL,
		.cause = cause,
	};

	struct finding **slot = tfind(&key, &set->tables->diagnostic_tree, compare_findings);
	struct finding *finding = slot ? *slot : xcalloc(1, sizeof(*finding));
	if (!slot) {
		*finding = key;
		finding->public.cause = xstrdup(cause);
		finding->public.remedy = xstrdup(remedy);
		tsearch(finding, &set->tables->diagnostic_tree, compare_findings);
		*vec_push(&set->diagnostics) = &finding->public;
		*(is_error ? &set->errors : &set->warnings) += 1;
	}
	if (origin.architecture)
		*vec_push(&finding->public.architectures) = origin.architecture;
	if (is_error && counter)
		counter_skip(set, counter, "line %u: %s", origin.place.line, cause);
}

static bool report(struct definitions *set, struct origin origin, bool is_error, const char *code,
		   const char *format, va_list args)
{
	char message[2048];

	if (set->tables->refused)
		return true;
	if (++set->tables->reports > MAX_REPORTS) {
		snprintf(message, sizeof(message), "the problems pass the limit of %d",
			 MAX_REPORTS);
		add_finding(set, origin, true, "limit", message,
			    "mend those that are listed, and check again");
		set->tables->refused = true;
		return true;
	}
	vsnprintf(message, sizeof(message), format, args);

	/* The last tab: only a cause quotes text that may hold one. */
	char *tab = strrchr(message, '\t');
	if (tab)
		*tab = '\0';
	add_finding(set, origin, is_error, code, message, tab ? tab + 1 : "mend it");
	return is_error;
}

bool report_error(struct definitions *set, struct origin origin, const char *code,
		  const char *format, ...)
{
	va_list args;

	va_start(args, format);
	bool is_error = report(set, origin, true, code, format, args);
	va_end(args);
	return is_error;
}

bool report_warning(struct definitions *set, struct origin origin, const char *code,
		    const char *format, ...)
{
	va_list args;

	va_start(args, format);
	bool is_error = report(set, origin, set->tables->options.strict, code, format, args);
	va_end(args);
	return is_error;
}

static int compare_pointers(const void *a, const void *b)
{
	return compare_findings(*(void *const *)a, *(void *const *)b);
}

static int compare_architectures(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void tidy_architectures(void *item)
{
	typeof(((struct diagnostic *)item)->architectures) *list =
		&((struct diagnostic *)item)->architectures;
	size_t kept = 0;

	vec_sort(list, compare_architectures);
	vec_for_each (architecture, list)
		if (!kept || list->items[kept - 1] != *architecture)
			list->items[kept++] = *architecture;
	list->len = kept;
}

void diagnostics_finish(struct definitions *set)
{
	tdestroy(set->tables->diagnostic_tree, tidy_architectures);
	set->tables->diagnostic_tree = NULL;
	vec_sort(&set->diagnostics, compare_pointers);
}

char *diagnostic_text(const struct diagnostic *diagnostic)
{
	size_t count = diagnostic->architectures.len, used = 0;
	char scope[ARCHITECTURES_IN_TEXT * sizeof(", gfx12345") + 48] = "";
	struct label place = { 0 };

	for (size_t i = 0; i < MIN(count, ARCHITECTURES_IN_TEXT); i++)
		used += sprintf(scope + used, "%sgfx%x", i ? ", " : " (on ",
				diagnostic->architectures.items[i]);
	if (count > ARCHITECTURES_IN_TEXT)
		used += sprintf(scope + used, " and %zu more", count - ARCHITECTURES_IN_TEXT);
	if (count)
		scope[used] = ')';
	if (diagnostic->line)
		place = text_label(":%u:%u", diagnostic->line, diagnostic->column);

	char *raw = xasprintf("%s%s: %s: %s%s%s%s; %s", diagnostic->file, place.text,
			      diagnostic->is_error ? "error" : "warning",
			      diagnostic->counter ? diagnostic->counter : "",
			      diagnostic->counter ? ": " : "", diagnostic->cause, scope,
			      diagnostic->remedy);
	char *clean = text_clean(raw);
	free(raw);
	return clean;
}

json_t *diagnostic_record(const struct diagnostic *diagnostic)
{
	json_t *record = json_record("diagnostic"), *architectures = json_array();

	json_put_text(record, "severity", diagnostic->is_error ? "error" : "warning");
	json_put_text(record, "code", diagnostic->code);
	json_put_text(record, "file", diagnostic->file);
	json_object_set_new(record, "line",
			    diagnostic->line ? json_integer(diagnostic->line) : json_null());
	json_object_set_new(record, "column",
			    diagnostic->line ? json_integer(diagnostic->column) : json_null());
	json_put_text(record, "counter", diagnostic->counter);
	vec_for_each (architecture, &diagnostic->architectures)
		json_array_append_new(architectures, json_sprintf("gfx%x", *architecture));
	json_object_set_new(record, "architectures", architectures);
	json_put_text(record, "cause", diagnostic->cause);
	json_put_text(record, "remedy", diagnostic->remedy);
	return record;
}
