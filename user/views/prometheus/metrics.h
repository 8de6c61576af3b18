/* The series in Prometheus's text format. docs/metrics.md lists the metrics. */
#pragma once
#include "model/following.h"
#include "model/standing.h"
#include "views/prometheus/series.h"
#include <stdio.h>

/* All that one scrape shows. */
struct exposition {
	const struct series_table *table;
	bool is_lean;
	enum following following;
	int64_t unwritten; /* files of the recorder's; NOT_KNOWN without one */
	standing_list standings;
};

void metrics_print(FILE *stream, const struct exposition *exposition);

/* What the exporter itself uses. A count that is not known is NOT_KNOWN. */
struct own_usage {
	uint64_t cpu_ns, started_wall_ns;
	int64_t resident_bytes, descriptors;
};

/* The exporter's own CPU time, memory and descriptors, under the names that all exporters use. */
void metrics_print_process(FILE *stream, const struct own_usage *usage);
