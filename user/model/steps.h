/* Training steps: the period with which a GPU's calls or network operations repeat. */
#pragma once
#include "base/base.h"
#include <sys/types.h>

/* Fewer give no median worth showing. */
enum { MIN_STEPS = 3 };

/* One step or, where steps are too short to time one by one, `stride` of them in a row. */
struct step_span {
	uint64_t end_ns;  /* since tracing began */
	uint64_t step_ns; /* of each */
};

/* The latest steps of one GPU, oldest first. */
struct step_series {
	uint64_t parent; /* the id of its library's row */
	pid_t pid;
	int gpu;
	uint32_t stride;
	bool is_typical;	/* of its job on this host, so it is the one that is stored */
	uint64_t resolution_ns; /* by which the sampling can have moved a step_ns */
	VEC(struct step_span) spans;
};

typedef VEC(struct step_series) step_series_list;

struct step_statistics {
	uint64_t count; /* of steps; the rest is 0 if there are none */
	uint64_t median_ns, mean_ns, longest_ns;
	uint64_t low_ns, high_ns; /* the quartiles */
};

struct step_statistics step_statistics_of(const struct step_series *series);
/* A copy with only the spans that ended after `since_ns`. */
struct step_series step_series_since(const struct step_series *series, uint64_t since_ns);
