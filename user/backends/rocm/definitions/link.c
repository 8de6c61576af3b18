/* The checks that look across counters, one architecture at a time. */
#include "backends/rocm/definitions/tables.h"
#include "base/text.h"
#include <string.h>

enum { MAX_SUGGESTIONS = 200, CYCLE_NAMES_SHOWN = 6 };

static const char *const agent_properties[] = {
	"array_count",
	"caches_count",
	"cpu_core_id_base",
	"cpu_cores_count",
	"cu_per_simd_array",
	"device_id",
	"domain",
	"drm_render_minor",
	"gds_size_in_kb",
	"gfx_target_version",
	"hive_id",
	"io_links_count",
	"lds_size_in_kb",
	"location_id",
	"max_engine_clk_ccompute",
	"max_slots_scratch_cu",
	"max_waves_per_simd",
	"mem_banks_count",
	"num_cp_queues",
	"num_gws",
	"num_sdma_engines",
	"num_sdma_queues_per_engine",
	"num_sdma_xgmi_engines",
	"simd_arrays_per_engine",
	"simd_count",
	"simd_id_base",
	"simd_per_cu",
	"vendor_id",
	"wave_front_size",
	NULL,
};

/* ROCm resolves these names too, but has no value for them. */
static const char *const zero_properties[] = {
	"capability", "fw_version",	 "local_mem_size", "max_engine_clk_fcompute",
	"num_xcc",    "sdma_fw_version", "unique_id",	   NULL,
};

struct link_frame {
	struct binding *binding;
	size_t next_term;
};

struct linker {
	struct definitions *set;
	VEC(struct link_frame) stack; /* not the C stack: a chain may be as long as the file */
};

static bool is_listed(const char *const *names, const char *name)
{
	while (*names && strcmp(*names, name) != 0)
		names++;
	return *names;
}

bool is_agent_property(const char *name)
{
	return is_listed(agent_properties, name) || is_listed(zero_properties, name);
}

static struct origin origin_of(const struct binding *binding, struct text_place place)
{
	struct origin origin = origin_at(binding->definition->origin, place);

	origin.architecture = binding->architecture;
	return origin;
}

struct origin origin_of_term(const struct binding *binding, const struct term *term)
{
	const struct definition *definition = binding->definition;

	return origin_of(binding,
			 definition->term_places[term - definition->expression.terms.items]);
}

static bool is_reference(const struct term *term)
{
	return term->kind == TERM_NAME || term->kind == TERM_ACCUMULATE;
}

/* ROCm resolves the names of every architecture, whichever GPU it finds. */
static bool knows_every_name(const struct definitions *set)
{
	return set->tables->options.complete || set->tables->options.base;
}

static const char *suggest(const struct definitions *set, const char *name)
{
	if (!set)
		return NULL;
	vec_for_each (counter, &set->counters)
		if (is_near((*counter)->name, name))
			return (*counter)->name;
	return suggest(set->tables->options.base, name);
}

static void report_undefined(struct definitions *set, struct origin origin, const char *name)
{
	const struct definitions *base = set->tables->options.base;
	const char *near;

	if (counter_find(set, name) || (base && counter_find(base, name)))
		report_error(set, origin, "undefined-name",
			     "'%.255s' is defined only for other architectures\t"
			     "define it for these too, or take them off this definition",
			     name);
	else if (set->tables->reports < MAX_SUGGESTIONS && (near = suggest(set, name)) &&
		 expression_is_name(near))
		report_error(set, origin, "undefined-name",
			     "'%.255s' is not defined\tif you meant %s, write that", name, near);
	else
		report_error(set, origin, "undefined-name",
			     "'%.255s' is not defined\tcorrect the name, or define the counter",
			     name);
}

static void break_for_use(struct definitions *set, struct binding *binding, const char *name)
{
	binding->broken = true;
	counter_skip(set, binding->definition->origin.counter, "it uses %s, which is not valid",
		     name);
}

/* Even at the resolution NONE, a derived counter inside accumulate() is taken for a hardware one.
 */
static bool cannot_accumulate(const struct binding *binding, const struct term *term,
			      const struct binding *target)
{
	const char *block = target ? target->definition->block : NULL;

	if (term->kind == TERM_ACCUMULATE)
		return (target || is_agent_property(term->name)) && strcmp(block ?: "", "SQ") != 0;
	return term->in_accumulate && target && !block &&
	       binding->definition->expression.terms.len > 1;
}

static struct shape check_reference(struct definitions *set, struct binding *binding,
				    const struct term *term)
{
	const struct binding *target = binding_find(set, term->name, binding->architecture);
	const struct counter_entry *counter = counter_find(set, term->name);
	struct origin origin = origin_of_term(binding, term);

	if (cannot_accumulate(binding, term, target))
		binding->broken |= report_error(
			set, origin, "expression",
			"'%.255s' is not a hardware counter of block SQ, so it cannot be accumulated\t"
			"use its plain name",
			term->name);
	if (target) {
		if (target->broken)
			break_for_use(set, binding, target->name);
		binding->depth = MAX(binding->depth, target->depth + 1);
		return target->shape;
	}
	if (is_listed(zero_properties, term->name))
		binding->broken |= report_warning(
			set, origin, "misread",
			"ROCm takes the property '%s' to be 0\twrite its value as a number",
			term->name);
	if (is_agent_property(term->name))
		return shape_single();
	if (counter && counter->malformed) {
		break_for_use(set, binding, counter->public.name);
	} else if (knows_every_name(set)) {
		report_undefined(set, origin, term->name);
		binding->broken = true;
	}
	return (struct shape){ .kind = SHAPE_UNKNOWN };
}

/*
 * An expression that is only the name of a derived counter gets that one's operator and operands in
 * ROCm, but not its name, number or dimensions.
 */
static void check_alias(struct definitions *set, struct binding *binding, const struct term *name)
{
	const struct binding *target = binding_find(set, name->name, binding->architecture);
	const struct term *result = target && !target->broken ? target->result : NULL;

	/* Without the built-in definitions, what an unknown name stands for is not known. */
	if (target ? target->definition->text && !result : !is_agent_property(name->name))
		binding->result = NULL;
	if (!result)
		return;
	binding->result = result;
	if (result->kind == TERM_NUMBER || is_reference(result))
		binding->broken |= report_error(
			set, origin_of_term(binding, name), "expression",
			"ROCm %s a counter that is only another name for '%.255s', which is itself "
			"only a %s\tmultiply it by 1, or copy its expression",
			is_reference(result) ? "aborts on" : "has no value for", name->name,
			is_reference(result) ? "name" : "number");
	else if (result->kind == TERM_SELECT ||
		 (result->kind == TERM_REDUCE && result->folded_bits != UINT64_MAX))
		binding->broken |= report_warning(
			set, origin_of_term(binding, name), "misread",
			"ROCm drops the list of dimensions of '%.255s' from a counter that is only "
			"another name for it\tmultiply it by 1, or copy its expression",
			name->name);
}

static void check_expression(struct definitions *set, struct binding *binding)
{
	const struct expression *expression = &binding->definition->expression;
	struct shape *shapes = xcalloc(expression->terms.len, sizeof(*shapes));

	for (size_t i = 0; i < expression->terms.len; i++) {
		const struct term *term = binding->result = &expression->terms.items[i];

		binding->shape = shapes[i] = is_reference(term)
						     ? check_reference(set, binding, term)
						     : shape_of_term(set, binding, term, shapes);
	}
	free(shapes);
	if (expression->terms.len == 1 && expression->terms.items->kind == TERM_NAME)
		check_alias(set, binding, expression->terms.items);
	if (binding->depth > MAX_REFERENCE_DEPTH && !binding->broken)
		binding->broken = report_error(
			set, origin_of(binding, binding->definition->origin.place), "limit",
			"counters build on one another deeper than the limit of %d\tshorten the chain",
			MAX_REFERENCE_DEPTH);
}

static void check_event(struct definitions *set, struct binding *binding, bool has_built_in)
{
	const struct definitions *base = set->tables->options.base;
	const struct definition *definition = binding->definition;

	binding->shape = block_shape(binding->architecture, definition->block);
	if (has_built_in ? !architecture_has(base, binding->architecture, definition->block)
			 : block_is_foreign(binding->architecture, definition->block))
		binding->broken |= report_error(
			set, origin_of(binding, definition->block_place), "unknown-block",
			"the architecture has no block '%s'%s\t"
			"correct the block, or take the architecture off this definition",
			definition->block, has_built_in ? " among its built-in counters" : "");
	/* For its thread traces, ROCm reads the events of all such counters as an int. */
	if (definition->event > INT32_MAX && starts_with(binding->name, "SQ_") &&
	    starts_with(text_label("%x", binding->architecture).text, "9"))
		binding->broken |= report_error(
			set, origin_of(binding, definition->origin.place), "wrong-type",
			"ROCm cannot read an event above 2147483647 for a counter named SQ_...\t"
			"correct the event; for its flags, use accumulate()");
}

static void check_binding(struct definitions *set, struct binding *binding)
{
	const struct definitions *base = set->tables->options.base;
	const struct definition *definition = binding->definition;
	bool has_built_in = base && architecture_has(base, binding->architecture, "");

	binding->broken |= definition->origin.counter->malformed;
	if (base && !has_built_in)
		binding->broken |= report_warning(
			set, origin_of(binding, definition->origin.place), "unknown-architecture",
			"the built-in definitions lack this architecture, so its blocks are not "
			"checked\tcorrect its name, or give the definitions of a ROCm that has it");
	if (is_agent_property(binding->name))
		binding->broken |= report_error(
			set, origin_of(binding, definition->origin.place), "conflicting-duplicate",
			"has the name of a property of the agent, which ROCm takes in its place\t"
			"rename this counter");
	if (definition->text)
		check_expression(set, binding);
	else
		check_event(set, binding, has_built_in);
}

/* The top of the stack refers to `target`, which is further down. */
static void report_cycle(struct linker *linker, const struct term *term,
			 const struct binding *target)
{
	struct binding *closing = linker->stack.items[linker->stack.len - 1].binding;
	char path[(CYCLE_NAMES_SHOWN + 2) * 72] = "";
	size_t used = 0, first = linker->stack.len - 1;

	/* A longer cycle is shown from its end. */
	while (linker->stack.items[first].binding != target &&
	       linker->stack.len - first < CYCLE_NAMES_SHOWN)
		first--;
	if (linker->stack.items[first].binding != target)
		used += sprintf(path, " -> %.64s -> ...", target->name);
	for (size_t i = first; i < linker->stack.len; i++)
		used += sprintf(path + used, " -> %.64s", linker->stack.items[i].binding->name);
	closing->broken = report_error(linker->set, origin_of_term(closing, term), "cycle",
				       "is defined through itself, in the cycle %.64s%s\t"
				       "build one of these on hardware counters instead",
				       closing->name, path);
}

static void open_binding(struct linker *linker, struct binding *binding)
{
	binding->state = BINDING_OPEN;
	vec_push(&linker->stack)->binding = binding;
}

/* Depth first, so that a binding is checked after all that it refers to. */
static void link_from(struct linker *linker, struct binding *root)
{
	for (open_binding(linker, root); linker->stack.len;) {
		struct link_frame *frame = &linker->stack.items[linker->stack.len - 1];
		struct binding *binding = frame->binding, *target;
		const struct expression *expression = &binding->definition->expression;

		if (frame->next_term == expression->terms.len) {
			check_binding(linker->set, binding);
			binding->state = BINDING_LINKED;
			linker->stack.len--;
			continue;
		}

		const struct term *term = &expression->terms.items[frame->next_term++];
		if (!is_reference(term) ||
		    !(target = binding_find(linker->set, term->name, binding->architecture)))
			continue;
		if (target->state == BINDING_OPEN)
			report_cycle(linker, term, target);
		else if (target->state == BINDING_NEW)
			open_binding(linker, target);
	}
}

void link_definitions(struct definitions *set)
{
	struct linker linker = { .set = set };

	vec_for_each (counter, &set->counters)
		((struct counter_entry *)*counter)->malformed = (*counter)->skipped != NULL;
	vec_for_each (binding, &set->tables->bindings)
		if ((*binding)->state == BINDING_NEW && !set->tables->refused)
			link_from(&linker, *binding);
	vec_free(&linker.stack);
	if (set->tables->refused)
		vec_for_each (counter, &set->counters)
			counter_skip(set, (struct counter_entry *)*counter,
				     "its file passes a limit");
}
