/*
 * The mappings that are safe to search. Reading a device's mapping can migrate pages or reach the
 * hardware, and reading a file's can block, so only code and private anonymous memory are listed.
 */
#pragma once
#include "inspect/memory.h"

enum region_kind { REGION_NONE, REGION_CODE, REGION_ANONYMOUS, REGION_HEAP, REGION_STACK };

struct region {
	uint64_t start, end, inode;
	enum region_kind kind;
};

typedef VEC(struct region) region_list; /* by address */
typedef VEC(uint64_t) address_list;

void regions_read(pid_t pid, region_list *regions);
/* The region that holds the address; its kind is REGION_NONE if there is none. */
struct region regions_find(const region_list *regions, uint64_t address);

static inline bool region_is_data(struct region region)
{
	return region.kind >= REGION_ANONYMOUS;
}

typedef void (*word_visitor)(void *context, uint64_t address, const uint64_t *words, size_t count);

/*
 * Passes the resident pages of [start, end) to `visit`, and touches no other. Stops early once
 * about *budget bytes have been read, which it counts down. Returns where it stopped.
 */
uint64_t visit_resident(struct memory *memory, uint64_t start, uint64_t end, int64_t *budget,
			word_visitor visit, void *context);

/* Drops from a sorted list its repeats, and what is not resident: reading that could block. */
void keep_resident(pid_t pid, address_list *addresses);
