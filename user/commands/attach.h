/* What `attach` was asked to do. */
#pragma once
#include "commands/commands.h"
#include "commands/extra_counters.h"
#include "commands/html_file.h"
#include "recorder/sentry.h"
#include "views/summary.h"

struct attach_options {
	struct target target;
	struct tracer_options tracer;
	struct sentry_options sentry;
	struct figure_options figures;
	struct extra_counters extra;
	const struct format *format;
	const char *separator, *output, *trace, *html;
	uint64_t duration_ns, interval_ns; /* 0 for none */
	bool summary;			   /* of the whole run, after the intervals */
	char **command;			   /* or NULL */
};

/* Exits with EXIT_USAGE if they make no sense. */
void attach_parse(struct attach_options *options, int argc, char **argv);
