/* A report on many hosts, for people and for programs. */
#pragma once
#include "analysis/report/comparison.h"
#include "records/input.h"

/* In both, `comparison` may be NULL. */
void report_print_text(FILE *stream, const struct report *report,
		       const struct comparison *comparison, const struct input *input,
		       const struct selection *selection);
void report_print_json(FILE *stream, const struct report *report,
		       const struct comparison *comparison, const struct input *input,
		       const struct selection *selection);

/* Their parts (comparison.c). */
void comparison_print_text(FILE *stream, const struct comparison *comparison);
void comparison_print_json(FILE *stream, const struct comparison *comparison);
/* "+12.3 msec" of the step; or "also" for a change that accounts for none of it. */
struct label change_lead(const struct run_change *change);
