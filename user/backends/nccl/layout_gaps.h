/*
 * What a derived layout can do without. A missing member reads as 0, which could make an innocent
 * rank look guilty. So only those may be missing whose readers ask for them first.
 */
#pragma once
#include "backends/nccl/fields.h"
#include "model/rank.h"

bool field_is_needed(enum nccl_field field);
/* Takes out a member that is not needed, and those that are of no use without it. */
void layout_leave_out(struct layout *layout, enum nccl_field field);
/* What cannot be seen for that: "rings and trees, adapters"; "" if nothing was left out. */
struct phrase layout_gaps(const struct layout *layout);
/* "ncclComm.rank" */
struct phrase field_name(enum nccl_field field);
