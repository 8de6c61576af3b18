/* A thread like PyTorch's watchdog, which asks CUDA about each unfinished call every 100 ms. */
#pragma once
#include <driver_types.h>

void watchdog_start(void);
/* Records an event after the call that was just queued, for the thread to ask about. */
void watchdog_watch(cudaStream_t stream);
