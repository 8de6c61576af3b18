/* Reading another process's memory, many pieces to a system call. */
#pragma once
#include "image/layout.h"
#include <sys/types.h>

struct piece {
	uint64_t address;
	void *into;
	size_t size;
};

struct memory {
	pid_t pid;
	const struct layout *layout;
	int error; /* -errno once the process itself cannot be read, as opposed to an address */
	VEC(struct piece) queue;
};

/* Queues a read. `into` must stay in place until memory_fetch(). */
void memory_want(struct memory *memory, uint64_t address, void *into, size_t size);
/* The same for an integer or pointer member, which is 0 where the version lacks it. */
void memory_want_field(struct memory *memory, uint64_t object, enum field_id field, uint64_t *into);
/* Reads what is queued. False if some piece could not be read; such a piece is zeroed. */
bool memory_fetch(struct memory *memory);

/* One piece, and whatever was queued. */
bool memory_read(struct memory *memory, uint64_t address, void *into, size_t size);
/* 0 if it cannot be read. */
uint64_t memory_field(struct memory *memory, uint64_t object, enum field_id field);

/* The part of a struct that holds some neighbouring members: one piece in place of many. */
enum { EXTENT_LIMIT = 512 };

struct extent {
	uint32_t offset, size;
};

/* False if the members lie further apart than EXTENT_LIMIT. */
bool extent_cover(struct extent *extent, const struct layout *layout, const enum field_id *fields,
		  size_t count);
/* A covered member, out of a copy of the extent. */
uint64_t extent_field(const struct extent *extent, const struct layout *layout, const void *copy,
		      enum field_id field);
