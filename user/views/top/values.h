/* Figures for `top`, and their short spellings. One that could not be seen is NAN, shown as "-". */
#pragma once
#include "base/text.h"
#include "model/reading.h"
#include "views/top/page.h"

enum { MAX_JOB_WIDTH = 12 }; /* as much of a job's name as `list` shows */

/* The counter of that name, for a row or a sum of rows. */
double value_of(const char *counter, const struct row *row);
/* The same, a second. */
double rate_of(const char *counter, const struct row *row, uint64_t elapsed_ns);
/* A counter of time, in % of one of the row's totals. */
double share_of(const char *counter, const struct row *row, enum total whole);

struct label spell_rate(double value);	  /* 0.5, 812, 1.2k, 340M */
struct label spell_percent(double value); /* 0, <1, 37 */
struct label spell_number(double value);
struct label spell_age(uint64_t ns); /* 42s, 17m, 3h */

/* Adds a bar of the row's five states, or why there is none, to the last line. */
void add_bar(struct page *page, const struct row *threads, int width);
void add_bar_legend(struct page *page);
