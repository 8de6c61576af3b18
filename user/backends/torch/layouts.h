/* The table of layouts, and the proof of one against live memory. */
#pragma once
#include "backends/torch/fields.h"
#include "proc/layout.h"

enum part_proof { PROOF_UNTRIED, PROOF_HOLDS, PROOF_FAILED };

/* What is known of one process's classes. Set the first two members, and leave the rest zero. */
struct torch_layout {
	const char *version; /* if the table has it, no other release's layout is tried */
	bool old_strings;    /* it was built with the strings that libstdc++ had before C++11 */
	enum part_proof proofs[PART_COUNT];
	struct field fields[TORCH_FIELD_COUNT]; /* size 0 for what is not proven */
};

/* Whether this is an unchanged release that the table has: 2.8.0+cu128, but not 2.8.0a0+git. */
bool layout_is_listed(const struct torch_layout *layout);

/*
 * Whether an object makes sense by the offsets that the layout has at that moment. It must fail if
 * a member that it cannot do without has size 0.
 */
typedef bool part_check(void *object);

/*
 * Checks an object. If its part is not proven yet, it is checked with each layout that may be the
 * process's, and the part keeps the members on which all that pass agree. The last call of `check`
 * is with those, so it may leave results in the object.
 */
bool layout_prove(struct torch_layout *layout, enum torch_part part, part_check *check,
		  void *object);
