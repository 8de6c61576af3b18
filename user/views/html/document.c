#include "views/html/document.h"
#include "base/text.h"
#include <html_assets.h>
#include <stdarg.h>

enum {
	MAX_JOBS_LISTED = 200,
	MAX_JOBS_IN_FULL = 20,
	/* No job begins past this much markup. roster.c has the room of the maps. */
	MAX_MARKUP_BYTES = 400 * 1000,
	MAX_NOTES = 60,
	MAX_FAILED_HOSTS = 20,
};

static const char *const tone_names[] = { "fault", "warning", "unsure", "fine" };

static FILE *open_text(char **text, size_t *size)
{
	FILE *stream = open_memstream(text, size);

	if (!stream)
		abort(); /* out of memory */
	return stream;
}

void document_begin(struct html_document *document, const char *command, const char *source,
		    uint64_t wall_ns, size_t ranks)
{
	*document = (struct html_document){ .ranks = ranks };
	document->stream = open_text(&document->body, &document->size);
	markup(document->stream,
	       "<header><b>ncclbpf %s</b><span>%s</span><span>%s</span></header>\n<main>\n",
	       command, source, wall_ns ? text_time(wall_ns).text : "");
}

void document_list_jobs(struct html_document *document, const job_headline_list *headlines)
{
	FILE *stream = document->stream;

	if (headlines->len < 2)
		return;
	markup(stream, "<nav><h2>%s</h2><ol>\n", count_phrase(headlines->len, "verdict").text);
	for (size_t i = 0; i < MIN(headlines->len, MAX_JOBS_LISTED); i++) {
		const struct job_headline *line = &headlines->items[i];

		markup(stream, "<li class=\"%s\"><span class=\"kind\">%s</span><a",
		       tone_names[line->tone], line->kind);
		if (i < MAX_JOBS_IN_FULL)
			markup(stream, " href=\"#job%zu\"", i + 1);
		markup(stream, ">%.300s</a><small>%.120s</small></li>\n", line->summary,
		       line->job.text);
	}
	markup(stream, "</ol>");
	markup_left_out(stream, headlines->len - MIN(headlines->len, MAX_JOBS_LISTED), "verdict");
	markup(stream, "</nav>\n");
}

bool document_begin_job(struct html_document *document)
{
	size_t written = ftell(document->stream);

	if (document->jobs &&
	    (document->jobs == MAX_JOBS_IN_FULL ||
	     written > MAX_MARKUP_BYTES + document->map_bytes + document->detail_bytes))
		return false;
	markup(document->stream, "<article id=\"job%zu\">\n", ++document->jobs);
	return true;
}

void document_end_job(struct html_document *document)
{
	markup(document->stream, "</article>\n");
}

void verdict_begin(FILE *stream, const struct job_headline *headline)
{
	markup(stream,
	       "<section class=\"verdict %s\"><p class=\"tags\"><span class=\"kind\">%s</span>",
	       tone_names[headline->tone], headline->kind);
	markup(stream, "<small>%s</small></p>\n", headline->job.text);

	/* Only the first sentence is set large. */
	char *first = xstrdup(headline->summary), *end = strstr(first, ". ");
	if (end)
		end[1] = '\0';
	markup(stream, "<h1>%s</h1>\n", first);
	if (end)
		markup(stream, "<p class=\"lead\">%s</p>\n", end + 2);
	free(first);
}

void verdict_end(FILE *stream)
{
	section_end(stream);
}

void markup_term(FILE *stream, const char *heading, size_t index, const char *text)
{
	if (*heading && !index)
		markup(stream, "<dt>%s</dt>", heading);
	markup(stream, "<dd>%s</dd>\n", text);
}

void document_note(struct html_document *document, const char *format, ...)
{
	va_list arguments;
	char text[1024];

	if (document->notes.len == MAX_NOTES) {
		document->notes_left_out++;
		return;
	}
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	*vec_push(&document->notes) = xstrdup(text);
}

void document_note_input(struct html_document *document, const struct input *input)
{
	for (size_t i = 0; i < MIN(input->failed.len, MAX_FAILED_HOSTS); i++)
		document_note(document, "%s failed: %s", input->failed.items[i].host,
			      input->failed.items[i].message);
	if (input->failed.len > MAX_FAILED_HOSTS)
		document_note(document, "%s failed; -j lists them all",
			      count_phrase(input->failed.len - MAX_FAILED_HOSTS, "more host").text);
	if (input->damaged)
		document_note(document, "skipped %s; the first is at %s",
			      count_phrase(input->damaged, "damaged record").text,
			      input->first_damaged);
	if (input->other_lines)
		document_note(document, "skipped %s with no record; the first is at %s",
			      count_phrase(input->other_lines, "line").text, input->first_other);
}

static void write_notes(struct html_document *document)
{
	static const char title[] = "What could not be seen";
	FILE *stream = document->stream;

	if (!document->notes.len) {
		section_empty(stream, "notes", title,
			      "There are no notes beyond what is said above.");
		return;
	}
	section_begin(stream, "notes", title);
	markup(stream, "<ul id=\"notes\">\n");
	vec_for_each (note, &document->notes) {
		markup(stream, "<li>%.800s</li>\n", *note);
		free(*note);
	}
	markup(stream, "</ul>");
	markup_left_out(stream, document->notes_left_out, "note");
	section_end(stream);
	vec_free(&document->notes);
}

/* Only page.html is searched for the blanks, and never what is put into them. */
static void fill_template(FILE *stream, const char *body, const struct job_headline *headline)
{
	const struct {
		const char *name, *text;
	} blanks[] = {
		{ "{{style}}", (const char *)asset_css },
		{ "{{script}}", (const char *)asset_js },
		{ "{{script hash}}", asset_js_hash },
		{ "{{version}}", VERSION },
		{ "{{body}}", body },
		{ "{{title}}", NULL },
	};

	for (const char *at = (const char *)asset_html; *at;) {
		size_t i = 0;

		while (i < ARRAY_LEN(blanks) && !starts_with(at, blanks[i].name))
			i++;
		if (i == ARRAY_LEN(blanks)) {
			fputc(*at++, stream);
			continue;
		}
		if (blanks[i].text)
			fputs(blanks[i].text, stream);
		else
			markup(stream, "%s: %.120s", headline->kind, headline->summary);
		at += strlen(blanks[i].name);
	}
}

char *document_finish(struct html_document *document, const job_headline_list *headlines)
{
	char *page = NULL;
	size_t size;
	FILE *stream = open_text(&page, &size);

	if (document->jobs < headlines->len)
		markup(document->stream,
		       "<p class=\"left-out\">Only the first %zu of the %s are shown in full; --job ID chooses a job.</p>\n",
		       document->jobs, count_phrase(headlines->len, "verdict").text);
	write_notes(document);
	markup(document->stream, "</main>");
	fclose(document->stream);
	fill_template(stream, document->body, headlines->items);
	fclose(stream);
	free(document->body);
	return page;
}
