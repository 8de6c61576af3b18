/*
 * Finds one GPU's training step. Its counts come from samples of NCCL's memory, so they go on under
 * a CUDA graph and between the governor's windows. Each count is searched for a period, and the
 * step is the longest of those: what is reduced once a step repeats less often than the rest.
 */
#pragma once
#include "analysis/steps/streams.h"
#include "model/nccl.h"

/* Those below these are NCCL's counts of launches of each collective. */
enum stream_source {
	STREAM_COMPLETED = FUNC_COLLECTIVE_COUNT, /* collectives whose network part has ended */
	STREAM_SENT,				  /* FIFO steps of one connection for sends */
	STREAM_EXCHANGED, /* calls of send and receive, while the probes stay in */
};

/* All zeros is an empty one. */
struct step_log {
	VEC(struct stream) streams;
	uint64_t searched_ns;
	/* What the last search found. */
	size_t chosen; /* a place in `streams` */
	struct period period;
	uint32_t stride;
};

/* Takes each reading of a count, whether or not it has risen. One that has fallen starts anew. */
void step_log_count(struct step_log *log, uint64_t comm, unsigned source, uint64_t count,
		    uint64_t time_ns);
/* Takes the arguments of a call, with the count of launches before it. */
void step_log_call(struct step_log *log, uint64_t comm, unsigned function, uint64_t number,
		   uint64_t count, unsigned type);
void step_log_search(struct step_log *log, uint64_t now);
/* The steps by the period last found; none if there was none. Their ends count from `began_ns`. */
struct step_series step_log_series(const struct step_log *log, uint64_t began_ns);
void step_log_free(struct step_log *log);
