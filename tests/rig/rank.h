/* One rank's process. */
#pragma once
#include "cuda/library.h"

/* Sets NCCL's environment, loads the libraries (a list that ends in NULL), runs and exits. */
__attribute__((noreturn)) void rank_run(int rank, struct library *const *libraries);
/* Loads the libraries, whose list ends with NULL, and puts the stand-ins for CUDA in them. */
void rank_load(struct library *const *libraries);
