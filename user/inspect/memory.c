#include "inspect/memory.h"
#include <errno.h>
#include <string.h>
#include <sys/uio.h>

/* Integers are widened by reading them into the low bytes of a zeroed uint64_t. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "little-endian machines only");

enum { PIECES_PER_CALL = 256 };

void memory_want(struct memory *memory, uint64_t address, void *into, size_t size)
{
	if (size)
		*vec_push(&memory->queue) = (struct piece){ address, into, size };
}

void memory_want_field(struct memory *memory, uint64_t object, enum field_id field, uint64_t *into)
{
	const struct field *member = &memory->layout->fields[field];

	*into = 0;
	memory_want(memory, object + member->offset, into, MIN(member->size, sizeof(*into)));
}

/* The kernel stops at the first piece that it cannot read. Returns how many came before it. */
static size_t read_pieces(struct memory *memory, const struct piece *pieces, size_t count)
{
	struct iovec local[PIECES_PER_CALL], remote[PIECES_PER_CALL];
	size_t whole = 0;

	for (size_t i = 0; i < count; i++) {
		local[i] = (struct iovec){ pieces[i].into, pieces[i].size };
		remote[i] = (struct iovec){ (void *)pieces[i].address, pieces[i].size };
	}
	ssize_t bytes = process_vm_readv(memory->pid, local, count, remote, count, 0);
	if (bytes < 0 && (errno == ESRCH || errno == EPERM))
		memory->error = -errno;
	while (whole < count && bytes >= (ssize_t)pieces[whole].size)
		bytes -= pieces[whole++].size;
	return whole;
}

bool memory_fetch(struct memory *memory)
{
	bool complete = true;

	for (size_t next = 0; next < memory->queue.len;) {
		const struct piece *pieces = memory->queue.items + next;
		size_t count = MIN(memory->queue.len - next, PIECES_PER_CALL);
		size_t whole = memory->error ? 0 : read_pieces(memory, pieces, count);

		next += whole;
		if (whole < count) {
			memset(pieces[whole].into, 0, pieces[whole].size);
			complete = false;
			next++;
		}
	}
	memory->queue.len = 0;
	return complete;
}

bool memory_read(struct memory *memory, uint64_t address, void *into, size_t size)
{
	memory_want(memory, address, into, size);
	return memory_fetch(memory);
}

uint64_t memory_field(struct memory *memory, uint64_t object, enum field_id field)
{
	uint64_t value;

	memory_want_field(memory, object, field, &value);
	memory_fetch(memory);
	return value;
}

bool extent_cover(struct extent *extent, const struct layout *layout, const enum field_id *fields,
		  size_t count)
{
	uint64_t start = UINT32_MAX, end = 0;

	for (size_t i = 0; i < count; i++) {
		const struct field *member = &layout->fields[fields[i]];

		if (member->size) {
			start = MIN(start, member->offset);
			end = MAX(end, (uint64_t)member->offset + member->size);
		}
	}
	*extent = (struct extent){ start, end - start };
	return end > start && end - start <= EXTENT_LIMIT;
}

uint64_t extent_field(const struct extent *extent, const struct layout *layout, const void *copy,
		      enum field_id field)
{
	const struct field *member = &layout->fields[field];
	uint64_t value = 0;

	if (member->size)
		memcpy(&value, (const char *)copy + (member->offset - extent->offset),
		       MIN(member->size, sizeof(value)));
	return value;
}
