/* Follows the dimensions of values through an expression, and reports where ROCm would give up. */
#include "backends/rocm/definitions/tables.h"
#include <stdio.h>
#include <string.h>

/* One term of one binding. */
struct name_use {
	struct definitions *set;
	struct binding *binding;
	const struct term *term;
};

#define FLAG(report, use, ...)     \
	((use)->binding->broken |= \
	 report((use)->set, origin_of_term((use)->binding, (use)->term), __VA_ARGS__))

static unsigned extent_of(const struct shape *shape, unsigned dimension)
{
	return shape->extents[dimension] & ~EXTENT_OF_UNITS;
}

/* A bit for each dimension that has at least so many instances. */
static unsigned dimensions_of(const struct shape *shape, unsigned least)
{
	unsigned bits = 0;

	for (unsigned i = 0; i < DIMENSION_COUNT; i++)
		bits |= (extent_of(shape, i) >= least) << i;
	return bits;
}

static bool is_single(const struct shape *shape)
{
	return shape->kind == SHAPE_KNOWN && shape->repeats == 1 && !dimensions_of(shape, 2);
}

static bool has_several(const struct shape *shape)
{
	return shape->kind != SHAPE_UNKNOWN && !is_single(shape);
}

/* "XCC, INSTANCE (16)". The other extents are the same for all blocks. */
struct shape_text {
	char text[128];
};

static struct shape_text shape_text(const struct shape *shape)
{
	struct shape_text words = { "" };
	char *end = words.text;

	for (unsigned i = 0; i < DIMENSION_COUNT; i++) {
		if (extent_of(shape, i) > 1)
			end += sprintf(end, "%s%s", *words.text ? ", " : "",
				       dimension_names[i] + strlen("DIMENSION_"));
	}
	if (shape->extents[DIMENSION_INSTANCE] & EXTENT_OF_UNITS)
		end = stpcpy(end, " (compute units)");
	else if (shape->extents[DIMENSION_INSTANCE] > 1)
		end += sprintf(end, " (%u)", shape->extents[DIMENSION_INSTANCE]);
	if (shape->repeats > 1)
		sprintf(end, "%s%u selected", *words.text ? ", " : "", shape->repeats);
	return words;
}

static bool have_same_instances(const struct shape *a, const struct shape *b)
{
	for (unsigned i = 0; i < DIMENSION_COUNT; i++) {
		if (MAX(a->extents[i], 1) != MAX(b->extents[i], 1))
			return false;
	}
	return a->repeats == b->repeats;
}

/*
 * When it loads the file, ROCm compares operands that each have several dimensions, even of one
 * instance. It compares the others by their number of values, when it evaluates them.
 */
static void check_operands(const struct name_use *use, const struct shape *a, const struct shape *b)
{
	bool fails_to_load = __builtin_popcount(dimensions_of(a, 1)) > 1 &&
			     __builtin_popcount(dimensions_of(b, 1)) > 1 &&
			     memcmp(a->extents, b->extents, sizeof(a->extents)) != 0;

	if (fails_to_load || !have_same_instances(a, b))
		FLAG(report_error, use, "dimension-mismatch",
		     "the operands of this '%c' have different dimensions, [%s] and [%s], so ROCm "
		     "aborts %s\tput reduce() around each, as in reduce(X,sum)",
		     use->term->symbol, shape_text(a).text, shape_text(b).text,
		     fails_to_load ? "even if the counter is not asked for"
				   : "when it computes the counter");
}

static struct shape combine(const struct name_use *use, const struct shape *a,
			    const struct shape *b)
{
	char symbol = use->term->symbol;

	/* ROCm puts the operand that has more values first, whatever the operator. */
	if ((symbol == '-' || symbol == '/') && is_single(a) && has_several(b))
		FLAG(report_warning, use, "misread",
		     "ROCm swaps the operands of this '%c' if the right one has several instances, "
		     "as the left one has a single value\tput reduce() around the right one",
		     symbol);
	if (is_single(a) || is_single(b))
		return is_single(a) ? *b : *a;
	if (a->kind != SHAPE_KNOWN || b->kind != SHAPE_KNOWN)
		return a->kind > b->kind ? *a : *b;
	check_operands(use, a, b);
	/* One mistake is reported once, and not again at each later operator. */
	return have_same_instances(a, b) ? *a : (struct shape){ .kind = SHAPE_UNKNOWN };
}

/* A definition may serve GPUs with and without a dimension, but one that none has is a mistake. */
static bool is_foreign(const struct name_use *use, unsigned dimension)
{
	if (use->binding->definition->dimensions & 1 << dimension)
		return false;
	FLAG(report_error, use, "dimension",
	     "the architecture has no %s\tleave it out, or name one that it has: "
	     "`rocprofv3 -L` lists each counter's",
	     dimension_names[dimension]);
	return true;
}

static bool architecture_lacks(const struct name_use *use, unsigned dimension)
{
	return !(architecture_dimensions(use->binding->architecture) & 1 << dimension);
}

static void warn_of_no_effect(const struct name_use *use, const struct shape *shape,
			      unsigned dimension)
{
	if (shape->kind == SHAPE_KNOWN && !shape->extents[dimension] &&
	    !architecture_lacks(use, dimension))
		FLAG(report_warning, use, "misread",
		     "the operand has no %s, so naming it has no effect\t"
		     "leave it out, or name one that the operand has",
		     dimension_names[dimension]);
}

static struct shape without(struct shape shape, unsigned dimension)
{
	if (shape.kind != SHAPE_KNOWN)
		return (struct shape){ .kind = SHAPE_UNKNOWN };
	shape.extents[dimension] = 0;
	if (!dimensions_of(&shape, 1))
		shape.extents[DIMENSION_INSTANCE] = 1;
	return shape;
}

static struct shape reduce(const struct name_use *use, const struct shape *operand)
{
	struct shape shape = *operand;

	if (use->term->folded_bits == UINT64_MAX)
		return shape_single();
	for (unsigned i = 0; i < DIMENSION_COUNT; i++) {
		if (!(use->term->folded_bits & dimension_mask(i)))
			continue;
		if (!is_foreign(use, i))
			warn_of_no_effect(use, operand, i);
		shape = without(shape, i);
	}
	shape.repeats = 1; /* values that select() has left with one id are merged too */
	return shape;
}

/* Every value is at index 0 of a dimension that it lacks. */
static struct shape select_from(const struct name_use *use, const struct shape *operand)
{
	unsigned dimension = use->term->dimension;
	unsigned extent = architecture_lacks(use, dimension) ? 1
			  : operand->kind == SHAPE_KNOWN     ? MAX(extent_of(operand, dimension), 1)
							     : DIMENSION_POSITIONS;
	uint64_t wanted = use->term->positions;
	uint64_t found = wanted & UINT64_MAX >> (DIMENSION_POSITIONS - extent);
	struct shape shape = without(*operand, dimension);

	if (is_foreign(use, dimension))
		return (struct shape){ .kind = SHAPE_UNKNOWN };
	if (!found)
		FLAG(report_error, use, "dimension",
		     "%s has no index above %u here, so nothing is selected: ROCm gives no value, or "
		     "aborts in arithmetic\tselect an index that the GPU has",
		     dimension_names[dimension], extent - 1);
	else if (found != wanted)
		FLAG(report_warning, use, "misread",
		     "%s has no index above %u here, so fewer values are selected than are listed\t"
		     "list only indexes that the GPU has",
		     dimension_names[dimension], extent - 1);
	else
		warn_of_no_effect(use, operand, dimension);
	shape.repeats = MIN((uint64_t)shape.repeats * __builtin_popcountll(found), UINT32_MAX);
	return found ? shape : (struct shape){ .kind = SHAPE_UNKNOWN };
}

struct shape shape_of_term(struct definitions *set, struct binding *binding,
			   const struct term *term, const struct shape *earlier)
{
	const struct name_use use = { set, binding, term };

	switch (term->kind) {
	case TERM_BINARY:
		return combine(&use, &earlier[term->left], &earlier[term->right]);
	case TERM_REDUCE:
		return reduce(&use, &earlier[term->left]);
	case TERM_SELECT:
		return select_from(&use, &earlier[term->left]);
	default:
		return shape_single();
	}
}
