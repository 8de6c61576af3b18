/* The summary as separated values, in `perf stat -x`'s order. docs/formats.md has the fields. */
#include "base/text.h"
#include "views/summary.h"
#include <inttypes.h>
#include <string.h>

/* Quoted as in RFC 4180 where it holds the separator. No field starts with text from a process. */
static void print_field(const struct summary *summary, const char *text, const char *ending)
{
	if (!strstr(text, summary->separator) && !strchr(text, '"')) {
		fprintf(summary->stream, "%s%s", text, ending);
		return;
	}
	fputc('"', summary->stream);
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', summary->stream);
		fputc(*text, summary->stream);
	}
	fprintf(summary->stream, "\"%s", ending);
}

/* A value that could pass for further labels has its blanks and equals signs spelt as \xNN. */
static void append(char *list, size_t size, const char *name, const char *value)
{
	size_t used = strlen(list);
	const char *escaped = strchr(value + strcspn(value, " "), '=') ? " =" : "";

	used += snprintf(list + used, size - used, "%s%s=", used ? " " : "", name);
	for (; *value && used < size; value++)
		used += snprintf(list + used, size - used,
				 strchr(escaped, *value) ? "\\x%02x" : "%c", *value);
}

static void list_labels(char *list, size_t size, const struct figure *figure)
{
	const struct row *row = figure->row;
	struct tag tags[MAX_TAGS];
	size_t count = row_tags(row, 0, tags);

	list[0] = '\0';
	if (row->who.pid) {
		append(list, size, "pid", text_label("%d", row->who.pid).text);
		append(list, size, "tid", text_label("%d", row->tid).text);
	}
	if (row->who.rank >= 0)
		append(list, size, "rank", text_label("%d", row->who.rank).text);
	if (row->who.gpu >= 0)
		append(list, size, "gpu", text_label("%d", row->who.gpu).text);
	if (row->who.comm)
		append(list, size, "comm", text_label("%016" PRIx64, row->who.comm).text);
	for (size_t i = 0; i < count; i++)
		append(list, size, tags[i].name, tags[i].value);
	if (figure->up_to)
		append(list, size, "le", text_label("%" PRIu64, figure->up_to).text);
	if (*job_name(&row->job))
		append(list, size, "job", job_name(&row->job));
	if (row->who.global_rank != NOT_KNOWN) {
		append(list, size, "global_rank", text_label("%d", row->who.global_rank).text);
		append(list, size, "rank_source", rank_source_names[row->who.rank_source]);
	}
	if (row->who.group)
		append(list, size, "group", row->who.group);
}

static struct label value_of(const struct figure *figure)
{
	if (figure->reason)
		return text_label(figure->unsupported ? "<not supported>" : "<not counted>");
	if (figure->is_real)
		return text_label("%.12g", figure->real);
	return text_label("%" PRIu64, figure->value);
}

static void print_figures(const struct summary *summary)
{
	const char *next = summary->separator;
	char labels[1024];

	vec_for_each (figure, &summary->figures->list) {
		const char *remark = figure->perturbed	 ? "perturbed"
				     : figure->estimated ? "estimated"
							 : "";

		list_labels(labels, sizeof(labels), figure);
		if (summary->interval)
			print_field(summary, text_label("%.9f", summary->end_ns / 1e9).text, next);
		print_field(summary, value_of(figure).text, next);
		print_field(summary, unit_name(figure->counter->unit), next);
		print_field(summary, figure->counter->name, next);
		print_field(summary, text_label("%" PRIu64, summary->reading->elapsed_ns).text,
			    next);
		print_field(summary, text_label("%.2f", 100 * figure->coverage).text, next);
		print_field(summary, labels, next);
		print_field(summary, figure->reason ? figure->reason : remark, "\n");
	}
}

/* Prose would break the table, so it goes with the messages. */
static void print_conclusion(const struct summary *summary, const finding_list *findings)
{
	fflush(summary->stream);
	print_findings(stderr, findings);
	print_notes(stderr, &summary->reading->notes, summary->reading);
}

const struct format csv_format = { print_figures, print_conclusion };
