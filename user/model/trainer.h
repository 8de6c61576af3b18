/* A process's place in its training job: the rank that the job's own logs give it. */
#pragma once
#include "base/base.h"

/* From the least trusted to the most. A launcher's environment is only what the process was told.
 */
enum rank_source {
	RANK_FROM_NOTHING,
	RANK_FROM_SLURM,
	RANK_FROM_MPI,
	RANK_FROM_TORCHRUN, /* RANK and WORLD_SIZE, whoever has set them */
	RANK_FROM_GROUP,    /* PyTorch's own process groups */
	RANK_SOURCE_COUNT
};

/* All zeros means that nothing is known. */
struct trainer {
	enum rank_source source;
	int rank, world_size; /* only with a source */
	/*
	 * The same on all ranks of one launch, and on no others: a hash of what the launcher told
	 * them all. It joins ranks that share no communicator. 0 if there is no such thing.
	 */
	uint64_t launch;
};

extern const char *const rank_source_names[RANK_SOURCE_COUNT];

/* For people: "torchrun's environment". */
const char *rank_source_text(enum rank_source source);

/* Of two that may be RANK_FROM_NOTHING, the less trusted that is not. */
static inline enum rank_source weaker_source(enum rank_source a, enum rank_source b)
{
	return a && b ? MIN(a, b) : a ?: b;
}

static inline bool trainer_equals(const struct trainer *a, const struct trainer *b)
{
	return a->source == b->source && a->rank == b->rank && a->world_size == b->world_size &&
	       a->launch == b->launch;
}
