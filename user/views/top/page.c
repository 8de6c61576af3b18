#include "views/top/page.h"
#include "base/text.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MIN_WRAP = 16 };

static void add(struct page *page, enum style style, const char *format, va_list args)
{
	struct line *line = &page->lines.items[page->lines.len - 1];
	char raw[2048];

	vsnprintf(raw, sizeof(raw), format, args);
	*vec_push(&line->spans) = (struct text_span){ style, text_clean(raw) };
}

void page_blank(struct page *page)
{
	vec_push(&page->lines);
}

void page_line(struct page *page, enum style style, const char *format, ...)
{
	va_list args;

	page_blank(page);
	va_start(args, format);
	add(page, style, format, args);
	va_end(args);
}

void page_add(struct page *page, enum style style, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add(page, style, format, args);
	va_end(args);
}

/* Counts bytes, and no character of UTF-8 is wider than it is long. */
static int wrap_at(const char *text, int room)
{
	int length = strnlen(text, room + 1);

	if (length <= room)
		return length;
	const char *blank = memrchr(text, ' ', length);
	if (blank)
		return blank - text;
	while ((text[room] & 0xc0) == 0x80)
		room--;
	return room;
}

void page_paragraph(struct page *page, enum style style, const char *lead, const char *text)
{
	int indent = strlen(lead), room = MAX(page->width - indent, MIN_WRAP);
	char *clean = text_clean(text);

	for (const char *next = clean; *next; lead = "") {
		int length = wrap_at(next, room);

		page_line(page, style, "%-*s%.*s", indent, lead, length, next);
		next += length;
		next += strspn(next, " ");
	}
	free(clean);
}

void page_move(struct page *to, struct page *from, size_t first, size_t count)
{
	for (size_t i = first; i < from->lines.len && i - first < count; i++) {
		*vec_push(&to->lines) = from->lines.items[i];
		from->lines.items[i] = (struct line){ 0 };
	}
}

void page_free(struct page *page)
{
	vec_for_each (line, &page->lines) {
		vec_for_each (span, &line->spans)
			free(span->text);
		vec_free(&line->spans);
	}
	vec_free(&page->lines);
}
