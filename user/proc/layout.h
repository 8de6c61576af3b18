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
};

enum { MAX_FIELDS = 128 };

struct layout {
	enum layout_source source;
	struct field fields[MAX_FIELDS];
};
