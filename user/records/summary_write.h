/* What the files that write the records of a trace share. */
#pragma once
#include "records/parts.h"

struct summary_writer {
	const struct reading *reading;
	uint64_t run, interval;
	VEC(struct json *) records; /* all but the first, which has to count them */
};

/* A new record, with the run's id and its own number. */
struct json *summary_add_record(struct summary_writer *writer, const char *type);
void write_performance(struct summary_writer *writer); /* performance.c */
