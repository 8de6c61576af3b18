/* Text for people: making untrusted text harmless, and spelling numbers. */
#pragma once
#include "base/base.h"
#include <string.h>

/*
 * Returns a new string that is valid UTF-8 and safe on a terminal: control characters, direction
 * overrides and stray bytes become \xNN. Cleaning twice changes nothing.
 */
char *text_clean(const char *raw);
/* The same into a buffer, cut at a whole character. */
void text_clean_into(char *clean, size_t size, const char *raw);

/* Short text returned by value: printf("%s", text_bytes(size).text). */
struct label {
	char text[48];
};

struct label text_label(const char *format, ...) PRINTF(1);
struct label text_grouped(double value, int decimals); /* 1,204.31 */
struct label text_bytes(double bytes);		       /* 1.0 MiB */
struct label text_duration(double ns);		       /* 79.8 usec */
struct label text_bandwidth(double bytes_per_second);  /* 9.85 MB/s */
struct label text_clock(uint64_t ns);		       /* 6 min 12 s */
struct label text_time(uint64_t wall_ns);	       /* 2026-12-30 03:12:44 UTC */

/* A quantity in the largest unit of which it has at least one, for a column of each. */
struct scaled {
	double value;
	const char *unit; /* at most 4 characters */
	bool is_whole;	  /* the unit is the smallest, which has no fractions */
};

struct scaled scale_bytes(double bytes);
struct scaled scale_duration(double ns);
struct scaled scale_bandwidth(double bytes_per_second);

/* Sorts the numbers and returns a new string such as "0-3,7", ending in ",..." past the limit. */
char *text_ranges(int *numbers, size_t count, size_t max_ranges);

static inline bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

static inline const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* Either may be NULL, which equals only NULL. */
bool same_text(const char *a, const char *b);
