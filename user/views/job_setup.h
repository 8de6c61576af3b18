/* The lines of a verdict that say how its job is set up. */
#pragma once
#include "model/job_setup.h"
#include <stdio.h>

/* `index` counts the lines under one heading. */
typedef void line_printer(FILE *stream, const char *heading, size_t index, const char *text);

void print_job_setup(FILE *stream, const struct job_setup *setup, line_printer *print);
