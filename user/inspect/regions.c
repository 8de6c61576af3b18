#include "inspect/regions.h"
#include "base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	/* The target's mmap lock is held during a read, so each is short. A multiple of any page.
	 */
	READ_BYTES = 256 << 10,
	PAGES_PER_LOOKUP = 4096,
	LOOKUP_COST = 64, /* of one page's entry, as the bytes that could be read in that time */
};

#define PAGE_PRESENT (UINT64_C(1) << 63)

static enum region_kind classify(const char *access, uint64_t inode, const char *name)
{
	if (access[2] == 'x' && inode)
		return REGION_CODE;
	if (inode || access[0] != 'r' || access[1] != 'w' || access[3] != 'p')
		return REGION_NONE;
	if (!strcmp(name, "[heap]\n"))
		return REGION_HEAP;
	return strcmp(name, "[stack]\n") ? REGION_ANONYMOUS : REGION_STACK;
}

void regions_read(pid_t pid, region_list *regions)
{
	FILE *maps = fopen(text_label("/proc/%d/maps", pid).text, "re");
	char *line = NULL, access[5];
	size_t size = 0;

	regions->len = 0;
	if (!maps)
		return;
	while (getline(&line, &size, maps) > 0) {
		struct region region;
		int name_at = 0;

		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %*x %*s %" SCNu64 " %n",
			   &region.start, &region.end, access, &region.inode, &name_at) != 4)
			continue;
		region.kind = classify(access, region.inode, line + name_at);
		if (region.kind != REGION_NONE)
			*vec_push(regions) = region;
	}
	free(line);
	fclose(maps);
}

static int compare_address(const void *address, const void *item)
{
	const struct region *region = item;
	uint64_t key = *(const uint64_t *)address;

	return key < region->start ? -1 : key >= region->end;
}

struct region regions_find(const region_list *regions, uint64_t address)
{
	const struct region *found = NULL;

	if (regions->len)
		found = bsearch(&address, regions->items, regions->len, sizeof(*found),
				compare_address);
	return found ? *found : (struct region){ 0 };
}

static int open_pagemap(pid_t pid)
{
	return open(text_label("/proc/%d/pagemap", pid).text, O_RDONLY | O_CLOEXEC);
}

uint64_t visit_resident(struct memory *memory, uint64_t start, uint64_t end, int64_t *budget,
			word_visitor visit, void *context)
{
	const uint64_t page = sysconf(_SC_PAGESIZE);
	uint64_t entries[PAGES_PER_LOOKUP], at = start - start % page;
	int pagemap = open_pagemap(memory->pid);

	if (pagemap < 0)
		return end;
	uint64_t *words = xreallocarray(NULL, READ_BYTES, 1);
	while (at<end && * budget> 0 && !memory->error) {
		size_t pages = MIN(howmany(end - at, page), PAGES_PER_LOOKUP);
		ssize_t bytes = pages * sizeof(*entries);

		if (pread(pagemap, entries, bytes, at / page * sizeof(*entries)) != bytes) {
			at = end;
			break;
		}
		*budget -= pages * LOOKUP_COST;
		for (size_t first = 0, run; first < pages; first += MAX(run, 1)) {
			run = 0;
			while (first + run < pages && run < READ_BYTES / page &&
			       entries[first + run] & PAGE_PRESENT)
				run++;
			if (run && memory_read(memory, at + first * page, words, run * page))
				visit(context, at + first * page, words,
				      run * page / sizeof(*words));
			*budget -= run * page;
		}
		at += pages * page;
	}
	free(words);
	close(pagemap);
	return at;
}

void keep_resident(pid_t pid, address_list *addresses)
{
	const uint64_t page = sysconf(_SC_PAGESIZE);
	uint64_t previous = 0, entry = 0;
	int pagemap = open_pagemap(pid);
	size_t kept = 0;

	vec_for_each (address, addresses) {
		if (*address / page != previous / page &&
		    pread(pagemap, &entry, sizeof(entry), *address / page * sizeof(entry)) <= 0)
			entry = 0;
		bool keep = *address != previous && entry & PAGE_PRESENT;
		previous = *address;
		if (keep)
			addresses->items[kept++] = previous;
	}
	addresses->len = kept;
	if (pagemap >= 0)
		close(pagemap);
}
