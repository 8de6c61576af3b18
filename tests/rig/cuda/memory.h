/* The size that NCCL asked for, which cuMem never hears: NCCL rounds it up first. */
#pragma once
#include <stddef.h>

/* NCCL clears exactly what it asked for, as soon as it has the allocation. */
void memory_note_cleared(const void *memory, size_t size);
size_t memory_size(const void *memory);
