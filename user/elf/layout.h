/* Finds a library's layout in its debug information. */
#pragma once
#include "proc/layout.h"
#include <libelf.h>

/* The members that a backend reads. Each one's place in the list is its place in the layout. */
struct layout_descriptor {
	/* "a.b" is a member of a member, "a[]" the first element of an array, "" the whole struct.
	 */
	const struct member_path {
		const char *type, *path;
	} * members;
	size_t count;
	/* The only source files that are opened, without their endings. The list ends in NULL. */
	const char *const *sources;
};

/* Members that are not found have size 0. */
void layout_from_dwarf(Elf *elf, const struct layout_descriptor *descriptor, struct layout *layout);
/* Whether every member lies inside its struct, where its size is known, and all sizes are
 * plausible. */
bool layout_is_sound(const struct layout_descriptor *descriptor, const struct layout *layout);
