/* What the rules that follow the waits to their end share. */
#pragma once
#include "analysis/hang/links.h"
#include "analysis/hang/rules.h"

typedef VEC(struct gpu *) gpu_list;

/* Why the waits end at a GPU. */
enum cause {
	CAUSE_NONE,    /* they do not end there */
	CAUSE_BUSY,    /* it is at work on something else, and may yet come */
	CAUSE_UNKNOWN, /* it, or the cycle that it is in, shows no reason */
	CAUSE_STALLED, /* it has an operation with all that it needs, and does not advance it */
	CAUSE_NO_CALL, /* it has not launched the operation that others wait in */
};

enum cause cause_of(const struct gpu *gpu);

/* Of a GPU for which gpu_could_advance() holds. */
static inline const struct end *unblocked_end(const struct gpu *gpu)
{
	return gpu->unblocked ?: gpu->node_suspect->local->unblocked;
}

/* root_wording.c: each names the roots, and describes `gpu`, which is one of them. */
typedef void root_conclusion(struct verdict *verdict, const gpu_list *roots, const struct gpu *gpu);
root_conclusion conclude_no_call, conclude_stalled;
/* They have not made the call because their CPUs wait for their GPUs, or may do so. */
root_conclusion conclude_held_back;
/* Its CPU has made the call, and is blocked inside it before the launch. */
root_conclusion conclude_blocked;
/* "ncclAllReduce, blocked in cuLaunchKernelEx", for a CPU that is in CUDA or NCCL. */
struct phrase cpu_call_phrase(const struct gpu *gpu);
/* When most ranks did not make a call, those that did may be the ones at fault. */
void conclude_extra_call(struct verdict *verdict, const struct wait *edge);
/* "pid 811 on n1 sits in cudaStreamSynchronize", if its place is known. */
void describe_cpu(struct verdict *verdict, const struct gpu *gpu);
