/*
 * What the CPU of a rank's process did while it was watched. Collectives inside one NVLink node
 * reach no proxy, so there this is what tells a hung job from a busy or an idle one.
 */
#pragma once
#include <stdbool.h>

/*
 * CPU_IN_CUDA and CPU_IN_NCCL: an application thread was inside that library at every look. CUDA
 * that NCCL has called counts as NCCL. CPU_ELSEWHERE: no application thread was inside either at
 * any look.
 */
enum cpu_place { CPU_PLACE_UNKNOWN, CPU_IN_CUDA, CPU_IN_NCCL, CPU_ELSEWHERE, CPU_PLACE_COUNT };

/*
 * CPU_LAUNCHING: it launched work, began a wait for the GPU, or called NCCL. CPU_QUIET: every way
 * to do so was probed for at least half of the wait, and none was taken.
 */
enum cpu_activity { CPU_ACTIVITY_UNKNOWN, CPU_QUIET, CPU_LAUNCHING, CPU_ACTIVITY_COUNT };

/*
 * Of a quiet process. GPU_WORK_UNFINISHED: an application thread stayed in one wait for the GPU, or
 * kept polling the same event or stream. GPU_WORK_UNAWAITED: no such thread waited or polled at
 * all. The GPU may still have work of which nobody asks.
 */
enum gpu_work { GPU_WORK_UNKNOWN, GPU_WORK_UNAWAITED, GPU_WORK_UNFINISHED };

/* All zeros means that nothing is known. */
struct cpu_state {
	enum cpu_place place;
	enum cpu_activity activity;
	enum gpu_work work;
	bool only_waits;	/* of CPU_LAUNCHING: it gave the GPU no work. This is not stored */
	bool main_thread_polls; /* for that work, as often as a loop that only waits does */
	/* The CUDA or NCCL function, or for CPU_ELSEWHERE the main thread's innermost named one. */
	char *function; /* or NULL */
};

static inline bool cpu_waits_for_gpu(const struct cpu_state *cpu)
{
	return cpu->place == CPU_IN_CUDA || cpu->main_thread_polls;
}

extern const char *const cpu_place_names[CPU_PLACE_COUNT];

/* CPU_IN_CUDA or CPU_IN_NCCL for a name of the form of their public ones; else CPU_ELSEWHERE. */
enum cpu_place place_of_name(const char *function);
/* The same for the name of a file that holds nothing but such a library. */
enum cpu_place place_of_module(const char *module);
/* Whether it is a library that starts threads on behalf of others. */
bool is_thread_library(const char *module);
