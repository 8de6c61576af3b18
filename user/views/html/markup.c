#include "views/html/markup.h"
#include "base/text.h"
#include <stdarg.h>

enum { MAX_TEXT_BYTES = 2000 };

static void put_text(FILE *stream, const char *raw, size_t most)
{
	char clean[MAX_TEXT_BYTES + 1];

	most = MIN(most, MAX_TEXT_BYTES);
	text_clean_into(clean, most + 1, raw);
	for (const char *letter = clean; *letter; letter++) {
		if (strchr("<>&\"'", *letter))
			fprintf(stream, "&#%d;", *letter);
		else
			fputc(*letter, stream);
	}
	if (strlen(raw) > most)
		fputs("…", stream);
}

void markup(FILE *stream, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	for (const char *at = format; *at; at++) {
		int precision = MAX_TEXT_BYTES;

		if (*at != '%' || *++at == '%') {
			fputc(*at, stream);
			continue;
		}
		if (*at == '.')
			precision = (int)strtol(at + 1, (char **)&at, 10);
		if (*at == 's')
			put_text(stream, va_arg(arguments, const char *), precision);
		else if (*at == 'd')
			fprintf(stream, "%d", va_arg(arguments, int));
		else if (*at == 'f')
			fprintf(stream, "%.*f", MIN(precision, 6), va_arg(arguments, double));
		else if (*at == 'z' && *++at == 'u')
			fprintf(stream, "%zu", va_arg(arguments, size_t));
		else
			abort(); /* the formats are constants, so this is a slip in one of them */
	}
	va_end(arguments);
}

void section_begin(FILE *stream, const char *name, const char *title)
{
	markup(stream, "<section class=\"%s\"><h2>%s</h2>\n", name, title);
}

void section_end(FILE *stream)
{
	markup(stream, "</section>\n");
}

void section_empty(FILE *stream, const char *name, const char *title, const char *why)
{
	markup(stream, "<section class=\"%s empty\"><h2>%s</h2><p>%s</p></section>\n", name, title,
	       why);
}

struct phrase count_phrase(size_t count, const char *noun)
{
	return phrase("%s %s%s", text_grouped(count, 0).text, noun, plural(count));
}

void markup_left_out(FILE *stream, size_t count, const char *noun)
{
	if (count)
		markup(stream, "<p class=\"left-out\">%s %s left out.</p>\n",
		       count_phrase(count, phrase("more %s", noun).text).text,
		       count == 1 ? "is" : "are");
}

void markup_rank(FILE *stream, const struct rank_id *who, const char *text)
{
	if (number_in_job(who) == NOT_KNOWN)
		markup(stream, "%s", text);
	else
		markup(stream, "<span data-rank=\"%d\">%s</span>", number_in_job(who), text);
}

void markup_bar(FILE *stream, double share, double tick)
{
	markup(stream, "<span class=\"bar\"><i style=\"width:%.1f%%\"></i>", 100 * MIN(share, 1));
	if (tick > 0)
		markup(stream, "<b style=\"left:%.1f%%\"></b>", 100 * MIN(tick, 1));
	markup(stream, "</span>");
}
