/* A report on many hosts, for people and for programs. */
#pragma once
#include "analysis/report/report.h"
#include "records/input.h"

void report_print_text(FILE *stream, const struct report *report, const struct input *input,
		       const struct selection *selection);
void report_print_json(FILE *stream, const struct report *report, const struct input *input,
		       const struct selection *selection);
