/* The frame of a page: its heading, the list of its jobs, its notes, and the room that is left. */
#pragma once
#include "records/input.h"
#include "views/html/markup.h"

/* How a verdict is shown. Each tone has a sign as well as a colour. */
enum tone { TONE_FAULT, TONE_WARNING, TONE_UNSURE, TONE_FINE };

struct html_document {
	FILE *stream; /* of the body */
	char *body;
	size_t size;
	size_t jobs;	     /* that are shown in full */
	size_t ranks;	     /* in all jobs, among which the room for maps is shared */
	size_t map_bytes;    /* used so far by packed ranks */
	size_t detail_bytes; /* and by the texts of their details */
	VEC(char *) notes;
	size_t notes_left_out;
};

/* One line in the list at the top of a page with several jobs. */
struct job_headline {
	enum tone tone;
	const char *kind, *summary;
	struct phrase job;
};

typedef VEC(struct job_headline) job_headline_list;

/* `wall_ns` may be 0. */
void document_begin(struct html_document *document, const char *command, const char *source,
		    uint64_t wall_ns, size_t ranks);
/* Writes nothing for a single job. */
void document_list_jobs(struct html_document *document, const job_headline_list *headlines);
/* False once the page has no room for another job. */
bool document_begin_job(struct html_document *document);
void document_end_job(struct html_document *document);

/* Opens the box of a verdict, with its kind and summary. */
void verdict_begin(FILE *stream, const struct job_headline *headline);
void verdict_end(FILE *stream);
/* A line_printer, for a row of a <dl>. */
void markup_term(FILE *stream, const char *heading, size_t index, const char *text);

/* Something that could not be seen. The notes go at the end of the page. */
void document_note(struct html_document *document, const char *format, ...) PRINTF(2);
/* Those of the input: hosts that failed, and lines that were skipped. */
void document_note_input(struct html_document *document, const struct input *input);
/* Gives the whole page, with the first headline as its title, and frees the rest. */
char *document_finish(struct html_document *document, const job_headline_list *headlines);
