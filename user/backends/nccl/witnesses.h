/* What the functions of NCCL that are known to use our members, its witnesses, show of them. */
#pragma once
#include "elf/usage.h"

/* A trait that only one offset or size has in a witness. */
struct trait_sighting {
	uint32_t key; /* a hash of the witness and the trait */
	uint32_t use;
	uint32_t function; /* its place in the list */
	uint32_t trait;	   /* the hash of that alone */
	enum trait_kind kind;
};

/* One witness may be inlined in another, and both then have the same uses. */
struct witness_function {
	const char *name;
	size_t first_use, uses; /* its part of the testimony's list */
};

struct testimony {
	VEC(struct witness_function) functions;
	VEC(struct use) uses;
	VEC(struct trait_sighting) sightings; /* by key */
};

/* Finds the witnesses within `range` by their strings, so symbols make no difference. */
void testimony_read(const struct binary *binary, struct span range, struct testimony *testimony);
/* NULL if no use has that key, or uses of several numbers do. */
const struct trait_sighting *testimony_find(const struct testimony *testimony, uint32_t key);
void testimony_free(struct testimony *testimony);
