/* Lines of styled text, made without a terminal. Text is cleaned as it is added. */
#pragma once
#include "base/base.h"

enum style {
	STYLE_PLAIN,
	STYLE_TITLE,
	STYLE_HEADER,
	STYLE_SORTED, /* the header of the column that is sorted by */
	STYLE_WARNING,
	STYLE_ALARM,
	STYLE_ACTIVE,
	STYLE_IDLE,
	STYLE_SLEEP,
	STYLE_APPEND,
	STYLE_COUNT
};

struct text_span {
	enum style style;
	char *text;
};

struct line {
	VEC(struct text_span) spans;
};

struct page {
	int width; /* at which paragraphs are wrapped; other lines are cut where they are shown */
	VEC(struct line) lines;
};

/* Begins a line. */
void page_line(struct page *page, enum style style, const char *format, ...) PRINTF(3);
/* Adds to the last line. */
void page_add(struct page *page, enum style style, const char *format, ...) PRINTF(3);
void page_blank(struct page *page);
/* As many lines as the text takes, after `lead` on the first and as many blanks on the rest. */
void page_paragraph(struct page *page, enum style style, const char *lead, const char *text);

/* Moves up to `count` lines, from number `first` on, to the end of another page. */
void page_move(struct page *to, struct page *from, size_t first, size_t count);
void page_free(struct page *page);
