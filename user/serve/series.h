/*
 * The label sets that are exported, and their totals. Rows come and go, and may learn their rank
 * late, so each row's growth is added to the series that it belongs to at the time. Nothing is ever
 * taken out of a series: it only retires, some time after its process or communicator has gone.
 */
#pragma once
#include "model/reading.h"

/* A kind of row, with the labels that are kept of it. */
enum view {
	VIEW_LIBRARY,
	VIEW_PROXY,
	VIEW_RANK,
	VIEW_CALLS,
	VIEW_SIZES,
	VIEW_NET,
	VIEW_DURATIONS,
	VIEW_PEERS,
	VIEW_HPX,
	VIEW_ROCM_THREADS,
	VIEW_ROCM_CALLS,
	VIEW_ROCM_FAILURES,
	VIEW_ROCM_VALUES,
	VIEW_COUNT
};

/* Each view has this limit to itself, so that a job's many peers cannot crowd out its ranks. */
enum { MAX_LABEL_SETS = 1024 };

struct series {
	char *labels; /* as the exposition format has them, without the braces */
	/* The totals of all its rows, and the gauges of those that live. */
	struct row sum;
	uint64_t live_ns; /* the reading's elapsed_ns when its subject was last there */
};

struct series_table {
	uint64_t keep_ns;		      /* for how long a series outlives its subject */
	VEC(struct series) views[VIEW_COUNT]; /* each in the order of its labels */
	uint64_t left_out[VIEW_COUNT];	      /* updates of a row that found no room */
	struct reading reading;		      /* the latest */
};

/* Takes over the reading, which must follow the last by less than the tracer keeps ended rows. */
void series_update(struct series_table *table, struct reading *reading);
void series_table_free(struct series_table *table);

const char *view_name(enum view view);

enum { MAX_LABELS_SIZE = 2048 };

struct labels {
	size_t length;
	char text[MAX_LABELS_SIZE];
};

/* Appends name="value", escaped. An empty value is no label, as in Prometheus. */
void labels_add(struct labels *labels, const char *name, const char *value);
