/* Derived counters, computed as written. Where ROCm would give 0 or guess, this gives a reason. */
#include "backends/rocm/definitions/tables.h"
#include <math.h>

#include <string.h>

/* Values made in one call. It bounds the time and, at 16 bytes each, the memory. */
enum { MAX_WORK = 4 << 20 };

#define DIMENSIONS_MASK ((UINT64_C(1) << (DIMENSION_COUNT * DIMENSION_BITS)) - 1)

/* Never changed once made, so terms share them. No items means failure. */
struct values {
	struct instance_value *items;
	size_t count;
};

struct evaluator {
	const struct definitions *set;
	struct collected_counter *collected; /* by name */
	size_t collected_count;
	size_t work;
	/* For one architecture. */
	uint32_t architecture;
	struct hashmap known; /* each name is computed once, however often it is used */
	VEC(void *) allocations;
	char *reason;
	bool lacks_input;
};

static struct values fail(struct evaluator *evaluator, char *reason)
{
	free(evaluator->reason);
	evaluator->reason = reason;
	return (struct values){ 0 };
}

static struct values lack(struct evaluator *evaluator, char *reason)
{
	evaluator->lacks_input = true;
	return fail(evaluator, reason);
}

static struct values make_values(struct evaluator *evaluator, size_t count)
{
	/* The constant stands for the cost of a term, whatever its size. */
	evaluator->work += MIN(count, MAX_WORK) + 4;
	if (evaluator->work > MAX_WORK)
		return fail(evaluator,
			    xasprintf("it takes more than the limit of %d steps", MAX_WORK));

	struct values values = { xcalloc(count, sizeof(*values.items)), count };
	*vec_push(&evaluator->allocations) = values.items;
	return values;
}

static int compare_ids(const void *a, const void *b)
{
	return COMPARE(((const struct instance_value *)a)->id,
		       ((const struct instance_value *)b)->id);
}

/* For any structure that starts with its name. */
static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static struct values sorted_copy(struct evaluator *evaluator, const struct instance_value *items,
				 size_t count, uint64_t kept_bits)
{
	struct values copy = make_values(evaluator, count);

	for (size_t i = 0; i < copy.count; i++)
		copy.items[i] = (struct instance_value){ items[i].id & kept_bits, items[i].value };
	if (copy.items)
		qsort(copy.items, copy.count, sizeof(*copy.items), compare_ids);
	return copy;
}

static struct values combine(struct evaluator *evaluator, char symbol, struct values left,
			     struct values right)
{
	if (left.count != right.count && left.count != 1 && right.count != 1)
		return fail(evaluator, xasprintf("the operands of '%c' have %zu and %zu instances",
						 symbol, left.count, right.count));

	struct values result = make_values(evaluator, MAX(left.count, right.count));
	for (size_t i = 0; i < result.count; i++) {
		struct instance_value a = left.items[left.count > 1 ? i : 0];
		struct instance_value b = right.items[right.count > 1 ? i : 0];

		if (left.count > 1 && right.count > 1 && a.id != b.id)
			return fail(evaluator,
				    xasprintf("the operands of '%c' have different dimensions",
					      symbol));
		if (symbol == '/' && b.value == 0)
			return fail(evaluator, xstrdup("division by zero"));
		result.items[i].id = left.count > 1 ? a.id : b.id;
		result.items[i].value = symbol == '+'	? a.value + b.value
					: symbol == '-' ? a.value - b.value
					: symbol == '*' ? a.value * b.value
							: a.value / b.value;
	}
	return result;
}

static struct values reduce(struct evaluator *evaluator, const struct term *term,
			    struct values operand)
{
	struct values all =
		sorted_copy(evaluator, operand.items, operand.count, ~term->folded_bits);
	size_t groups = 0;

	for (size_t first = 0, next; first < all.count; first = next) {
		struct instance_value group = all.items[first];

		for (next = first + 1; next < all.count && all.items[next].id == group.id; next++) {
			double value = all.items[next].value;

			group.value = term->reduction == REDUCE_MIN   ? MIN(group.value, value)
				      : term->reduction == REDUCE_MAX ? MAX(group.value, value)
								      : group.value + value;
		}
		if (term->reduction == REDUCE_AVERAGE)
			group.value /= next - first;
		all.items[groups++] = group;
	}
	all.count = groups;
	return all;
}

/* As in ROCm, the dimension is cleared in what is kept, so that two selections can be combined. */
static struct values select_positions(struct evaluator *evaluator, const struct term *term,
				      struct values operand)
{
	struct values kept = make_values(evaluator, operand.count);
	uint64_t mask = dimension_mask(term->dimension);

	if (!kept.items)
		return kept;
	kept.count = 0;
	for (size_t i = 0; i < operand.count; i++) {
		struct instance_value item = operand.items[i];

		if (term->positions >> ((item.id & mask) >> (term->dimension * DIMENSION_BITS)) & 1)
			kept.items[kept.count++] =
				(struct instance_value){ item.id & ~mask, item.value };
	}
	return kept.count ? kept : fail(evaluator, xstrdup("select() matches no instance"));
}

static struct values evaluate_binding(struct evaluator *evaluator, const struct binding *binding);

static struct values resolve(struct evaluator *evaluator, const char *name)
{
	const struct collected_counter *collected =
		bsearch(&name, evaluator->collected, evaluator->collected_count, sizeof(*collected),
			compare_names);
	const struct binding *binding = binding_find(evaluator->set, name, evaluator->architecture);

	if (collected && collected->count)
		return sorted_copy(evaluator, collected->instances, collected->count,
				   DIMENSIONS_MASK);
	if (binding && binding->definition->text)
		return evaluate_binding(evaluator, binding);
	return lack(evaluator, is_agent_property(name)
				       ? xasprintf("the agent's %s is not known", name)
				       : xasprintf("%.255s was not collected", name));
}

static struct values evaluate_name(struct evaluator *evaluator, const char *name)
{
	struct values *known = hashmap_get(&evaluator->known, TEXT_KEY(name));

	if (!known) {
		known = xcalloc(1, sizeof(*known));
		*known = resolve(evaluator, name);
		*hashmap_slot(&evaluator->known, TEXT_KEY(name)) = known;
	}
	return *known;
}

static struct values evaluate_term(struct evaluator *evaluator, const struct term *term,
				   const struct values *earlier)
{
	struct values number;

	switch (term->kind) {
	case TERM_NAME:
		return evaluate_name(evaluator, term->name);
	case TERM_ACCUMULATE:
		return lack(evaluator, xasprintf("only the GPU can accumulate %.255s, and only if "
						 "the profiler asks for this counter",
						 term->name));
	case TERM_BINARY:
		return combine(evaluator, term->symbol, earlier[term->left], earlier[term->right]);
	case TERM_REDUCE:
		return reduce(evaluator, term, earlier[term->left]);
	case TERM_SELECT:
		return select_positions(evaluator, term, earlier[term->left]);
	default:
		number = make_values(evaluator, 1);
		if (number.items)
			number.items->value = term->number;
		return number;
	}
}

static struct values evaluate_binding(struct evaluator *evaluator, const struct binding *binding)
{
	const struct expression *expression = &binding->definition->expression;
	struct values result = { 0 };

	if (binding->broken)
		return fail(evaluator,
			    xasprintf("the definition of %s is not valid", binding->name));
	if (!binding->definition->text)
		return evaluate_name(evaluator, binding->name);

	struct values *terms = xcalloc(expression->terms.len, sizeof(*terms));
	for (size_t i = 0; i < expression->terms.len; i++) {
		result = terms[i] = evaluate_term(evaluator, &expression->terms.items[i], terms);
		for (size_t j = 0; j < result.count; j++)
			if (!isfinite(result.items[j].value))
				result = fail(evaluator, xstrdup("a value is not a finite number"));
		if (!result.items)
			break;
	}
	free(terms);
	return result;
}

static struct evaluation evaluate_on(struct evaluator *evaluator, const struct binding *binding)
{
	evaluator->architecture = binding->architecture;
	evaluator->lacks_input = false;

	struct values values = evaluate_binding(evaluator, binding);
	struct evaluation result = { .reason = evaluator->reason };
	for (size_t i = 0; i < values.count; i++)
		*vec_push(&result.instances) =
			(struct instance_value){ values.count > 1 ? values.items[i].id : 0,
						 values.items[i].value };
	vec_for_each (allocation, &evaluator->allocations)
		free(*allocation);
	vec_free(&evaluator->allocations);
	hashmap_free(&evaluator->known, free);
	evaluator->reason = NULL;
	return result;
}

/* Two spellings of one formula may round differently. */
static bool agree(const struct evaluation *a, const struct evaluation *b)
{
	if (a->instances.len != b->instances.len)
		return false;
	for (size_t i = 0; i < a->instances.len; i++) {
		struct instance_value x = a->instances.items[i], y = b->instances.items[i];

		if (x.id != y.id || fabs(x.value - y.value) > 1e-12 * fabs(x.value))
			return false;
	}
	return true;
}

/* A definition whose inputs are all there has a say, even if it then divides by zero. */
static struct evaluation evaluate_on_all(struct evaluator *evaluator,
					 const struct counter_entry *counter)
{
	struct evaluation chosen = { 0 };
	uint32_t chosen_on = 0; /* stays 0 while every definition lacks an input */

	vec_for_each (binding, &counter->bindings) {
		struct evaluation next = evaluate_on(evaluator, *binding);

		if (evaluator->work > MAX_WORK) {
			evaluation_free(&chosen);
			return next;
		}
		if (!chosen_on && (!evaluator->lacks_input || !chosen.reason)) {
			evaluation_free(&chosen);
			chosen = next;
			chosen_on = evaluator->lacks_input ? 0 : evaluator->architecture;
			continue;
		}

		bool differs = !evaluator->lacks_input && !agree(&chosen, &next);
		evaluation_free(&next);
		if (differs) {
			evaluation_free(&chosen);
			chosen.reason = xasprintf("the agent's architecture is not known, and the "
						  "definitions for gfx%x and gfx%x disagree",
						  chosen_on, evaluator->architecture);
			break;
		}
	}
	return chosen;
}

struct evaluation definitions_evaluate(const struct definitions *set, const char *name,
				       const char *architecture,
				       const struct collected_counter *collected, size_t count)
{
	const struct definitions *base = set->tables->options.base;
	const struct counter_entry *counter = counter_find(set, name);
	const struct binding *binding = NULL;

	if (!counter && base)
		return definitions_evaluate(base, name, architecture, collected, count);
	if (!counter || counter->public.skipped)
		return (struct evaluation){
			.reason = counter ? xasprintf("skipped: %s", counter->public.skipped)
					  : xstrdup("it has no definition"),
		};
	if (architecture) {
		binding = binding_find(set, name,
				       architecture_parse(architecture, strlen(architecture)));
		if (!binding)
			return (struct evaluation){
				.reason = xasprintf("it has no definition for %s", architecture),
			};
	}

	struct evaluator evaluator = { set, xcalloc(count, sizeof(*collected)),
				       .collected_count = count };
	for (size_t i = 0; i < count; i++)
		evaluator.collected[i] = collected[i];
	qsort(evaluator.collected, count, sizeof(*collected), compare_names);

	struct evaluation result =
		binding ? evaluate_on(&evaluator, binding) : evaluate_on_all(&evaluator, counter);
	free(evaluator.collected);
	return result;
}

void evaluation_free(struct evaluation *evaluation)
{
	vec_free(&evaluation->instances);
	free(evaluation->reason);
	evaluation->reason = NULL;
}
