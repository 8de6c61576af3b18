/* The summary of `attach`, as text, separated values or JSON lines. */
#pragma once
#include "base/json.h"
#include "model/figures.h"
#include "model/finding.h"

struct summary {
	FILE *stream;
	const struct reading *reading; /* of the stretch that it covers */
	struct figures *figures;       /* a format may drop some */
	const finding_list *findings;  /* with the figures of the whole run; otherwise NULL */
	uint64_t interval;	       /* from 1; 0 for the whole run */
	uint64_t end_ns;	       /* since tracing began */
	const char *separator;
};

/* Each format prints figures once a stretch, and a conclusion once a run. */
struct format {
	void (*figures)(const struct summary *summary);
	/* `summary->reading` is the whole run's, even after intervals. */
	void (*conclusion)(const struct summary *summary, const finding_list *findings);
};

extern const struct format text_format, csv_format, json_format;

/* The parts of a conclusion, for other commands too. */
void print_findings(FILE *stream, const finding_list *findings);
/* `reading` gives the ranks of their processes, and may be NULL. */
void print_notes(FILE *stream, const note_list *notes, const struct reading *reading);
/* The end of a heading: says so if ranks are numbered only by a launcher's word. */
struct label numbering_remark(enum rank_source source);
/* A verdict of the hang rules. */
void print_verdict(FILE *stream, const struct finding *verdict);
/* The lines of the text, with or without gaps between families; and its line on the time elapsed.
 */
void print_figure_lines(const struct summary *summary, bool with_gaps);
void print_elapsed(FILE *stream, const struct reading *reading);
/* Adds a figure's labels, name and value to a "counter" record. */
void figure_put_json(struct json *record, const struct figure *figure);

/* Prints a paragraph within 100 columns, its first line after `lead` and the others under it. */
void print_wrapped(FILE *stream, const char *lead, const char *text);
