/* The stand-in GPU: one thread that runs each stream in order, and all streams side by side. */
#pragma once
#include "common/links.h"
#include <driver_types.h>
#include <stdbool.h>
#include <stdint.h>

/* A place in a stream: what an event records. All zeros is always reached. */
struct mark {
	cudaStream_t stream;
	uint64_t tasks;
};

void gpu_start(void);

/* Streams are never freed, since marks outlive them. */
cudaStream_t stream_create(bool for_user);
bool stream_is_users(cudaStream_t stream);
struct mark stream_mark(cudaStream_t stream);
bool mark_reached(struct mark mark);
void mark_wait(struct mark mark);

/*
 * One of the job's own kernels. Its address is the function that is passed to cudaLaunchKernel(),
 * and it takes one argument of `size` bytes. The GPU calls `advance` until that returns true.
 */
struct job_kernel {
	bool (*advance)(void *argument);
	size_t size;
};

/* One that only takes its time. Leave `end_ns` 0. */
extern const struct job_kernel computing_kernel;

struct computation {
	uint64_t duration_ns, end_ns;
};

/* These queue a task. A kernel's arguments are copied. */
void stream_launch(cudaStream_t stream, const void *stub, const void *args, size_t size);
void stream_run(cudaStream_t stream, const struct job_kernel *kernel, const void *argument);
void stream_call(cudaStream_t stream, void (*function)(void *), void *argument);
void stream_wait(cudaStream_t stream, struct mark mark);

/* Gives a fault to what the kernels queued from now on send. */
void stream_set_link_fault(cudaStream_t stream, enum link_fault fault);

/* The process's one graph. While capturing, tasks for any stream go into it, in one sequence. */
void graph_capture(bool on);
bool graph_capturing(void);
void graph_replay(cudaStream_t stream);
void graph_on_destroy(void (*function)(void *), void *argument);
void graph_destroy(void);
