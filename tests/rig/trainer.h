/* What a trainer's process has besides NCCL: memory, threads and forked children. */
#pragma once

/* Adds the heap, the mappings and the idle threads. Call it before any communicator is made. */
void trainer_grow(void);
/* Forks the data loaders and starts the fork storm. */
void trainer_fork(void);
