/* The hardware blocks of AMD's GPUs, and the dimensions in which each has instances. */
#pragma once
#include "backends/rocm/definitions/expression.h"

/* An extent with this bit is the number of compute units in a shader engine, up to the rest. */
enum { EXTENT_OF_UNITS = 0x80 };

/* How many values an expression has, on one architecture. */
struct shape {
	enum {
		SHAPE_UNKNOWN,
		SHAPE_PER_INSTANCE, /* of a block whose dimensions are not known */
		SHAPE_KNOWN,
	} kind;
	/* The most instances that a GPU of the architecture has; 0 for a dimension that it lacks.
	 */
	uint8_t extents[DIMENSION_COUNT];
	/* select() drops a dimension, even if it keeps several indexes. This is their product. */
	uint32_t repeats;
};

static inline struct shape shape_single(void)
{
	return (struct shape){ SHAPE_KNOWN, { [DIMENSION_INSTANCE] = 1 }, 1 };
}

struct shape block_shape(uint32_t architecture, const char *block);
/* Whether the architecture is known not to have a block that others have. */
bool block_is_foreign(uint32_t architecture, const char *block);
/* A bit for each dimension that some block of it has; all bits if that is not known. */
unsigned architecture_dimensions(uint32_t architecture);
