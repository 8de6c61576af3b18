/*
 * With PXN another process sends a GPU's data, and has the buffer at another address. So a marked
 * range of shared memory is recorded by its file and offset.
 */
#include "common/links.h"
#include "base/base.h"
#include "common/control.h"
#include "common/fail.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

/* A byte of a shared file, or of one process's private memory. */
struct place {
	uint64_t owner; /* the file's device and inode, mixed; or the pid */
	uint64_t offset;
};

struct region {
	uintptr_t start, end;
	struct place place;
};

struct broken_link {
	intptr_t link;
	enum link_fault fault;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct region) regions;
static VEC(struct broken_link) broken;

static void read_regions(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct region region;
	unsigned major, minor;
	uint64_t inode;
	char sharing;

	if (!maps)
		die("/proc/self/maps: %m");
	regions.len = 0;
	while (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %*3c%c %" SCNx64 " %x:%x %" SCNu64 "%*[^\n]",
		      &region.start, &region.end, &sharing, &region.place.offset, &major, &minor,
		      &inode) == 7) {
		region.place.owner = scramble(inode) ^ major << 20 ^ minor;
		if (sharing == 's')
			*vec_push(&regions) = region;
	}
	fclose(maps);
}

/* Called with the lock. A buffer is mapped before it is marked, so each mark needs one reading. */
static struct place place_of(const void *data)
{
	static int64_t marks_at_reading;
	uintptr_t address = (uintptr_t)data;

	if (marks_at_reading != control->marks) {
		marks_at_reading = control->marks;
		read_regions();
	}
	vec_for_each (region, &regions)
		if (address >= region->start && address < region->end)
			return (struct place){ region->place.owner,
					       region->place.offset + address - region->start };
	return (struct place){ getpid(), address };
}

void link_doom(const void *data, size_t bytes, enum link_fault fault)
{
	if (control->healed || !bytes)
		return;
	pthread_mutex_lock(&lock);
	struct doomed_range *range = &control->doomed[control->marks++ % MAX_DOOMED];
	struct place place = place_of(data);

	range->fault = LINK_FINE;
	range->owner = place.owner;
	range->start = place.offset;
	range->end = place.offset + bytes;
	range->fault = fault;
	pthread_mutex_unlock(&lock);
}

/* Takes the mark off the data, since other links may use the buffer later. */
static enum link_fault take_mark(const void *data)
{
	struct place place = place_of(data);
	enum link_fault fault = LINK_FINE;

	for (int64_t i = 0; i < MIN(control->marks, MAX_DOOMED); i++) {
		struct doomed_range *range = &control->doomed[i];
		if (range->fault && range->owner == place.owner && place.offset >= range->start &&
		    place.offset < range->end)
			fault = atomic_exchange(&range->fault, LINK_FINE) ?: fault;
	}
	return fault;
}

enum link_fault link_fault_of(intptr_t link, const void *data)
{
	if (!control->marks || control->healed)
		return LINK_FINE;
	pthread_mutex_lock(&lock);
	enum link_fault marked = take_mark(data), fault = LINK_FINE;
	vec_for_each (each, &broken)
		if (each->link == link)
			fault = each->fault;
	if (marked && !fault) {
		fault = marked;
		*vec_push(&broken) = (struct broken_link){ link, fault };
		control->struck = true;
	}
	pthread_mutex_unlock(&lock);
	return fault;
}
