/* Between usage.c, which follows a function's values, and traits.c, which describes their uses. */
#pragma once
#include "base/hashmap.h"
#include "elf/lift.h"
#include "elf/usage.h"

/* The first two uses stand for the number 0, and for the stack pointer at the function's entry. */
enum { ORIGIN_ZERO, ORIGIN_STACK };

/* origin * factor + offset, plus some multiple of `stride` if an array was indexed. */
struct linear_value {
	uint32_t origin; /* a use */
	uint32_t stride;
	uint64_t factor, offset;
};

/* An access or a call. */
struct use_event {
	uint32_t action; /* its place in the list */
	uint32_t use;	 /* 0 for a call */
	uint64_t shape;
	bool has_message;
};

/* A comparison of a member leads to an action. */
struct branch_outcome {
	uint32_t use, action;
};

struct usage_walk {
	const struct binary *binary;
	struct usage *usage;
	action_list actions;
	uint32_t action;       /* the one that is being followed */
	struct hashmap use_at; /* each use's place in the list, by all but its shape */
	VEC(struct use_event) events;
	VEC(struct branch_outcome) outcomes;
};

/* The place of that use, which is added if it is new. */
uint32_t walk_use(struct usage_walk *walk, enum use_kind kind, uint32_t base, uint64_t number,
		  unsigned size);
/* A new value, of which only the shape is known. */
struct linear_value walk_unknown(struct usage_walk *walk, uint64_t shape);

/* Gives the member that is accessed. `stored` is NULL for a load. */
uint32_t traits_of_access(struct usage_walk *walk, struct linear_value address, unsigned size,
			  const struct linear_value *stored);
/* Both values go into one operation. */
void traits_of_operands(struct usage_walk *walk, uint64_t operation, struct linear_value a,
			struct linear_value b);
/* The value is advanced by a constant, as a pointer into an array is. */
void traits_of_step(struct usage_walk *walk, struct linear_value value, uint64_t step);
/* An argument that was not set for this call is NULL. */
void traits_of_call(struct usage_walk *walk, struct linear_value callee,
		    const struct linear_value *const *arguments, size_t count);
/* Adds those that take the whole function to tell. */
void traits_finish(struct usage_walk *walk);

static inline uint64_t mix(uint64_t hash, uint64_t more)
{
	return scramble(scramble(hash) ^ more);
}
