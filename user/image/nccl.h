/* The parts of the planner for NCCL and RCCL. */
#pragma once
#include "image/plan.h"

/* ncclProxyProgress(); size 0 if it is not found. */
struct span nccl_find_loop(const struct binary *binary);

/* These look for code in `range` only, and add nothing that they are unsure of. */
void nccl_plan_proxy(const struct binary *binary, struct span range, const struct function *loop,
		     struct image *image);
void nccl_plan_calls(const struct binary *binary, struct span range, struct image *image);
void nccl_find_globals(const struct binary *binary, struct span range, const struct function *loop,
		       struct image *image);

/* Returns false, with `layout` unspecified, if the debug information lacks NCCL's structs. */
bool layout_from_dwarf(Elf *elf, struct layout *layout);
/* Returns false for a version that is not in the table. */
bool layout_from_table(const char *version, bool is_arm64, struct layout *layout);
/* Whether every member lies inside its struct, and every struct is of a plausible size. */
bool layout_is_sound(const struct layout *layout);
