#include "backends/rocm/definitions/tables.h"
#include "base/text.h"

#include <stdarg.h>
#include <string.h>

enum { ARCHITECTURES_IN_TEXT = 8 };

/* One that is made on several architectures is kept once. */
struct filed_diagnostic {
	struct diagnostic public; /* first, so that the two convert */
	unsigned file;
};

static int compare_diagnostics(const void *left, const void *right)
{
	const struct filed_diagnostic *first = left, *second = right;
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

static void add_diagnostic(struct definitions *set, struct origin origin, bool is_error,
			   const char *code, char *cause, const char *remedy)
{
	struct counter_entry *counter = origin.counter;
	struct filed_diagnostic key = { .file = origin.file };

	key.public = (struct diagnostic){
		.is_error = is_error,
		.code = code,
		.file = set->tables->files.items[origin.file],
		.line = origin.place.line,
		.column = origin.place.column,
		.counter = counter && !counter->unnamed ? counter->public.name : NULL,
		.cause = cause,
	};

	char *text = xasprintf("%u %u %u %s %s", origin.file, (unsigned)key.public.line,
			       (unsigned)key.public.column, key.public.counter ?: "", cause);
	struct filed_diagnostic **slot = (struct filed_diagnostic **)hashmap_slot(
		&set->tables->diagnostic_index, TEXT_KEY(text));
	struct filed_diagnostic *filed = *slot ?: xcalloc(1, sizeof(*filed));

	free(text);
	if (!*slot) {
		*filed = key;
		filed->public.cause = xstrdup(cause);
		filed->public.remedy = xstrdup(remedy);
		*slot = filed;
		*vec_push(&set->diagnostics) = &filed->public;
		*(is_error ? &set->errors : &set->warnings) += 1;
	}
	if (origin.architecture)
		*vec_push(&filed->public.architectures) = origin.architecture;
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
		add_diagnostic(set, origin, true, "limit", message,
			       "mend those that are listed, and check again");
		set->tables->refused = true;
		return true;
	}
	vsnprintf(message, sizeof(message), format, args);

	/* The last tab: only a cause quotes text that may hold one. */
	char *tab = strrchr(message, '\t');
	if (tab)
		*tab = '\0';
	add_diagnostic(set, origin, is_error, code, message, tab ? tab + 1 : "mend it");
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
	return compare_diagnostics(*(void *const *)a, *(void *const *)b);
}

static int compare_architectures(const void *a, const void *b)
{
	return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

static void tidy_architectures(void *item)
{
	typeof(((struct diagnostic *)item)->architectures) *list =
		&((struct diagnostic *)item)->architectures;

	vec_sort(list, compare_architectures);
	vec_unique(list, compare_architectures);
}

void diagnostics_finish(struct definitions *set)
{
	hashmap_free(&set->tables->diagnostic_index, tidy_architectures);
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

struct json *diagnostic_record(const struct diagnostic *diagnostic)
{
	struct json *record = json_record("diagnostic");

	json_put_text(record, "severity", diagnostic->is_error ? "error" : "warning");
	json_put_text(record, "code", diagnostic->code);
	json_put_text(record, "file", diagnostic->file);
	json_put_known(record, "line", diagnostic->line ? (int64_t)diagnostic->line : -1);
	json_put_known(record, "column", diagnostic->line ? (int64_t)diagnostic->column : -1);
	json_put_text(record, "counter", diagnostic->counter);
	json_begin_array(record, "architectures");
	vec_for_each (architecture, &diagnostic->architectures)
		json_put_text(record, NULL, text_label("gfx%x", *architecture).text);
	json_end(record);
	json_put_text(record, "cause", diagnostic->cause);
	json_put_text(record, "remedy", diagnostic->remedy);
	return record;
}
