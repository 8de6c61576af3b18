/* The parts of the planner for NCCL and RCCL. */
#pragma once
#include "backends/nccl/fields.h"
#include "elf/plan.h"

struct search {
	const struct binary *binary;
	struct image *image;
	struct span range; /* the part of .text that holds NCCL */
	/* Empty, or 0, until found: */
	struct function loop;	  /* ncclProxyProgress() */
	struct function posted;	  /* ncclProxyOpToArgs() */
	uint64_t hook;		  /* what the loop reports its states to */
	uint64_t progress_offset; /* of progressState, as the loop's code has it */
};

/* Size 0 if it is not found. */
struct span nccl_find_loop(const struct binary *binary);

/* These add nothing to the image that they are unsure of. */
void nccl_plan_proxy(struct search *search);
void nccl_plan_calls(const struct search *search);
void nccl_find_globals(struct search *search);

struct derived_layout {
	struct layout layout;
	enum nccl_field missing; /* one without which it is of no use; else FIELD_COUNT */
	unsigned conflicts;	 /* members that lie elsewhere than was claimed */
	const char *same_as;	 /* a release, not the newest, whose layout it has; or NULL */
};

/* From the code alone. `claimed`, which may be NULL, is only compared with the result. */
void nccl_derive_layout(const struct search *search, const struct layout *claimed,
			struct derived_layout *derived);

extern const struct planner nccl_planner, rccl_planner;

static inline bool is_rccl(const struct image *image)
{
	return planner_of(image) == &rccl_planner;
}

static inline bool is_nccl_or_rccl(const struct image *image)
{
	return planner_of(image) == &nccl_planner || is_rccl(image);
}
