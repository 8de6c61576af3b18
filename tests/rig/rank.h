/* One rank's process. */
#pragma once
#include "library.h"

/* Sets NCCL's environment, loads the libraries (a list that ends in NULL), runs and exits. */
__attribute__((noreturn)) void rank_run(int rank, struct library *const *libraries);
