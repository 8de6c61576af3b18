#include "backends/python/reader.h"
#include <string.h>

enum { COPY_COST = 32, PAGE_COST = 8192 };

void reader_refresh(struct python_reader *reader)
{
	memset(reader->addresses, 0, sizeof(reader->addresses));
	reader->failed = false;
}

static const uint8_t *page_at(struct python_reader *reader, uint64_t address)
{
	size_t slot = scramble(address) % READER_PAGES;

	if (!address || reader->budget <= 0)
		return NULL;
	if (reader->addresses[slot] != address) {
		bool found = reader->read_page(reader->source, address, reader->pages[slot]);

		reader->budget -= PAGE_COST;
		reader->addresses[slot] = found ? address : 0;
	}
	return reader->addresses[slot] ? reader->pages[slot] : NULL;
}

bool reader_copy(struct python_reader *reader, uint64_t address, void *into, size_t size)
{
	reader->budget -= COPY_COST + (int64_t)size;
	for (size_t done = 0; done < size;) {
		size_t offset = (address + done) % READER_PAGE;
		size_t part = MIN(size - done, READER_PAGE - offset);
		const uint8_t *page = page_at(reader, address + done - offset);

		if (!page) {
			memset(into, 0, size);
			reader->failed = true;
			return false;
		}
		memcpy((uint8_t *)into + done, page + offset, part);
		done += part;
	}
	return true;
}

uint64_t reader_field(struct python_reader *reader, uint64_t object, enum python_field field)
{
	uint64_t value = 0;

	reader_copy(reader, reader_member(reader, object, field), &value,
		    reader->layout.fields[field].size);
	return value;
}
