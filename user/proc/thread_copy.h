/*
 * A thread's registers and stack at one instant, taken without stopping it. A blocked thread is
 * read where it lies. A running one is copied by the kernel, in one timer interrupt.
 */
#pragma once
#include "proc/address_space.h"
#include "proc/system_call.h"

/* Registers go by DWARF's numbers, and the program counter follows them. */
#if defined(__x86_64__)
enum { REGISTER_SP = 7, REGISTER_PC = 16, DWARF_REGISTER_COUNT };
#elif defined(__aarch64__)
enum { REGISTER_SP = 31, REGISTER_PC = 32, DWARF_REGISTER_COUNT };
#endif

/* What a thread had when it last entered the kernel. It holds until the thread runs again. */
struct saved_registers {
	pid_t tid;
	uint64_t switches; /* how often it had left a CPU, just before they were read */
	uint64_t values[DWARF_REGISTER_COUNT];
};

struct thread_copy {
	uint64_t registers[DWARF_REGISTER_COUNT];
	bool has_all_registers; /* otherwise only the stack pointer and the program counter */
	uint8_t *stack;		/* from the stack pointer up, perhaps not to the end */
	size_t stack_size;
	bool was_running;
	struct system_call call; /* if it was not */
};

/*
 * `saved` may be NULL. /proc gives no frame pointer, so without it the stack of a blocked thread
 * can be unwound only up to the first function that uses one. A thread that is ready to run is
 * waited for until the deadline. Returns 0, -ESRCH if the thread is gone, -EAGAIN if it moved
 * during every try, or another -errno.
 */
int thread_copy_take(struct memory *memory, const struct address_space *space, pid_t tid,
		     const struct saved_registers *saved, uint64_t deadline_ns,
		     struct thread_copy *copy);
void thread_copy_free(struct thread_copy *copy);
