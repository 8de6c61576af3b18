/*
 * How a function uses the members of structures, told without their offsets.
 *
 * In `if (a->b->count == 3)`, `count` has the trait "4 bytes, two pointers from the first argument,
 * compared with 3". Another build of the function has a member with that trait too, wherever it
 * has moved and whichever registers hold it. A trait is kept only as a hash.
 */
#pragma once
#include "elf/binary.h"

enum use_kind {
	USE_NONE,     /* a value from elsewhere, such as a call's result */
	USE_ARGUMENT, /* `number` counts from 0 */
	USE_MEMBER,   /* `size` bytes are read or written at the offset `number` */
	USE_PART,     /* that offset lies in a copy that may be of several members at once */
	USE_ADDRESS,  /* the address of what is at that offset is stored or passed on */
	USE_STRIDE,   /* `number` is the size of an array's elements */
	USE_CONSTANT, /* `number` is passed to a function, as a size may be */
};

struct use {
	enum use_kind kind;
	uint32_t base; /* the use whose value is the pointer to the structure; 0 if there is none */
	uint32_t size;
	uint32_t number;
	uint8_t accesses; /* a bit each for whether it is read, and written */
	bool is_copied;	  /* to or from another structure */
	uint64_t shape;	  /* a hash of where its value comes from */
};

enum trait_kind {
	TRAIT_ACCESS,	  /* whether it is read or written, and through what */
	TRAIT_FLOW,	  /* where its value comes from, or goes */
	TRAIT_MESSAGE,	  /* the message that it is printed in, or decides on */
	TRAIT_SUMMARY,	  /* all of the above together */
	TRAIT_NEIGHBOURS, /* the distances to the next members that are used */
	TRAIT_SEQUENCE,	  /* what the code does just before and after */
};

struct trait {
	uint32_t use; /* its place in the list */
	enum trait_kind kind;
	uint64_t hash;
};

struct usage {
	VEC(struct use) uses;
	VEC(struct trait) traits;
	VEC(uint64_t) callees; /* of its direct calls */
};

/* Leaves it empty if the function lies outside .text or is implausibly long. */
void usage_read(const struct binary *binary, struct span function, struct usage *usage);
void usage_free(struct usage *usage);
