/* Writes markup in such a way that text from a job stays text. */
#pragma once
#include "model/rank.h"
#include <stdio.h>

/*
 * As fprintf(), but only the format is markup: each %s is cleaned, escaped and cut, at its
 * precision or else at 2,000 bytes. It knows %s, %d, %zu, %f and %%.
 */
void markup(FILE *stream, const char *format, ...) PRINTF(2);

/* `name` is its class, by which the styles and the tests know it. */
void section_begin(FILE *stream, const char *name, const char *title);
void section_end(FILE *stream);
/* A section with no data, and the reason. */
void section_empty(FILE *stream, const char *name, const char *title, const char *why);
/* Says that a list was cut, if it was. `noun` is in the singular. */
void markup_left_out(FILE *stream, size_t count, const char *noun);

/* The rank in words. A click on it shows its detail, if its number in the job is known. */
void markup_rank(FILE *stream, const struct rank_id *who, const char *text);
/* A bar that fills a share of its track, with a tick at another share unless that is 0. */
void markup_bar(FILE *stream, double share, double tick);

/* The number by which the map knows a rank, or NOT_KNOWN. */
static inline int number_in_job(const struct rank_id *who)
{
	return who->global_rank != NOT_KNOWN ? who->global_rank : who->job_rank;
}

/* "1,024 ranks" */
struct phrase count_phrase(size_t count, const char *noun);
