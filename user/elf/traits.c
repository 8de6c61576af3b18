/*
 * The traits of each use. No trait holds the use's own offset, a register or an address. Changing
 * what goes into a hash voids the clues that were made from it: run `make layout-table`.
 */
#include "elf/usage_walk.h"

enum {
	SMALL = 128,	 /* a constant or a distance up to this is no offset in a large structure */
	MIN_STRIDE = 16, /* bytes; smaller elements are no structures */
	MIN_SIZE = 256,	 /* of a constant that may be a structure's size */
	MAX_OFFSET = 64 << 20,
	LONGEST_RUN = 4, /* of events or members that make a trait together */
};

enum { READ = 1, WRITTEN, POINTS_TO, COPIED_TO, INDEXES, CALLED, PASSED, STEPPED, DECIDES };

static struct use *use_at(const struct usage_walk *walk, uint32_t use)
{
	return &walk->usage->uses.items[use];
}

static bool is_described(const struct use *use)
{
	return use->kind >= USE_MEMBER && use->number < MAX_OFFSET &&
	       (use->base > ORIGIN_STACK || use->kind == USE_CONSTANT);
}

static void add_trait(struct usage_walk *walk, uint32_t use, enum trait_kind kind, uint64_t hash)
{
	const struct use *of = use_at(walk, use);

	if (is_described(of))
		*vec_push(&walk->usage->traits) =
			(struct trait){ use, kind, mix(mix(mix(kind, of->kind), of->size), hash) };
}

/* A hash of the text that the value points to, or 0. */
static uint64_t text_of(const struct usage_walk *walk, struct linear_value value)
{
	const char *text = value.origin ? "" : binary_string(walk->binary, value.offset);

	return *text ? scramble_text(0, text) : 0;
}

static uint64_t small_or_zero(uint64_t number)
{
	return number + SMALL <= 2 * SMALL ? number : 0;
}

static uint64_t shape_of(const struct usage_walk *walk, struct linear_value value)
{
	const struct use *use = use_at(walk, value.origin);

	if (value.origin == ORIGIN_STACK)
		return use->shape;
	if (value.origin)
		return mix(mix(use->shape, small_or_zero(value.factor)),
			   small_or_zero(value.offset));
	/* Others may be offsets or addresses. */
	if (small_or_zero(value.offset) == value.offset || value.offset >= INT32_MAX)
		return scramble(value.offset);
	return text_of(walk, value);
}

/* What is done with a value tells of the member that it was loaded from, or that it points to. */
static void describe_value(struct usage_walk *walk, struct linear_value value, enum trait_kind kind,
			   uint64_t fate)
{
	add_trait(walk, value.origin, kind,
		  mix(mix(fate, small_or_zero(value.factor)), small_or_zero(value.offset)));
}

static void describe_pointer(struct usage_walk *walk, struct linear_value value,
			     enum trait_kind kind, uint64_t fate)
{
	if (value.origin <= ORIGIN_STACK || value.factor != 1 || value.offset <= 1)
		return;

	uint32_t use = walk_use(walk, USE_ADDRESS, value.origin, value.offset, 0);
	add_trait(walk, use, kind, fate);
	add_trait(walk, use, TRAIT_FLOW, mix(fate, use_at(walk, use)->shape));
	*vec_push(&walk->events) = (struct use_event){ walk->action, use, fate, false };
}

uint32_t traits_of_access(struct usage_walk *walk, struct linear_value address, unsigned size,
			  const struct linear_value *stored)
{
	uint64_t how = mix(mix(stored ? WRITTEN : READ, size), address.stride != 0);

	if (address.origin && address.factor != 1) {
		add_trait(walk, address.origin, TRAIT_FLOW, mix(INDEXES, how));
		return walk_unknown(walk, how).origin;
	}

	uint32_t member = walk_use(walk, USE_MEMBER, address.origin, address.offset, size);
	uint64_t access = mix(how, use_at(walk, member)->shape);
	use_at(walk, member)->accesses |= stored ? WRITTEN : READ;
	add_trait(walk, member, TRAIT_ACCESS, access);
	add_trait(walk, address.origin, TRAIT_FLOW, mix(POINTS_TO, how));
	add_trait(walk, address.origin, TRAIT_FLOW, mix(mix(POINTS_TO, how), address.offset));
	if (stored) {
		add_trait(walk, member, TRAIT_FLOW, mix(how, shape_of(walk, *stored)));
		access = mix(access, shape_of(walk, *stored));
		add_trait(walk, member, TRAIT_FLOW, access);
		describe_value(walk, *stored, TRAIT_FLOW, mix(COPIED_TO, access));
		describe_value(walk, *stored, TRAIT_FLOW, mix(mix(COPIED_TO, how), address.offset));
		struct use *source = use_at(walk, stored->origin);
		source->is_copied = true;
		use_at(walk, member)->is_copied |= stored->origin != ORIGIN_ZERO;
		if (source->kind == USE_MEMBER)
			add_trait(walk, member, TRAIT_NEIGHBOURS, mix(access, source->number));
		describe_pointer(walk, *stored, TRAIT_FLOW, mix(COPIED_TO, access));
	}
	if (address.stride >= MIN_STRIDE) {
		uint32_t stride = walk_use(walk, USE_STRIDE, address.origin, address.stride, 0);

		add_trait(walk, stride, TRAIT_ACCESS, how);
		add_trait(walk, stride, TRAIT_FLOW, access);
	}
	*vec_push(&walk->events) = (struct use_event){ walk->action, member, access, false };
	return member;
}

static void describe_operand(struct usage_walk *walk, uint64_t operation, struct linear_value own,
			     struct linear_value other)
{
	const struct use *use = use_at(walk, own.origin), *partner = use_at(walk, other.origin);
	uint64_t fate = mix(operation, shape_of(walk, other));

	describe_value(walk, own, TRAIT_FLOW, fate);
	describe_value(walk, own, TRAIT_FLOW, mix(fate, use->shape));
	if (use->base == partner->base && small_or_zero((uint64_t)use->number - partner->number))
		describe_value(walk, own, TRAIT_NEIGHBOURS,
			       mix(fate, use->number - partner->number));
}

/* Their order is left out, as compilers swap it freely. */
void traits_of_operands(struct usage_walk *walk, uint64_t operation, struct linear_value a,
			struct linear_value b)
{
	describe_operand(walk, operation, a, b);
	describe_operand(walk, operation, b, a);
}

void traits_of_step(struct usage_walk *walk, struct linear_value value, uint64_t step)
{
	if (value.origin <= ORIGIN_STACK || step < MIN_STRIDE)
		return;

	uint32_t stride = walk_use(walk, USE_STRIDE, value.origin, step, 0);
	add_trait(walk, stride, TRAIT_ACCESS, mix(STEPPED, use_at(walk, stride)->shape));
	*vec_push(&walk->events) = (struct use_event){ walk->action, stride, STEPPED, false };
}

void traits_of_call(struct usage_walk *walk, struct linear_value callee,
		    const struct linear_value *const *arguments, size_t count)
{
	uint64_t message = 0, whole = shape_of(walk, callee);

	/* NCCL's logger takes the function's name, and then the format. */
	for (size_t i = 0; i < MIN(count, argument_registers(walk->binary)); i++) {
		if (!arguments[i])
			continue;
		if (!message || strchr(binary_string(walk->binary, arguments[i]->offset), ' '))
			message = text_of(walk, *arguments[i]) ?: message;
		whole = mix(whole, mix(i, use_at(walk, arguments[i]->origin)->shape));
	}
	add_trait(walk, callee.origin, TRAIT_FLOW, CALLED);
	for (size_t i = 0; i < count; i++) {
		enum trait_kind kind = message ? TRAIT_MESSAGE : TRAIT_FLOW;
		uint64_t fate = mix(mix(PASSED, i), message ?: whole);

		if (!arguments[i])
			continue;
		describe_value(walk, *arguments[i], kind, fate);
		describe_value(walk, *arguments[i], TRAIT_FLOW,
			       mix(mix(PASSED, i), use_at(walk, arguments[i]->origin)->shape));
		describe_pointer(walk, *arguments[i], kind, fate);
		if (arguments[i]->origin || arguments[i]->offset < MIN_SIZE || message)
			continue;

		uint32_t size = walk_use(walk, USE_CONSTANT, 0, arguments[i]->offset, 0);
		add_trait(walk, size, kind, fate);
		*vec_push(&walk->events) = (struct use_event){ walk->action, size, fate, false };
	}
	*vec_push(&walk->events) =
		(struct use_event){ walk->action, 0, message ?: CALLED, message };
}

/* ---- Of the whole function ---- */

static int compare_events(const void *left, const void *right)
{
	const struct use_event *a = left, *b = right;

	return COMPARE(a->action, b->action) ?: COMPARE(b->use, a->use);
}

/* A check that fails with a message is known by that message. */
static void describe_outcomes(struct usage_walk *walk)
{
	uint64_t *message_at = xcalloc(walk->actions.len + 1, sizeof(*message_at));

	vec_for_each (event, &walk->events)
		if (event->has_message)
			message_at[event->action] = event->shape;
	for (size_t i = walk->actions.len; i--;)
		if (walk->actions.items[i].kind < ACTION_CALL)
			message_at[i] = message_at[i + 1];
	vec_for_each (outcome, &walk->outcomes)
		if (message_at[outcome->action])
			add_trait(walk, outcome->use, TRAIT_MESSAGE,
				  mix(DECIDES, message_at[outcome->action]));
	free(message_at);
}

static int compare_traits(const void *left, const void *right)
{
	const struct trait *a = left, *b = right;

	return COMPARE(a->use, b->use) ?: COMPARE(a->hash, b->hash);
}

static void summarize(struct usage_walk *walk)
{
	struct usage *usage = walk->usage;
	uint64_t summary = 0;

	vec_sort(&usage->traits, compare_traits);
	vec_unique(&usage->traits, compare_traits);
	for (size_t i = 0, count = usage->traits.len; i < count; i++) {
		struct trait trait = usage->traits.items[i];

		if (trait.kind != TRAIT_NEIGHBOURS)
			summary = mix(summary, trait.hash);
		if (i + 1 < count && usage->traits.items[i + 1].use == trait.use)
			continue;
		add_trait(walk, trait.use, TRAIT_SUMMARY, summary);
		summary = 0;
	}
}

/* Of some events in a row; those outside the function count as nothing. */
static uint64_t run_of(const struct usage_walk *walk, size_t first, size_t count)
{
	uint64_t hash = 0;

	for (size_t i = first; i != first + count; i++)
		hash = mix(hash, i < walk->events.len ? walk->events.items[i].shape : 0);
	return hash;
}

static void describe_sequence(struct usage_walk *walk)
{
	vec_sort(&walk->events, compare_events);
	for (size_t i = 0; i < walk->events.len; i++)
		for (size_t before = 0; walk->events.items[i].use && before < LONGEST_RUN; before++)
			add_trait(walk, walk->events.items[i].use, TRAIT_SEQUENCE,
				  mix(before, run_of(walk, i - before, LONGEST_RUN)));
}

struct used_member {
	uint32_t base, offset, size, use;
};

static int compare_members(const void *left, const void *right)
{
	const struct used_member *a = left, *b = right;

	return COMPARE(a->base, b->base) ?: COMPARE(a->offset, b->offset) ?: COMPARE(a->size, b->size);
}

/* Of some members in a row, if they are near each other in one structure. */
static void describe_run(struct usage_walk *walk, const struct used_member *run, size_t count)
{
	const struct used_member *last = &run[count - 1];
	uint64_t hash = 0;

	if (run->base != last->base || last->offset - run->offset > SMALL)
		return;
	for (const struct used_member *each = run; each <= last; each++) {
		hash = mix(mix(hash, each->offset - run->offset), each->size);
		if (count < LONGEST_RUN)
			hash = mix(hash, use_at(walk, each->use)->accesses);
	}
	for (size_t i = 0; i < count; i++)
		add_trait(walk, run[i].use, TRAIT_NEIGHBOURS, mix(hash, i));
}

/* Members that are declared together tend to move together. */
static void describe_neighbours(struct usage_walk *walk)
{
	VEC(struct used_member) members = {};

	vec_for_each (use, &walk->usage->uses)
		if ((use->kind == USE_MEMBER || use->kind == USE_ADDRESS) && is_described(use))
			*vec_push(&members) =
				(struct used_member){ use->base, use->number, use->size,
						      use - walk->usage->uses.items };
	vec_sort(&members, compare_members);
	for (size_t count = 2; count <= LONGEST_RUN; count += 2)
		for (size_t first = 0; first + count <= members.len; first++)
			describe_run(walk, &members.items[first], count);
	vec_free(&members);
}

/* Compilers copy neighbouring members in one move. Each possible part gets the move's traits. */
static void describe_parts(struct usage_walk *walk)
{
	for (size_t i = 0, count = walk->usage->traits.len; i < count; i++) {
		struct trait trait = walk->usage->traits.items[i];
		struct use whole = *use_at(walk, trait.use);
		uint32_t step = whole.size < 8 ? 1 : 4;

		/* The order of moves says nothing of the order within one. */
		if (!(whole.is_copied || whole.size > 8) || whole.size == 4 || whole.size <= 1 ||
		    trait.kind == TRAIT_SEQUENCE)
			continue;
		for (uint32_t at = 0; at < whole.size; at += step)
			add_trait(walk, walk_use(walk, USE_PART, whole.base, whole.number + at, 0),
				  trait.kind, mix(trait.hash, at));
	}
}

void traits_finish(struct usage_walk *walk)
{
	describe_outcomes(walk);
	summarize(walk);
	describe_sequence(walk);
	describe_neighbours(walk);
	describe_parts(walk);
}
