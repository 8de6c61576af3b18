/*
 * Reading another process's memory, many pieces to a system call, without growing it.
 *
 * process_vm_readv() pins each page, and from Linux 5.19 that first gives the process a private
 * copy of a page that it shares with a fork. A rank shares its heap with its data loaders. So such
 * pages are read through /proc/PID/mem, which pins nothing. That file is used for no others, since
 * it is slower, and reaches into a device's mapping where process_vm_readv() refuses.
 */
#pragma once
#include "proc/layout.h"
#include <sys/types.h>

struct piece {
	uint64_t address;
	void *into;
	size_t size;
};

/* Set `pid` and `layout`, and leave the rest zero. */
struct memory {
	pid_t pid;
	const struct layout *layout;
	/*
	 * Set while reading only pages that the process keeps writing. It unshares those itself, so
	 * they are read without asking the kernel about each, which takes a quarter of the time.
	 */
	bool rewritten;
	int error; /* -errno once the process itself cannot be read, as opposed to an address */
	VEC(struct piece) queue;
	bool is_open;
	int mem, pagemap;
	uint64_t *pages; /* room for memory_visit() */
};

/* Reads do this when they need to. It also clears an error that was a shortage. 0 or -errno. */
int memory_open(struct memory *memory);
/* Gives back its descriptors and buffers. It may be used again. */
void memory_close(struct memory *memory);

/* Queues a read. `into` must stay in place until memory_fetch(). */
void memory_want(struct memory *memory, uint64_t address, void *into, size_t size);
/* The same for an integer or pointer member, which is 0 where the version lacks it. */
void memory_want_field(struct memory *memory, uint64_t object, unsigned field, uint64_t *into);
/* Reads what is queued, in order. False if some piece could not be read; such a one is zeroed. */
bool memory_fetch(struct memory *memory);

/* One piece, and whatever was queued. */
bool memory_read(struct memory *memory, uint64_t address, void *into, size_t size);
/* 0 if it cannot be read. */
uint64_t memory_field(struct memory *memory, uint64_t object, unsigned field);
/* A single read from a process. 0, -EFAULT if the address cannot be read, or another -errno. */
int memory_read_once(pid_t pid, uint64_t address, void *into, size_t size);

/*
 * Whether the address is in anonymous memory that is resident. Only such memory is safe to read on
 * a guess: a file's can block, and a device's can migrate pages or reach the hardware.
 */
bool memory_is_resident(struct memory *memory, uint64_t address);

typedef void (*word_visitor)(void *context, uint64_t address, const uint64_t *words, size_t count);

/*
 * Passes such pages of [start, end) to `visit`, and touches no other. Stops early once about
 * *budget bytes have been read, which it counts down. Returns where it stopped.
 */
uint64_t memory_visit(struct memory *memory, uint64_t start, uint64_t end, int64_t *budget,
		      word_visitor visit, void *context);

/* The part of a struct that holds some neighbouring members: one piece in place of many. */
enum { EXTENT_LIMIT = 512 };

struct extent {
	uint32_t offset, size;
};

/* False if the members lie further apart than EXTENT_LIMIT. */
bool extent_cover(struct extent *extent, const struct layout *layout, const unsigned *fields,
		  size_t count);
/* A covered member, out of a copy of the extent. */
uint64_t extent_field(const struct extent *extent, const struct layout *layout, const void *copy,
		      unsigned field);
