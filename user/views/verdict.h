/* The lines below the summary of a verdict of the hang rules, for a view that lays them out. */
#pragma once
#include "model/finding.h"
#include "views/job_setup.h"

/* Where its ranks are, for how long, and what to do. */
void print_verdict_answer(FILE *stream, const struct finding *verdict, line_printer *print);
void print_verdict_evidence(FILE *stream, const struct finding *verdict, line_printer *print);
