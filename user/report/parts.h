/* One record of a run, read into a part. */
#pragma once
#include "input/fields.h"
#include "report/fleet.h"

#define MAX_TOTAL (INT64_C(1) << 62)
#define TOO_NEW "it has a name that a later ncclbpf added; use that version here"

/* NULL for an unknown type. If `fields` then has a problem, the part is only fit to free. */
struct part *part_load(struct fleet *fleet, struct fields *fields, const struct record *record);
