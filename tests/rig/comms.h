/* A rank's communicators, each with its stream and buffers. */
#pragma once
#include "common/control.h"
#include "cuda/library.h"

struct comm {
	int index; /* in --comms */
	const struct library *library;
	ncclComm_t handle;
	int rank, size;
	cudaStream_t stream;
	char *in, *out;
	int64_t completed; /* iterations; only the GPU's thread uses this */
};

extern struct comm comms[MAX_COMMS];

/* Calls one of the library's functions and checks its result. */
#define NCCL(library, function, ...) \
	nccl_leave(#function, ((typeof(function) *)nccl_enter(library, #function))(__VA_ARGS__))

void *nccl_enter(const struct library *library, const char *name);
void nccl_leave(const char *name, ncclResult_t result);

void comms_create(int world_rank, struct library *const *libraries);
void comms_destroy(void);
