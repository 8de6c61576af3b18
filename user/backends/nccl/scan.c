/* Finding communicators that nothing lists, by their magic number: the cheapest places first. */
#include "backends/nccl/known.h"
#include "proc/maps.h"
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

int regions_read(pid_t pid, region_list *regions)
{
	struct maps maps;
	struct mapping mapping;
	int error = maps_open(&maps, pid);

	while (maps_next(&maps, &mapping)) {
		if (mapping.inode || !mapping.readable || !mapping.writable || mapping.shared)
			continue;
		*vec_push(regions) =
			(struct region){ mapping.start, mapping.end,
					 !strcmp(mapping.path, "[heap]")    ? REGION_HEAP
					 : !strcmp(mapping.path, "[stack]") ? REGION_STACK
									    : REGION_ANONYMOUS };
	}
	maps_close(&maps);
	return error;
}

static int compare_address(const void *address, const void *item)
{
	const struct region *region = item;
	uint64_t key = *(const uint64_t *)address;

	return key < region->start ? -1 : key >= region->end;
}

/* The pages on which the words of stacks point to room for a communicator. */
struct pointees {
	const region_list *regions;
	uint64_t comm_size;
	address_list pages;
};

static void collect_pointees(void *context, UNUSED uint64_t address, const uint64_t *words,
			     size_t count)
{
	struct pointees *pointees = context;

	for (size_t i = 0; i < count && pointees->pages.len < MAX_POINTERS; i++) {
		if (!words[i] || words[i] % MALLOC_ALIGNMENT)
			continue;

		const struct region *region =
			vec_search(pointees->regions, &words[i], compare_address);
		if (region && region->end - words[i] >= pointees->comm_size)
			*vec_push(&pointees->pages) = words[i] - words[i] % getpagesize();
	}
}

static void collect_magic(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	address_list *found = context;

	for (size_t i = 0; i < count; i += MALLOC_ALIGNMENT / sizeof(*words)) {
		if (words[i] == COMM_MAGIC && found->len < MAX_POINTERS)
			*vec_push(found) = address + i * sizeof(*words);
	}
}

static void visit_page(struct collector *collector, uint64_t page, word_visitor visit,
		       void *context)
{
	memory_visit(&collector->memory, page, page + 1, &(int64_t){ 1 }, visit, context);
}

void scan_stacks(struct collector *collector, const region_list *regions, address_list *found)
{
	struct pointees pointees = { regions, .comm_size = field_of(collector, FIELD_COMM).size };
	int64_t budget = STEP_BYTES;

	vec_for_each (region, regions) {
		if (region->kind == REGION_STACK)
			memory_visit(&collector->memory,
				     MAX(region->start, region->end - STACK_DEPTH), region->end,
				     &budget, collect_pointees, &pointees);
	}
	/* A thread's descriptor is at the top of its stack; the main thread's is elsewhere. */
	vec_for_each (thread, &collector->threads.threads) {
		const struct region *stack = vec_search(regions, &thread->anchor, compare_address);

		/* A proxy's threads initialise no communicator. */
		if (stack && thread->tid != collector->memory.pid &&
		    !hashmap_get(&collector->proxy_at, KEY(thread->argument)))
			memory_visit(&collector->memory,
				     MAX(stack->start, thread->anchor - STACK_DEPTH),
				     thread->anchor, &budget, collect_pointees, &pointees);
	}
	vec_sort(&pointees.pages, compare_u64);
	vec_unique(&pointees.pages, compare_u64);
	vec_for_each (page, &pointees.pages)
		visit_page(collector, *page, collect_magic, found);
	vec_free(&pointees.pages);
}

/* The start of a block that malloc has given a mapping of its own. */
struct mapped_chunk {
	uint64_t before, size, first_word;
};

static void copy_chunk(void *chunk, UNUSED uint64_t address, const uint64_t *words,
		       UNUSED size_t count)
{
	memcpy(chunk, words, sizeof(struct mapped_chunk));
}

/* The kernel merges such a mapping with its neighbours, so each region is a row of them. */
void scan_own_mappings(struct collector *collector, const region_list *regions, address_list *found)
{
	const uint64_t page = getpagesize();
	size_t chunks = 0;

	vec_for_each (region, regions) {
		uint64_t at = region->start;

		while (region->kind == REGION_ANONYMOUS && at < region->end &&
		       (at == region->start || chunks++ < MAX_CHUNKS)) {
			struct mapped_chunk chunk = { 0 };

			visit_page(collector, at, copy_chunk, &chunk);
			if (chunk.before || chunk.size % page != CHUNK_IS_MAPPING ||
			    chunk.size < page)
				break;
			if (chunk.first_word == COMM_MAGIC)
				*vec_push(found) = at + offsetof(struct mapped_chunk, first_word);
			at += MIN(chunk.size - CHUNK_IS_MAPPING, region->end - at);
		}
	}
}

/* Taken from the end: the heap, then the smallest, since the largest are tensors. */
static int compare_promise(const void *left, const void *right)
{
	const struct region *a = left, *b = right;

	return COMPARE(a->kind == REGION_HEAP, b->kind == REGION_HEAP)
		       ?: COMPARE(b->end - b->start, a->end - a->start);
}

void scan_start(struct collector *collector, const region_list *regions)
{
	struct scan *scan = &collector->scan;

	scan->left.len = 0;
	scan->budget = SCAN_LIMIT;
	/* However small: after a fork, one allocation can span several mappings. */
	vec_for_each (region, regions)
		*vec_push(&scan->left) = *region;
	vec_sort(&scan->left, compare_promise);
}

/* Whatever has been mapped in a region's place since, only anonymous pages are visited. */
void scan_continue(struct collector *collector, address_list *found)
{
	struct scan *scan = &collector->scan;
	int64_t budget = STEP_BYTES;

	while (scan->left.len && budget > 0 && !collector->memory.error) {
		struct region *next = &scan->left.items[scan->left.len - 1];

		next->start = memory_visit(&collector->memory, next->start, next->end, &budget,
					   collect_magic, found);
		scan->left.len -= next->start >= next->end;
	}
	scan->budget -= STEP_BYTES - budget;
	if (scan->budget <= 0 || !scan->left.len)
		vec_free(&scan->left);
}
