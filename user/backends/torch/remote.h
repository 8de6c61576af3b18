/*
 * Copies of a process's C++ objects, and the containers of libstdc++ in them. Any pointer may be
 * stale or hostile, so only resident anonymous memory is read: a device's would reach the hardware.
 */
#pragma once
#include "backends/torch/build.h"
#include "backends/torch/layouts.h"
#include "proc/memory.h"

enum { OBJECT_SIZE = 1536, CHECKED_PAGES = 256, TEXT_SIZE = 128 };

struct remote {
	struct memory memory;
	struct torch_build build;
	struct torch_layout layout;
	int64_t clock_offset_ns; /* its CLOCK_MONOTONIC less ours, in a time namespace */
	uint64_t deadline_ns;
	int64_t reads_left;
	uint64_t resident[CHECKED_PAGES]; /* the numbers of pages that were so in this turn */
};

/* The start of an object. What could not be read is zero, as is all beyond `size`. */
struct object {
	uint64_t address;
	size_t size;
	uint8_t bytes[OBJECT_SIZE];
};

struct remote *remote_new(pid_t pid, const struct torch_build *build);
/* Accepts NULL. */
void remote_free(struct remote *remote);

/* Starts a turn of reading. Once its time or its number of reads is spent, every read fails. */
void remote_begin(struct remote *remote, uint64_t duration_ns);
bool remote_is_spent(const struct remote *remote);

bool remote_read(struct remote *remote, uint64_t address, void *into, size_t size);
/* 0 if it cannot be read. */
uint64_t remote_word(struct remote *remote, uint64_t address);
/* Copies up to `size` bytes, since the object may be smaller and end with its mapping. */
bool object_read(struct remote *remote, uint64_t address, size_t size, struct object *object);

/* A number or a pointer at an offset. */
uint64_t object_number(const struct object *object, size_t offset, size_t size);

static inline uint64_t object_word(const struct object *object, size_t offset)
{
	return object_number(object, offset, sizeof(uint64_t));
}

static inline bool has_field(const struct remote *remote, enum torch_field field)
{
	return remote->layout.fields[field].size;
}

/* Beyond any object if the field is not known, so that what is read there is zero or invalid. */
static inline size_t offset_of(const struct remote *remote, enum torch_field field)
{
	return has_field(remote, field) ? remote->layout.fields[field].offset : OBJECT_SIZE;
}

/* The value of a member, or its first word: for a smart pointer, that is the pointer. */
static inline uint64_t member(const struct remote *remote, const struct object *object,
			      enum torch_field field)
{
	return object_number(object, offset_of(remote, field), remote->layout.fields[field].size);
}

static inline bool is_class(const struct remote *remote, uint64_t first_word, enum torch_symbol id)
{
	return first_word && first_word == remote->build.symbols[id];
}

/* Whether it is a live object that a c10::intrusive_ptr can hold: one with a table and a count. */
bool is_counted(struct remote *remote, uint64_t address);

/* ---- Containers. Each is given by a copy of the object that holds it, and its offset there. ----
 */

typedef VEC(uint64_t) pointer_list;

static inline size_t string_size(const struct remote *remote)
{
	return remote->layout.old_strings ? 8 : 32;
}

/* A std::string, cut to TEXT_SIZE and not cleaned. False if it is none. */
bool string_read(struct remote *remote, const struct object *object, size_t offset, char *text);

/* A std::vector's length in items of this size; -1 if it is none. */
int64_t vector_length(const struct object *object, size_t offset, size_t item_size);

/* The addresses of a std::unordered_map's pairs. False if it is none, or has more than `most`. */
bool hash_map_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
		   pointer_list *pairs);
/* Whether the copy alone looks like one. */
bool is_hash_map(const struct object *object, size_t offset);

/* The same for a std::map or a std::set, in order. */
bool tree_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
	       pointer_list *items);
bool is_tree(const struct object *object, size_t offset);

/* The addresses of the first `most` items of a std::list, and how many it has; -1 if it is none. */
int64_t list_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
		  pointer_list *items);
/* The same for a std::deque. */
int64_t deque_read(struct remote *remote, const struct object *object, size_t offset,
		   size_t item_size, size_t most, pointer_list *items);
