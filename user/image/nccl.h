/* The parts of the planner for NCCL and RCCL. */
#pragma once
#include "image/plan.h"

/* Adds the proxy thread's sites and finds the globals, or explains in image->no_edges. */
void nccl_plan_proxy(const struct binary *binary, struct image *image);

/* Returns false, with `layout` unspecified, if the debug information lacks NCCL's structs. */
bool layout_from_dwarf(Elf *elf, struct layout *layout);
/* Returns false for a version that is not in the table. */
bool layout_from_table(const char *version, bool is_arm64, struct layout *layout);
/* Whether every member lies inside its struct, and every struct is of a plausible size. */
bool layout_is_sound(const struct layout *layout);
