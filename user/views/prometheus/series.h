/*
 * The label sets that are exported, and their totals. Rows come and go, and may learn their rank
 * late, so each row's growth is added to the series that it belongs to at the time. Nothing is ever
 * taken out of a series: it only retires, some time after its process or communicator has gone.
 */
#pragma once
#include "base/hashmap.h"
#include "model/reading.h"
#include "model/row_type.h"

/*
 * Each process has this limit to itself in each group, so that no job can crowd out another, nor
 * a job's many peers its ranks.
 */
enum { MAX_LABEL_SETS = 1024 };

struct series {
	char *labels; /* as the exposition format has them, without the braces */
	/* The totals of all its rows, and the gauges of those that live. */
	struct row sum;
	uint64_t live_ns; /* the reading's elapsed_ns when its subject was last there */
};

/* The series of one metric_group. */
struct series_group {
	const struct row_type *type;
	const struct metric_group *rule;
	VEC(struct series *) series; /* the oldest first */
	struct hashmap by_labels, count_of_pid;
	uint64_t left_out; /* updates of a row that found no room */
};

struct series_table {
	uint64_t keep_ns; /* for how long a series outlives its subject */
	VEC(struct series_group) groups;
	struct reading
		reading; /* the latest, with a note for each process that has met the limit */
};

/* Takes over the reading, which must follow the last by less than the tracer keeps ended rows. */
void series_update(struct series_table *table, struct reading *reading);
void series_table_free(struct series_table *table);

enum { MAX_LABELS_SIZE = 2048 };

struct labels {
	size_t length;
	char text[MAX_LABELS_SIZE];
};

/* Appends name="value", escaped. An empty value is no label, as in Prometheus. */
void labels_add(struct labels *labels, const char *name, const char *value);
/* The same unless the number is negative. */
void labels_add_number(struct labels *labels, const char *name, int number);
