/* Where a library keeps the members of its structures. Its backend numbers them. */
#pragma once
#include "base/base.h"

struct field {
	uint32_t offset, size; /* bytes; a member that this version lacks has size 0 */
};

enum layout_source {
	LAYOUT_NONE,
	LAYOUT_DWARF,	   /* the library's own */
	LAYOUT_DEBUG_FILE, /* a separate file that belongs to it */
	LAYOUT_TABLE,	   /* built in, by version: a claim until live memory confirms it */
	LAYOUT_DERIVED,	   /* from the library's code: a claim, member by member */
	LAYOUT_SOURCE_COUNT,
};

/* As output names it; NULL for none. */
static inline const char *layout_source_name(enum layout_source source)
{
	static const char *const names[LAYOUT_SOURCE_COUNT] = { NULL, "dwarf", "debug-file",
								"table", "derived" };

	return names[source];
}

enum { MAX_FIELDS = 128 };

struct layout {
	enum layout_source source;
	uint32_t gaps; /* what a derived one has had to leave out, as its backend's bits */
	struct field fields[MAX_FIELDS];
};
