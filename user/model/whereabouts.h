/* What a process's stacks say in short: which thread matters, and where it is, in one line. */
#pragma once
#include "model/process_state.h"

/*
 * The main thread, unless that only waits for another of the process's threads, as in join() or
 * backward(); then the one that does the work. NULL if the main thread has no stack.
 */
const struct thread_stack *telling_thread(const struct process_state *process);

/* NULL if the list has no such thread. */
struct thread_stack *thread_stacks_find(const thread_stack_list *threads, pid_t tid);

/* Its Python stack, else its native one; or NULL. Accepts NULL. */
const struct call_stack *thread_call_stack(const struct thread_stack *thread);

/*
 * The outermost frame of a native stack that is a function of NCCL, CUDA or HIP; or NULL. Accepts
 * NULL.
 */
const struct stack_frame *gpu_library_call(const struct call_stack *native);

/*
 * The library that the stack has entered first: CPU_IN_NCCL, CPU_IN_CUDA or else CPU_ELSEWHERE. It
 * needs no name: RCCL's and HIP's public functions jump to their code, and so leave no frame.
 */
enum cpu_place gpu_library_place(const struct call_stack *native);

/* Its innermost frame outside PyTorch and Python's library, else its innermost; or NULL. */
const struct stack_frame *program_frame(const struct call_stack *stack);
/* A new stack with only the frames that call_stack_text() shows; NULL if there are none. */
struct call_stack *call_stack_shorten(const struct call_stack *stack);

/* These give new strings. */

/* "train (train.py:105)", "poll", or "?? (libcuda.so.1)". */
char *frame_text(const struct stack_frame *frame);
/*
 * The few frames that say most: "all_reduce (distributed_c10d.py:3007) < train (train.py:107)". Of
 * PyTorch and Python's own library, only the function that was called is given. NULL for no stack.
 */
char *call_stack_text(const struct call_stack *stack);
/* "blocked in read() on /data/shard-0412.bin", "in cudaStreamSynchronize", "running"; or NULL. */
char *thread_activity_text(const struct thread_stack *thread);
/* Both, with a comma between them. NULL if nothing is known. Accepts NULL. */
char *thread_text(const struct thread_stack *thread);
