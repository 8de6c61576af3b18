/* The sections of a job below its verdict. Each says in one line why, if it has no data. */
#pragma once
#include "analysis/incidents/deaths.h"
#include "analysis/performance/performance.h"
#include "analysis/stacks/jobs.h"
#include "views/html/roster.h"

/* A verdict of the hang rules, with what it was made from. */
struct judged_job {
	const struct finding *verdict;
	const struct stack_job *processes; /* in snapshots; or NULL */
	const struct death_toll *toll;	   /* of a recorded incident; or NULL */
};

/* One job of a trace. */
struct measured_job {
	const struct performance *performance;
	const struct traced_job *job; /* NULL if the trace has no communicator */
	VEC(const struct finding *) findings;
	size_t order; /* the place of its first finding among all, or else past them */
};

/* hang_ranks.c and trace_ranks.c. `input` may be NULL. */
void write_hang_map(struct html_document *document, const struct judged_job *job,
		    const struct input *input);
void write_trace_map(struct html_document *document, const struct measured_job *job,
		     const struct input *input);

/* waits.c */
void write_hang_waits(FILE *stream, const struct finding *verdict);
void write_trace_waits(FILE *stream, const struct measured_job *job);

/* stack_tree.c, which notes the stacks that are lacking; and places.c */
void write_hang_stacks(struct html_document *document, const struct judged_job *job);
void write_trace_stacks(FILE *stream, const struct measured_job *job);

/* links.c */
void write_hang_links(FILE *stream, const struct finding *verdict);
void write_trace_links(FILE *stream, const struct measured_job *job);

/* steps.c */
void write_hang_steps(FILE *stream, const struct judged_job *job);
void write_trace_steps(FILE *stream, const struct measured_job *job);
