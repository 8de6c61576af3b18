/* The built-in table of NVIDIA's releases. `make layout-table` writes its rows. */
#pragma once
#include "backends/nccl/fields.h"

/* The versions, oldest first; NULL past the last. */
const char *table_release(size_t index);
/* False for a version that is not in the table. Without one for aarch64, it gives x86-64's. */
bool layout_from_table(const char *version, bool is_arm64, struct layout *layout);
/* Whether one of NVIDIA's builds of that version has code with this CRC-32. */
bool table_has_build(const char *version, uint32_t checksum);

typedef VEC(uint32_t) clue_list;

/* Adds the keys of the sightings (witnesses.h) that have been the field's in every release. */
void table_clues(enum nccl_field field, clue_list *clues);
