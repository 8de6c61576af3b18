/*
 * Follows a function's values through each of its blocks once, as in the first pass of each loop.
 * A pointer into an array so stands for the first element, and one into a list for its head.
 */
#include "elf/usage_walk.h"

enum {
	MAX_FUNCTION_SIZE = 128 << 10, /* bytes */
	MAX_ARGUMENTS = 20,
	STACK_WORD = 8,
	/* Variables in the frame are slots too. The first that are met are kept for each path. */
	SLOTS_BY_PATH = SLOT_COUNT + 96,
	ALL_SLOTS = 1024,
};

enum { SHAPE_RESULT = 1, SHAPE_MERGED, SHAPE_SUM, SHAPE_PRODUCT, SHAPE_STACK, SHAPE_VARIABLE };

/* Actions that run one after the other. */
struct block {
	uint32_t first, end;
	uint32_t next[2]; /* blocks; 0 for none, as nothing of interest leads back to the entry */
	struct linear_value *slots; /* at its start, until it has been followed */
	bool is_target, is_ordered, is_followed;
};

struct machine {
	struct usage_walk walk;
	VEC(struct block) blocks;
	struct linear_value slots[ALL_SLOTS];
	uint32_t stored_by[ALL_SLOTS]; /* the action that last set a variable */
	struct hashmap slot_at;	       /* of each variable, by its offset in the frame */
	uint32_t written;     /* the registers that this block has set since its last call */
	uint32_t since;	      /* the first action after that call */
	uint32_t compared[2]; /* uses */
};

static void lift(const struct binary *binary, struct span function, action_list *actions)
{
	const uint8_t *bytes = section_at(&binary->text, function.address, function.size);
	uint64_t address = function.address;
	size_t left = bytes && function.size <= MAX_FUNCTION_SIZE ? function.size : 0;
	csh decoder;

	if (!decoder_open(binary, &decoder))
		return;
	cs_insn *raw = cs_malloc(decoder);
	while (raw && left) {
		size_t first = actions->len;

		if (cs_disasm_iter(decoder, &bytes, &left, &address, raw))
			(binary->is_arm64 ? lift_arm64 : lift_x86)(raw, actions);
		else if (binary->is_arm64 &&
			 left >= 4) /* newer than capstone, but of known length */
			bytes += 4, address += 4, left -= 4;
		else
			break;
		while (first < actions->len)
			actions->items[first++].address = raw->address;
	}
	if (raw)
		cs_free(raw, 1);
	cs_close(&decoder);
}

/* ---- Blocks ---- */

static bool has_target(const struct code_action *action)
{
	return action->kind == ACTION_JUMP || action->kind == ACTION_BRANCH;
}

/* The action that a jump leads to; 0 if that is outside the function or not known. */
static uint32_t target_of(const action_list *actions, const struct code_action *jump)
{
	size_t low = 0, high = actions->len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (actions->items[middle].address < jump->number)
			low = middle + 1;
		else
			high = middle;
	}
	return low < actions->len ? low : 0;
}

static void find_blocks(struct machine *machine)
{
	const action_list *actions = &machine->walk.actions;
	/* First, whether a block starts at an action; then, which. */
	uint32_t *block_at = xcalloc(actions->len + 1, sizeof(*block_at));

	block_at[0] = true;
	for (size_t i = 0; i < actions->len; i++) {
		const struct code_action *action = &actions->items[i];

		block_at[i + 1] |= has_target(action) || action->kind == ACTION_END;
		if (has_target(action))
			block_at[target_of(actions, action)] = true;
	}
	for (size_t i = 0; i < actions->len; i++) {
		if (block_at[i])
			vec_push(&machine->blocks)->first = i;
		block_at[i] = machine->blocks.len - 1;
		machine->blocks.items[block_at[i]].end = i + 1;
	}
	block_at[actions->len] = 0;
	vec_for_each (block, &machine->blocks) {
		const struct code_action *last = &actions->items[block->end - 1];

		if (last->kind != ACTION_JUMP && last->kind != ACTION_END)
			block->next[0] = block_at[block->end];
		if (has_target(last))
			block->next[1] = block_at[target_of(actions, last)];
		machine->blocks.items[block->next[0]].is_target = true;
		machine->blocks.items[block->next[1]].is_target = true;
	}
	free(block_at);
}

typedef VEC(uint32_t) index_list;

/* Adds the blocks that can be reached from one, each after all that it leads to but for loops. */
static void order_blocks(struct block *blocks, uint32_t root, index_list *order)
{
	index_list path = {};

	blocks[*vec_push(&path) = root].is_ordered = true;
	while (path.len) {
		const uint32_t *next = blocks[path.items[path.len - 1]].next;
		uint32_t deeper = blocks[next[1]].is_ordered ? next[0] : next[1];

		if (blocks[deeper].is_ordered)
			*vec_push(order) = path.items[--path.len];
		else
			blocks[*vec_push(&path) = deeper].is_ordered = true;
	}
	vec_free(&path);
}

/* ---- Values ---- */

static struct linear_value constant(uint64_t number)
{
	return (struct linear_value){ .offset = number };
}

static struct linear_value value_of(uint32_t use)
{
	return (struct linear_value){ .origin = use, .factor = 1 };
}

uint32_t walk_use(struct usage_walk *walk, enum use_kind kind, uint32_t base, uint64_t number,
		  unsigned size)
{
	uint32_t key[] = { kind, base, size, MIN(number, UINT32_MAX) };
	uintptr_t *place = (uintptr_t *)hashmap_slot(&walk->use_at, KEY(key));

	if (!*place) {
		uint64_t shape = mix(walk->usage->uses.items[base].shape,
				     mix(kind, kind == USE_ARGUMENT ? number : size));

		*place = walk->usage->uses.len;
		*vec_push(&walk->usage->uses) =
			(struct use){ kind, base, size, key[3], .shape = shape };
	}
	return *place;
}

struct linear_value walk_unknown(struct usage_walk *walk, uint64_t shape)
{
	vec_push(&walk->usage->uses)->shape = shape;
	return value_of(walk->usage->uses.len - 1);
}

static struct linear_value scaled(struct linear_value value, uint64_t factor)
{
	return factor ? (struct linear_value){ value.origin, value.stride, value.factor * factor,
					       value.offset * factor }
		      : constant(0);
}

/* The higher, the more it looks like a pointer and not like an index. 0 if it cannot be one. */
static int pointer_rank(const struct usage_walk *walk, struct linear_value value)
{
	const struct use *use = &walk->usage->uses.items[value.origin];

	if (value.factor != 1 || (use->kind == USE_MEMBER && use->size != sizeof(void *)))
		return 0;
	if (value.origin == ORIGIN_STACK)
		return 4;
	if (use->kind == USE_ARGUMENT)
		return 3;
	return use->kind == USE_MEMBER || use->shape == SHAPE_RESULT ? 2 : 1;
}

static struct linear_value sum(struct usage_walk *walk, struct linear_value a,
			       struct linear_value b)
{
	if (!a.origin || !b.origin || a.origin == b.origin) {
		struct linear_value total = { a.origin ?: b.origin, a.stride ?: b.stride,
					      a.factor + b.factor, a.offset + b.offset };

		return total.factor ? total : constant(total.offset);
	}
	traits_of_operands(walk, SHAPE_SUM, a, b);

	int lead = pointer_rank(walk, a) - pointer_rank(walk, b);
	struct linear_value pointer = lead > 0 ? a : b, index = lead > 0 ? b : a;
	if (!lead || index.factor > UINT32_MAX)
		return walk_unknown(walk, SHAPE_SUM);
	pointer.offset += index.offset;
	pointer.stride = index.factor;
	return pointer;
}

/* Where paths meet, a constant is taken for the null pointer of a path that failed. */
static struct linear_value merged(struct usage_walk *walk, struct linear_value a,
				  struct linear_value b)
{
	const struct use *uses = walk->usage->uses.items;

	if (!a.origin != !b.origin)
		return a.origin ? a : b;
	if (a.origin == ORIGIN_STACK || (a.offset == b.offset && a.factor == b.factor &&
					 uses[a.origin].shape == uses[b.origin].shape &&
					 uses[a.origin].number == uses[b.origin].number))
		return a;
	return uses[a.origin].shape == SHAPE_MERGED ? a : walk_unknown(walk, SHAPE_MERGED);
}

/* ---- Actions ---- */

/* Once there is no room, further variables share the last slot. */
static size_t variable_at(struct machine *machine, uint64_t offset)
{
	uintptr_t *slot = (uintptr_t *)hashmap_slot(&machine->slot_at, KEY(offset));

	return *slot = *slot ?: MIN(SLOT_COUNT + machine->slot_at.len, ALL_SLOTS - 1);
}

static struct linear_value load(struct machine *machine, struct linear_value address, unsigned size)
{
	if (address.origin != ORIGIN_STACK)
		return value_of(traits_of_access(&machine->walk, address, size, NULL));

	/* One that is 0 has not been set, or has been by a callee. */
	struct linear_value *variable = &machine->slots[variable_at(machine, address.offset)];
	if (!variable->origin && !variable->offset)
		*variable = walk_unknown(&machine->walk, SHAPE_VARIABLE);
	return *variable;
}

static void store(struct machine *machine, struct linear_value address, unsigned size,
		  struct linear_value value)
{
	if (address.origin != ORIGIN_STACK) {
		traits_of_access(&machine->walk, address, size, &value);
		return;
	}
	size_t slot = variable_at(machine, address.offset);
	machine->slots[slot] = value;
	machine->stored_by[slot] = machine->walk.action;
}

static void call(struct machine *machine, struct linear_value callee)
{
	struct usage_walk *walk = &machine->walk;
	bool is_arm64 = walk->binary->is_arm64;
	const struct linear_value *arguments[MAX_ARGUMENTS] = {};
	size_t in_registers = argument_registers(walk->binary), count = 0;

	for (; count < in_registers; count++)
		arguments[count] = machine->written & 1U << count ? &machine->slots[count] : NULL;
	for (uint64_t at = machine->slots[REGISTER_STACK].offset; count < MAX_ARGUMENTS;
	     at += STACK_WORD) {
		uintptr_t slot = (uintptr_t)hashmap_get(&machine->slot_at, KEY(at));

		if (!slot ||
		    machine->stored_by[slot] - machine->since > walk->action - machine->since)
			break;
		arguments[count++] = &machine->slots[slot];
	}
	traits_of_call(walk, callee, arguments, count);
	/* The callee may set a variable whose address it was given. */
	for (size_t i = 0; i < in_registers; i++)
		if (arguments[i] && arguments[i]->origin == ORIGIN_STACK)
			machine->slots[variable_at(machine, arguments[i]->offset)] = constant(0);

	uint32_t lost = is_arm64 ? ARM64_CALLER_SAVED : X86_CALLER_SAVED;
	for (unsigned i = 0; i < REGISTER_COUNT; i++)
		if (lost & 1U << i)
			machine->slots[i] = constant(0);
	machine->slots[is_arm64 ? 0 : X86_RAX] = walk_unknown(walk, SHAPE_RESULT);
	machine->written = 0;
	machine->since = walk->action + 1;
}

static struct linear_value perform(struct machine *machine, const struct code_action *action)
{
	struct usage_walk *walk = &machine->walk;
	struct linear_value a = machine->slots[action->a], b = machine->slots[action->b];

	switch (action->kind) {
	case ACTION_SUM:
		b = scaled(b, action->factor);
		b.offset += action->number;
		if (action->to == action->a && !b.origin)
			traits_of_step(walk, a, b.offset);
		return sum(walk, a, b);
	case ACTION_PRODUCT:
		if (!a.origin || !b.origin)
			return a.origin ? scaled(a, b.offset) : scaled(b, a.offset);
		traits_of_operands(walk, SHAPE_PRODUCT, a, b);
		return walk_unknown(walk, SHAPE_PRODUCT);
	case ACTION_LOAD:
		return load(machine, sum(walk, a, constant(action->number)), action->size);
	case ACTION_STORE:
		store(machine, sum(walk, a, constant(action->number)), action->size, b);
		break;
	case ACTION_COMPARE:
		traits_of_operands(walk, 0, a, b);
		machine->compared[0] = a.origin;
		machine->compared[1] = b.origin;
		break;
	case ACTION_OTHER:
		traits_of_operands(walk, scramble(action->number), a, b);
		/* The stack pointer may be aligned. */
		return a.origin == ORIGIN_STACK ? a : walk_unknown(walk, scramble(action->number));
	case ACTION_CALL:
		if (action->number)
			*vec_push(&walk->usage->callees) = action->number;
		call(machine, a);
		break;
	default:
		break;
	}
	return constant(0);
}

static void hand_on(struct machine *machine, struct block *block)
{
	if (block->is_followed)
		return;
	memset(&machine->slots[SLOT_ZERO], 0, (SLOT_COUNT - SLOT_ZERO) * sizeof(*machine->slots));
	if (!block->slots) {
		block->slots = xcalloc(SLOTS_BY_PATH, sizeof(*block->slots));
		memcpy(block->slots, machine->slots, SLOTS_BY_PATH * sizeof(*block->slots));
		return;
	}
	for (size_t i = 0; i < SLOTS_BY_PATH; i++)
		block->slots[i] = merged(&machine->walk, block->slots[i], machine->slots[i]);
}

static void follow(struct machine *machine, struct block *block)
{
	struct usage_walk *walk = &machine->walk;

	memcpy(machine->slots, block->slots, SLOTS_BY_PATH * sizeof(*block->slots));
	free(block->slots);
	block->is_followed = true;
	machine->written = machine->compared[0] = machine->compared[1] = 0;
	for (machine->since = walk->action = block->first; walk->action < block->end;
	     walk->action++) {
		const struct code_action *action = &walk->actions.items[walk->action];
		struct linear_value result = perform(machine, action);

		if (action->to != SLOT_ZERO)
			machine->slots[action->to] = result;
		machine->written |= register_bit(action->to);
	}
	for (size_t i = 0; i < ARRAY_LEN(block->next); i++) {
		struct block *next = &machine->blocks.items[block->next[i]];

		hand_on(machine, next);
		for (size_t j = 0; block->next[i] && j < ARRAY_LEN(machine->compared); j++)
			*vec_push(&walk->outcomes) =
				(struct branch_outcome){ machine->compared[j], next->first };
	}
}

/* Follows what can be reached from a block, starting with the machine's slots. */
static void follow_from(struct machine *machine, uint32_t root, struct linear_value *at_switch)
{
	struct block *blocks = machine->blocks.items;
	index_list order = {};

	order_blocks(blocks, root, &order);
	hand_on(machine, &blocks[root]);
	while (order.len) {
		struct block *block = &blocks[order.items[--order.len]];
		const struct code_action *last = &machine->walk.actions.items[block->end - 1];

		follow(machine, block);
		if (last->kind == ACTION_JUMP && !last->number)
			memcpy(at_switch, machine->slots, SLOTS_BY_PATH * sizeof(*at_switch));
	}
	vec_free(&order);
}

void usage_read(const struct binary *binary, struct span function, struct usage *usage)
{
	struct machine machine = { .walk = { .binary = binary, .usage = usage } };
	struct usage_walk *walk = &machine.walk;
	struct linear_value at_switch[SLOTS_BY_PATH] = {};

	*usage = (struct usage){};
	lift(binary, function, &walk->actions);
	if (!walk->actions.len)
		return;
	walk_unknown(walk, 0);
	machine.slots[REGISTER_STACK] = walk_unknown(walk, SHAPE_STACK);
	for (unsigned i = 0; i < argument_registers(binary); i++)
		machine.slots[i] = value_of(walk_use(walk, USE_ARGUMENT, 0, i, 0));
	find_blocks(&machine);
	/* A block that nothing leads to is taken for a case of the last switch. */
	for (uint32_t i = 0; i < machine.blocks.len; i++) {
		if (i && machine.blocks.items[i].is_target)
			continue;
		follow_from(&machine, i, at_switch);
		memcpy(machine.slots, at_switch, sizeof(at_switch));
	}
	traits_finish(walk);
	vec_free(&machine.blocks);
	hashmap_free(&machine.slot_at, NULL);
	hashmap_free(&walk->use_at, NULL);
	vec_free(&walk->actions);
	vec_free(&walk->events);
	vec_free(&walk->outcomes);
}

void usage_free(struct usage *usage)
{
	vec_free(&usage->uses);
	vec_free(&usage->traits);
	vec_free(&usage->callees);
}
