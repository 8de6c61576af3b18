/* The expressions of derived ROCm counters: rocprofiler-sdk's grammar, and its traps. */
#pragma once
#include "base/base.h"

enum { EXPRESSION_MAX_BYTES = 8192, EXPRESSION_MAX_NESTING = 64 };

/* A record's instance id holds a six-bit position for each dimension, from bit 0 up. */
enum { DIMENSION_BITS = 6, DIMENSION_POSITIONS = 1 << DIMENSION_BITS };

enum dimension {
	DIMENSION_XCC,
	DIMENSION_AID,
	DIMENSION_SHADER_ENGINE,
	DIMENSION_AGENT,
	DIMENSION_SHADER_ARRAY,
	DIMENSION_WGP,
	DIMENSION_INSTANCE,
	DIMENSION_COUNT
};

/* Ends with NULL. */
extern const char *const dimension_names[DIMENSION_COUNT + 1];

enum term_kind {
	TERM_NUMBER,
	TERM_NAME,
	TERM_ACCUMULATE, /* at LOW_RES or HIGH_RES; at NONE it is a TERM_NAME */
	TERM_BINARY,
	TERM_REDUCE,
	TERM_SELECT, /* in one dimension; a select() in several is a chain of these */
};

enum reduction { REDUCE_SUM, REDUCE_MIN, REDUCE_MAX, REDUCE_AVERAGE };

struct term {
	enum term_kind kind;
	unsigned offset;      /* in the text */
	unsigned left, right; /* earlier terms; reduce and select have only `left` */
	union {
		double number; /* as written, even where ROCm reads another */
		struct {
			char *name;
			bool in_accumulate; /* at any resolution */
		};
		char symbol; /* + - * / */
		struct {
			enum reduction reduction;
			uint64_t folded_bits; /* of the instance id */
		};
		struct {
			unsigned dimension;
			uint64_t positions; /* a bit for each one kept */
		};
	};
};

struct expression_problem {
	bool is_error; /* or else ROCm accepts the text, and computes something else */
	unsigned offset;
	char *cause;
	const char *remedy;
};

struct expression {
	/* Operands come before their operator, and the result is last. Empty after an error. */
	VEC(struct term) terms;
	VEC(struct expression_problem) problems;
};

void expression_parse(struct expression *expression, const char *text);
void expression_free(struct expression *expression);

/* Whether an expression can refer to a counter of this name. */
bool expression_is_name(const char *text);

static inline uint64_t dimension_mask(unsigned dimension)
{
	return (uint64_t)(DIMENSION_POSITIONS - 1) << (dimension * DIMENSION_BITS);
}
