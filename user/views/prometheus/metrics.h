/* The series in Prometheus's text format. docs/metrics.md lists the metrics. */
#pragma once
#include "views/prometheus/series.h"
#include <stdio.h>

void metrics_print(FILE *stream, const struct series_table *table);

/* What the exporter itself uses. A count that is not known is NOT_KNOWN. */
struct own_usage {
	uint64_t cpu_ns, started_wall_ns;
	int64_t resident_bytes, descriptors;
};

/* The exporter's own CPU time, memory and descriptors, under the names that all exporters use. */
void metrics_print_process(FILE *stream, const struct own_usage *usage);
