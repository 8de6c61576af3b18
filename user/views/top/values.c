#include "views/top/values.h"
#include "model/figures.h"
#include <math.h>
#include <string.h>

/* In the order of a bar. The marks tell them apart without colour. */
static const struct {
	enum total total;
	char mark;
	enum style style;
	const char *name;
} parts[] = {
	{ TOTAL_ACTIVE, '#', STYLE_ACTIVE, "active" },
	{ TOTAL_APPEND, '+', STYLE_APPEND, "append" },
	{ TOTAL_IDLE, '=', STYLE_IDLE, "idle" },
	{ TOTAL_SLEEP, '.', STYLE_SLEEP, "sleep" },
	{ TOTAL_UNKNOWN, '?', STYLE_PLAIN, "unknown" },
};

double value_of(const char *counter, const struct row *row)
{
	struct figure figure = figure_of(counter_named(counter), row, 0);

	return figure.reason || !row->seen[TOTAL_LIFETIME] ? NAN : (double)figure.value;
}

double rate_of(const char *counter, const struct row *row, uint64_t elapsed_ns)
{
	return value_of(counter, row) * NS_PER_SEC / MAX(elapsed_ns, 1);
}

double share_of(const char *counter, const struct row *row, enum total whole)
{
	return row->seen[whole] ? 100 * value_of(counter, row) / row->seen[whole] : NAN;
}

struct label spell_rate(double value)
{
	static const char *const units[] = { "", "k", "M", "G", "T", "P" };
	size_t unit = 0;

	if (isnan(value))
		return text_label("-");
	if (value > 0 && value < 0.05)
		return text_label("<0.1");
	for (; value >= 999.5 && unit + 1 < ARRAY_LEN(units); unit++)
		value /= 1000;
	return text_label("%.*f%s", value > 0 && value < 99.95, value, units[unit]);
}

struct label spell_percent(double value)
{
	if (value > 0 && value < 1)
		return text_label("<1");
	/* Only all of it is 100. */
	return spell_number(value > 99 && value < 99.99 ? 99 : value > 100 ? 100 : value);
}

struct label spell_number(double value)
{
	return isnan(value) ? text_label("-") : text_label("%.0f", value);
}

struct label spell_age(uint64_t ns)
{
	unsigned seconds = ns / NS_PER_SEC;

	if (seconds < 120)
		return text_label("%us", seconds);
	return seconds < 7200 ? text_label("%um", seconds / 60) : text_label("%uh", seconds / 3600);
}

void add_bar(struct page *page, const struct row *threads, int width)
{
	uint64_t whole = row_sum(threads, THREAD_TIME, false), sum = 0;
	char marks[256];
	int drawn = 0;

	if (!whole) {
		page_add(page, STYLE_PLAIN, "%-*s", width, "not seen");
		return;
	}
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		sum += row_value(threads, parts[i].total);
		int end = lround((double)sum / whole * width);

		memset(marks, parts[i].mark, sizeof(marks));
		page_add(page, parts[i].style, "%.*s", MIN(end - drawn, (int)sizeof(marks)), marks);
		drawn = end;
	}
}

void add_bar_legend(struct page *page)
{
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		page_add(page, parts[i].style, "%c", parts[i].mark);
		page_add(page, STYLE_PLAIN, " %s  ", parts[i].name);
	}
}
