#include "model/trainer.h"

const char *const rank_source_names[RANK_SOURCE_COUNT] = { "", "slurm", "mpi", "torchrun",
							   "process-group" };
