/*
 * The page of --html: one file that needs no network. docs/page.md describes it.
 *
 *   hang_page.c, trace_page.c     choose the sections of a job, and word its verdict
 *   hang_ranks.c, trace_ranks.c   say what state each rank is in, and what its detail holds
 *   roster.c                      packs those ranks for the map, which page.js draws
 *   document.c, markup.c          the frame of the page, and the only way in for text
 *
 * Each other file is one section. Each function here gives the whole page as a new string.
 */
#pragma once
#include "analysis/report/comparison.h"
#include "records/input.h"

/* `verdicts` is what find_verdicts() made of the fleet. */
char *html_of_verdicts(const struct fleet *fleet, const struct input *input,
		       const finding_list *verdicts);
/* `comparison` may be NULL. */
char *html_of_report(const struct report *report, const struct comparison *comparison,
		     const struct input *input);
char *html_of_reading(const struct reading *reading, const finding_list *findings);
