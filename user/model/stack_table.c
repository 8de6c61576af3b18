#include "model/stack_table.h"

struct stored_stack {
	struct call_stack *stack; /* it has a lender once it is put together */
	struct stored_stack *next;
	VEC(struct stack_part) parts;
	size_t frame_count; /* of those parts, which do not overlap */
};

static struct stored_stack *find_stored(struct stack_table *table, uint64_t run, uint64_t id)
{
	const uint64_t key[] = { run, id };
	struct stored_stack **slot = (struct stored_stack **)hashmap_slot(&table->stored, KEY(key));

	if (!*slot) {
		*slot = xcalloc(1, sizeof(**slot));
		(*slot)->stack = call_stack_new(&(frame_list){ 0 }, false);
		(*slot)->next = table->latest;
		table->latest = *slot;
	}
	return *slot;
}

struct call_stack *stack_table_get(struct stack_table *table, uint64_t run, uint64_t id)
{
	return call_stack_share(find_stored(table, run, id)->stack);
}

struct call_stack *stack_table_share(struct stack_table *table, struct call_stack *stack)
{
	struct stack_set *set = table->distinct;
	struct call_stack **slot;

	pthread_mutex_lock(&set->lock);
	/* An id can be forged, so a stack that only has another's id gets one that is free. */
	while (*(slot = (struct call_stack **)hashmap_slot(&set->by_id, KEY(stack->id))) &&
	       !call_stack_equal(*slot, stack))
		stack->id = scramble(stack->id + set->by_id.len);
	*slot = *slot ?: call_stack_share(stack);

	struct call_stack *shared = call_stack_share(*slot);
	pthread_mutex_unlock(&set->lock);
	call_stack_release(stack);
	return shared;
}

static int compare_parts(const void *left, const void *right)
{
	const struct stack_part *a = left, *b = right;

	return COMPARE(a->first, b->first);
}

static void put_together(struct stack_table *table, struct stored_stack *stored)
{
	struct call_stack *stack = stored->stack;
	const struct stack_part *any = stored->parts.items;
	frame_list frames = { 0 };

	vec_sort(&stored->parts, compare_parts);
	vec_reserve(&frames, stored->frame_count);
	vec_for_each (part, &stored->parts) {
		if (part->first == frames.len) {
			vec_for_each (frame, &part->frames)
				*vec_push(&frames) = *frame;
			part->frames.len = 0;
		}
		frames_free(&part->frames);
	}
	stack->lost_part = !any || frames.len < any->total;
	stack->complete = !stack->lost_part && any->complete;
	stack->lender = stack_table_share(table, call_stack_new(&frames, stack->complete));
	stack->id = stack->lender->id;
	stack->frames = stack->lender->frames;
	vec_free(&stored->parts);
}

bool stack_table_add(struct stack_table *table, struct stack_part *part)
{
	struct stored_stack *stored = find_stored(table, part->run, part->id);
	size_t end = part->first + part->frames.len;
	bool is_repeat = stored->stack->lender, fits = end <= part->total;

	vec_for_each (other, &stored->parts) {
		size_t other_end = other->first + other->frames.len;
		bool same = part->first == other->first && end == other_end;

		is_repeat |= same;
		fits &= part->total == other->total && part->complete == other->complete &&
			(same || end <= other->first || other_end <= part->first);
	}
	if (is_repeat || !fits) {
		frames_free(&part->frames);
		return fits;
	}
	*vec_push(&stored->parts) = *part;
	stored->frame_count += part->frames.len;
	if (stored->frame_count == part->total)
		put_together(table, stored);
	return true;
}

static void release_stack(void *stack)
{
	call_stack_release(stack);
}

void stack_table_finish(struct stack_table *table)
{
	for (struct stored_stack *stored; (stored = table->latest);) {
		if (!stored->stack->lender)
			put_together(table, stored);
		table->latest = stored->next;
		call_stack_release(stored->stack);
		free(stored);
	}
	hashmap_free(&table->stored, NULL);
}

void stack_set_free(struct stack_set *set)
{
	hashmap_free(&set->by_id, release_stack);
}
