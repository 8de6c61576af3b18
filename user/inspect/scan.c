/* Finding communicators that nothing lists, by their magic number: the cheapest places first. */
#include "inspect/inspector.h"
#include <unistd.h>

enum {
	STACK_DEPTH = 1 << 20, /* bytes searched of each stack */
	MAX_POINTERS = 1 << 18,
	MAX_CHUNKS = 1 << 14,
	STEP_BYTES = 32 << 20, /* read by one call of scan_continue() */
	MALLOC_ALIGNMENT = 16,
	CHUNK_IS_MAPPING = 2,
};

#define SCAN_LIMIT (INT64_C(16) << 30)

struct collector {
	const struct inspector *inspector;
	address_list *addresses;
};

static void collect_pointers(void *context, UNUSED uint64_t address, const uint64_t *words,
			     size_t count)
{
	const struct collector *collector = context;
	uint64_t size = field_of(collector->inspector, FIELD_COMM).size;

	for (size_t i = 0; i < count && collector->addresses->len < MAX_POINTERS; i++) {
		if (!words[i] || words[i] % MALLOC_ALIGNMENT)
			continue;
		struct region region = regions_find(&collector->inspector->regions, words[i]);
		if (region_is_data(region) && region.end - words[i] >= size)
			*vec_push(collector->addresses) = words[i];
	}
}

static int compare_addresses(const void *a, const void *b)
{
	return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void note_if_magic(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	const struct collector *collector = context;

	for (size_t i = 0; i < count; i += MALLOC_ALIGNMENT / sizeof(*words)) {
		if (words[i] == COMM_MAGIC && collector->addresses->len < MAX_POINTERS)
			*vec_push(collector->addresses) = address + i * sizeof(*words);
	}
}

void scan_stacks(struct inspector *inspector, address_list *found)
{
	address_list pointers = { 0 };
	struct collector collector = { inspector, &pointers };
	int64_t budget = STEP_BYTES;

	vec_for_each (region, &inspector->regions) {
		if (region->kind == REGION_STACK)
			visit_resident(&inspector->memory,
				       MAX(region->start, region->end - STACK_DEPTH), region->end,
				       &budget, collect_pointers, &collector);
	}
	/* A thread's descriptor is at the top of its stack; the main thread's is elsewhere. */
	vec_for_each (thread, &inspector->threads) {
		struct region stack = regions_find(&inspector->regions, thread->anchor);

		if (region_is_data(stack) && thread->tid != inspector->memory.pid)
			visit_resident(&inspector->memory,
				       MAX(stack.start, thread->anchor - STACK_DEPTH),
				       thread->anchor, &budget, collect_pointers, &collector);
	}
	vec_sort(&pointers, compare_addresses);
	keep_resident(inspector->memory.pid, &pointers);

	uint64_t *words = xcalloc(pointers.len, sizeof(*words));
	for (size_t i = 0; i < pointers.len; i++)
		memory_want(&inspector->memory, pointers.items[i], &words[i], sizeof(*words));
	memory_fetch(&inspector->memory);
	for (size_t i = 0; i < pointers.len; i++) {
		if (words[i] == COMM_MAGIC)
			*vec_push(found) = pointers.items[i];
	}
	free(words);
	vec_free(&pointers);
}

/* malloc gives a large block a mapping of its own, which the kernel merges with its neighbours. */
void scan_own_mappings(struct inspector *inspector, address_list *found)
{
	const uint64_t page = sysconf(_SC_PAGESIZE);
	address_list starts = { 0 };

	vec_for_each (region, &inspector->regions) {
		if (region->kind == REGION_ANONYMOUS)
			*vec_push(&starts) = region->start;
	}
	for (size_t chunks = 0; starts.len && chunks < MAX_CHUNKS;) {
		size_t kept = 0;

		keep_resident(inspector->memory.pid, &starts);
		vec_for_each (start, &starts) {
			struct {
				uint64_t before, size, first_word;
			} chunk;
			uint64_t end = regions_find(&inspector->regions, *start).end;

			chunks++;
			memory_read(&inspector->memory, *start, &chunk, sizeof(chunk));
			if (chunk.before || chunk.size % page != CHUNK_IS_MAPPING)
				continue;
			if (chunk.first_word == COMM_MAGIC)
				*vec_push(found) = *start + offsetof(typeof(chunk), first_word);
			if (chunk.size > page && chunk.size < end - *start)
				starts.items[kept++] = *start + chunk.size - CHUNK_IS_MAPPING;
		}
		starts.len = kept;
	}
	vec_free(&starts);
}

/* Taken from the end: the heap, then the smallest, since the largest are tensors. */
static int compare_promise(const void *left, const void *right)
{
	const struct region *a = left, *b = right;

	return COMPARE(a->kind == REGION_HEAP, b->kind == REGION_HEAP)
		       ?: COMPARE(b->end - b->start, a->end - a->start);
}

void scan_start(struct inspector *inspector)
{
	struct scan *scan = &inspector->scan;

	scan->left.len = 0;
	scan->budget = SCAN_LIMIT;
	vec_for_each (region, &inspector->regions) {
		/* However small: after a fork, one allocation can span several mappings. */
		if (region_is_data(*region))
			*vec_push(&scan->left) = *region;
	}
	vec_sort(&scan->left, compare_promise);
}

void scan_continue(struct inspector *inspector, address_list *found)
{
	struct scan *scan = &inspector->scan;
	struct collector collector = { inspector, found };
	int64_t budget = STEP_BYTES;

	while (scan->left.len && budget > 0 && !inspector->memory.error) {
		struct region *next = &scan->left.items[scan->left.len - 1];
		/* Since the scan began, a device may have been mapped in its place. */
		struct region now = regions_find(&inspector->regions, next->start);
		uint64_t end = region_is_data(now) ? MIN(now.end, next->end) : next->start;

		next->start = visit_resident(&inspector->memory, next->start, end, &budget,
					     note_if_magic, &collector);
		if (next->start >= end)
			scan->left.len--;
	}
	scan->budget -= STEP_BYTES - budget;
	if (scan->budget <= 0)
		scan->left.len = 0;
}
