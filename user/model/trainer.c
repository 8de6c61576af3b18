#include "model/trainer.h"

const char *const rank_source_names[RANK_SOURCE_COUNT] = { "", "slurm", "mpi", "torchrun",
							   "process-group" };

const char *rank_source_text(enum rank_source source)
{
	static const char *const texts[RANK_SOURCE_COUNT] = { "", "Slurm's environment",
							      "MPI's environment",
							      "torchrun's environment", "PyTorch" };

	return texts[source];
}
