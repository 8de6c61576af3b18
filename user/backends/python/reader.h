/*
 * Reads an interpreter's memory a page at a time, within a budget. Frames and objects lie close
 * together, so most reads need no system call, and neighbours are seen at almost the same instant.
 */
#pragma once
#include "backends/python/layout.h"

enum { READER_PAGE = 4096, READER_PAGES = 64 };

/* Set `layout`, `read_page` and `source`, and leave the rest zero. */
struct python_reader {
	struct python_layout layout;
	bool (*read_page)(void *source, uint64_t address, void *into);
	void *source;
	/* What may still be spent, in about the time that it takes to copy a byte. */
	int64_t budget;
	/* Some read has failed. It is the caller's to clear, so that one test serves many reads. */
	bool failed;
	uint64_t addresses[READER_PAGES]; /* of the pages that are held; 0 for none */
	uint8_t pages[READER_PAGES][READER_PAGE];
};

/* Forgets the pages that it holds, so that what follows is read anew, and clears `failed`. */
void reader_refresh(struct python_reader *reader);
/* Zeroes what cannot be read. Once the budget is spent, nothing can. */
bool reader_copy(struct python_reader *reader, uint64_t address, void *into, size_t size);
/* An integer or pointer member. It is 0 if it cannot be read, or if this version lacks it. */
uint64_t reader_field(struct python_reader *reader, uint64_t object, enum python_field field);

static inline bool reader_has(const struct python_reader *reader, enum python_field field)
{
	return reader->layout.fields[field].size;
}

/* The address of a member. */
static inline uint64_t reader_member(const struct python_reader *reader, uint64_t object,
				     enum python_field field)
{
	return object + reader->layout.fields[field].offset;
}
