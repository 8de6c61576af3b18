/* The series in Prometheus's text format. docs/metrics.md lists the metrics. */
#pragma once
#include "serve/series.h"
#include <stdio.h>

void metrics_print(FILE *stream, const struct series_table *table);

/* The exporter's own CPU time, memory and descriptors, under the names that all exporters use. */
void metrics_print_process(FILE *stream, uint64_t started_wall_ns);
