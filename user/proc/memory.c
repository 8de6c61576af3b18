#include "proc/memory.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Integers are widened by reading them into the low bytes of a zeroed uint64_t. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "little-endian machines only");

enum {
	PIECES_PER_CALL = 256,
	/* The target's memory lock is held during a read, so each is short. A multiple of any page.
	 */
	VISIT_BYTES = 256 << 10,
	PAGES_PER_LOOKUP = 4096,
	LOOKUP_COST = 64, /* of one page's entry, as the bytes that could be read in that time */
	RECENT_PAGES = 16,
};

/* Bits of an entry of /proc/PID/pagemap. */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)

int memory_open(struct memory *memory)
{
	if (is_shortage(memory->error))
		memory->error = 0;
	if (memory->is_open || memory->error)
		return memory->error;
	may_block();
	memory->mem = open(text_label("/proc/%d/mem", memory->pid).text, O_RDONLY | O_CLOEXEC);
	memory->pagemap = memory->mem < 0 ? -1
					  : open(text_label("/proc/%d/pagemap", memory->pid).text,
						 O_RDONLY | O_CLOEXEC);
	memory->is_open = memory->pagemap >= 0;
	if (memory->is_open)
		return 0;
	memory->error = errno == ENOENT && memory->mem < 0 ? -ESRCH
			: errno == EACCES		   ? -EPERM
							   : -errno;
	if (memory->mem >= 0)
		close(memory->mem);
	return memory->error;
}

void memory_close(struct memory *memory)
{
	if (memory->is_open) {
		close(memory->mem);
		close(memory->pagemap);
	}
	memory->is_open = false;
	if (memory->pages) /* a child in the sandbox gets a copy of our heap */
		explicit_bzero(memory->pages, VISIT_BYTES);
	free(memory->pages);
	memory->pages = NULL;
	vec_free(&memory->queue);
}

/* Gives the entries of some pages; they are 0 for what is not mapped, and for a device. */
static bool look_up(struct memory *memory, uint64_t first_page, size_t count, uint64_t *entries)
{
	ssize_t size = count * sizeof(*entries);
	bool found = !memory_open(memory) &&
		     pread(memory->pagemap, entries, size, first_page * sizeof(*entries)) == size;

	if (!found)
		memset(entries, 0, size);
	return found;
}

static bool is_resident(uint64_t entry)
{
	return (entry & (PAGE_PRESENT | PAGE_OF_FILE)) == PAGE_PRESENT;
}

/* A page in swap may be shared too, which its entry does not tell. */
static bool may_be_shared(uint64_t entry)
{
	return entry & (PAGE_PRESENT | PAGE_SWAPPED) && !(entry & (PAGE_OF_FILE | PAGE_EXCLUSIVE));
}

bool memory_is_resident(struct memory *memory, uint64_t address)
{
	uint64_t entry;

	return look_up(memory, address / getpagesize(), 1, &entry) && is_resident(entry);
}

/* The pages that one fetch has looked up, since most of its pieces lie on a few. */
struct recent_pages {
	uint64_t numbers[RECENT_PAGES], entries[RECENT_PAGES];
};

static bool shares_a_page(struct memory *memory, const struct piece *piece,
			  struct recent_pages *recent)
{
	uint64_t page = getpagesize(), first = piece->address / page;

	for (uint64_t number = first;
	     number <= first + (piece->address % page + piece->size - 1) / page; number++) {
		size_t place = number % RECENT_PAGES;

		if (recent->numbers[place] != number)
			look_up(memory, recent->numbers[place] = number, 1,
				&recent->entries[place]);
		if (may_be_shared(recent->entries[place]))
			return true;
	}
	return false;
}

static bool read_unpinned(struct memory *memory, const struct piece *piece)
{
	ssize_t got = pread(memory->mem, piece->into, piece->size, piece->address);

	if (!got) /* the process has exited, or called exec */
		memory->error = -ESRCH;
	return got == (ssize_t)piece->size;
}

void memory_want(struct memory *memory, uint64_t address, void *into, size_t size)
{
	if (size)
		*vec_push(&memory->queue) = (struct piece){ address, into, size };
}

void memory_want_field(struct memory *memory, uint64_t object, unsigned field, uint64_t *into)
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

	if (!count)
		return 0;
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
	struct recent_pages recent = { 0 };
	bool complete = true;

	may_block();
	for (size_t next = 0; next < memory->queue.len;) {
		const struct piece *pieces = memory->queue.items + next;
		size_t most = MIN(memory->queue.len - next, PIECES_PER_CALL), count = 0, whole = 0;

		while (count < most &&
		       (memory->rewritten || !shares_a_page(memory, &pieces[count], &recent)))
			count++;
		if (!memory->error)
			whole = count ? read_pieces(memory, pieces, count)
				      : read_unpinned(memory, pieces);
		next += whole;
		if (whole < MAX(count, 1)) {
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

uint64_t memory_field(struct memory *memory, uint64_t object, unsigned field)
{
	uint64_t value;

	memory_want_field(memory, object, field, &value);
	memory_fetch(memory);
	return value;
}

int memory_read_once(pid_t pid, uint64_t address, void *into, size_t size)
{
	struct memory memory = { .pid = pid };
	int error = memory_read(&memory, address, into, size) ? 0 : memory.error ?: -EFAULT;

	memory_close(&memory);
	return error;
}

uint64_t memory_visit(struct memory *memory, uint64_t start, uint64_t end, int64_t *budget,
		      word_visitor visit, void *context)
{
	const uint64_t page = getpagesize();
	uint64_t entries[PAGES_PER_LOOKUP], at = start - start % page;

	memory->pages = memory->pages ?: xreallocarray(NULL, VISIT_BYTES, 1);
	while (end > at && 0 < *budget && !memory->error) {
		size_t pages = MIN(howmany(end - at, page), PAGES_PER_LOOKUP);

		if (!look_up(memory, at / page, pages, entries))
			return end;
		*budget -= pages * LOOKUP_COST;
		for (size_t first = 0, run; first < pages; first += MAX(run, 1)) {
			run = 0;
			while (first + run < pages && run < VISIT_BYTES / page &&
			       is_resident(entries[first + run]))
				run++;

			struct piece piece = { at + first * page, memory->pages, run * page };
			if (run && read_unpinned(memory, &piece))
				visit(context, piece.address, memory->pages,
				      piece.size / sizeof(uint64_t));
			*budget -= piece.size;
		}
		at += pages * page;
	}
	return at;
}

bool extent_cover(struct extent *extent, const struct layout *layout, const unsigned *fields,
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
		      unsigned field)
{
	const struct field *member = &layout->fields[field];
	uint64_t value = 0;

	if (member->size)
		memcpy(&value, (const char *)copy + (member->offset - extent->offset),
		       MIN(member->size, sizeof(value)));
	return value;
}
