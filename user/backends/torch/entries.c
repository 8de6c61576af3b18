#include "backends/torch/entries.h"
#include "backends/torch/backend.h"
#include "backends/torch/shape.h"

enum { RECORDER_SIZE = 128, MAX_CAPACITY = 1 << 24, MAX_ENTRIES_READ = 8192, RING_TRIES = 4 };

static uint64_t of_recorder(const struct entry_cursor *cursor, enum torch_field field)
{
	return member(cursor->remote, &cursor->recorder, field);
}

static uint64_t of_entry(const struct entry_cursor *cursor, enum torch_field field)
{
	return member(cursor->remote, &cursor->entry, field);
}

/* Calls can be microseconds apart, so of a few readings this takes the least disturbed. */
static int64_t wall_ahead_ns(void)
{
	uint64_t shortest = UINT64_MAX, ahead = 0;

	for (int i = 0; i < 3; i++) {
		uint64_t before = now_ns(), wall = wall_ns(), taken = now_ns() - before;

		if (taken < shortest)
			ahead = wall - before - (shortest = taken) / 2;
	}
	return ahead;
}

/* A c10::SmallVector has a pointer, a length and a capacity. -1 if this is none. */
static int64_t small_vector_length(const struct entry_cursor *cursor, enum torch_field field)
{
	size_t offset = offset_of(cursor->remote, field) + sizeof(uint64_t);
	uint32_t length = object_number(&cursor->entry, offset, sizeof(length));
	uint32_t capacity =
		object_number(&cursor->entry, offset + sizeof(length), sizeof(capacity));

	return of_entry(cursor, field) && capacity && length <= capacity ? (int64_t)length : -1;
}

static uint64_t entry_address(const struct entry_cursor *cursor)
{
	return of_recorder(cursor, TORCH_RECORDER_ENTRIES) +
	       cursor->index * cursor->remote->layout.fields[TORCH_ENTRY].size;
}

/* It reads the entry at `index`, which must have the number `id`. */
static bool load(struct entry_cursor *cursor)
{
	struct remote *remote = cursor->remote;

	if (!object_read(remote, entry_address(cursor), remote->layout.fields[TORCH_ENTRY].size,
			 &cursor->entry))
		return false;

	int64_t inputs = small_vector_length(cursor, TORCH_ENTRY_DIMENSIONS);
	cursor->group_id = of_entry(cursor, TORCH_ENTRY_GROUP_ID);
	cursor->collectives = of_entry(cursor, TORCH_ENTRY_COLLECTIVES);
	cursor->p2ps = of_entry(cursor, TORCH_ENTRY_P2PS);
	cursor->made_ns = of_entry(cursor, TORCH_ENTRY_MADE) - cursor->wall_ahead_ns;
	cursor->p2p = of_entry(cursor, TORCH_ENTRY_P2P);
	cursor->retired = of_entry(cursor, TORCH_ENTRY_RETIRED);
	return of_entry(cursor, TORCH_ENTRY_ID) == cursor->id && cursor->collectives < MAX_CALLS &&
	       cursor->p2ps < MAX_CALLS && of_entry(cursor, TORCH_ENTRY_MADE) &&
	       of_entry(cursor, TORCH_ENTRY_P2P) <= 1 &&
	       of_entry(cursor, TORCH_ENTRY_RETIRED) <= 1 && inputs >= 0 &&
	       small_vector_length(cursor, TORCH_ENTRY_SIZES) >= 0 &&
	       vector_length(&cursor->entry, offset_of(remote, TORCH_ENTRY_TYPES), 1) == inputs;
}

static bool check_recorder(void *data)
{
	struct entry_cursor *cursor = data;
	uint64_t capacity = of_recorder(cursor, TORCH_RECORDER_CAPACITY);

	return has_field(cursor->remote, TORCH_RECORDER_NEXT_ID) && capacity <= MAX_CAPACITY &&
	       of_recorder(cursor, TORCH_RECORDER_NEXT) <= capacity &&
	       vector_length(&cursor->recorder, offset_of(cursor->remote, TORCH_RECORDER_ENTRIES),
			     sizeof(uint64_t)) >= 0;
}

static bool check_newest(void *data)
{
	struct entry_cursor *cursor = data;
	struct remote *remote = cursor->remote;
	int64_t length = vector_length(&cursor->recorder, offset_of(remote, TORCH_RECORDER_ENTRIES),
				       remote->layout.fields[TORCH_ENTRY].size);
	char group[TEXT_SIZE], name[TEXT_SIZE];

	if (length <= 0 || (uint64_t)length > of_recorder(cursor, TORCH_RECORDER_CAPACITY) ||
	    !has_field(remote, TORCH_ENTRY_COLLECTIVES) || !has_field(remote, TORCH_ENTRY_RETIRED))
		return false;
	cursor->length = length;
	cursor->index = (of_recorder(cursor, TORCH_RECORDER_NEXT) + length - 1) % length;
	/* When a program resets the recorder, the numbers start again. */
	cursor->id = of_recorder(cursor, TORCH_RECORDER_NEXT_ID) - 1;
	cursor->left = MIN(MIN(cursor->length - 1, cursor->id), MAX_ENTRIES_READ);
	return load(cursor) && entry_names(cursor, group, name);
}

enum ring_state entry_newest(struct entry_cursor *cursor, struct remote *remote, uint64_t recorder)
{
	cursor->remote = remote;
	cursor->wall_ahead_ns = wall_ahead_ns();
	for (int tries = 0; recorder && tries < RING_TRIES; tries++) {
		if (!object_read(remote, recorder, RECORDER_SIZE, &cursor->recorder) ||
		    !layout_prove(&remote->layout, PART_RECORDER, check_recorder, cursor))
			continue;
		if (!of_recorder(cursor, TORCH_RECORDER_NEXT_ID))
			return RING_EMPTY;
		if (layout_prove(&remote->layout, PART_ENTRY, check_newest, cursor))
			return RING_READABLE;
	}
	return recorder ? RING_UNREADABLE : RING_EMPTY;
}

bool entry_previous(struct entry_cursor *cursor)
{
	if (!cursor->left)
		return false;
	cursor->left--;
	cursor->id--;
	cursor->index = (cursor->index + cursor->length - 1) % cursor->length;
	return load(cursor);
}

/* libstdc++ lays a tuple out from its last member, so the description comes before the name. */
bool entry_names(struct entry_cursor *cursor, char *group, char *name)
{
	struct remote *remote = cursor->remote;

	return string_read(remote, &cursor->entry,
			   offset_of(remote, TORCH_ENTRY_GROUP_NAMES) + string_size(remote),
			   group) &&
	       string_read(remote, &cursor->entry, offset_of(remote, TORCH_ENTRY_NAME), name);
}

/*
 * It has each input's number of dimensions and each one's type, the same of its outputs, and then
 * the sizes of all in one list. A receive of the new backend has only an output.
 */
static char *read_shape(struct entry_cursor *cursor)
{
	struct remote *remote = cursor->remote;
	const struct object *entry = &cursor->entry;
	size_t counts = offset_of(remote, TORCH_ENTRY_DIMENSIONS);
	size_t types = offset_of(remote, TORCH_ENTRY_TYPES);
	size_t to_outputs = (offset_of(remote, TORCH_ENTRY_SIZES) - counts) / 2;
	int64_t sizes[MAX_DIMENSIONS];
	uint64_t dimensions;
	uint8_t type;

	if (!vector_length(entry, types, sizeof(type))) {
		counts += to_outputs;
		types += to_outputs;
	}

	int64_t tensors = vector_length(entry, types, sizeof(type));
	if (tensors <= 0 ||
	    !remote_read(remote, object_word(entry, counts), &dimensions, sizeof(dimensions)) ||
	    dimensions > MAX_DIMENSIONS ||
	    (int64_t)dimensions > small_vector_length(cursor, TORCH_ENTRY_SIZES) ||
	    !remote_read(remote, object_word(entry, types), &type, sizeof(type)) ||
	    !remote_read(remote, of_entry(cursor, TORCH_ENTRY_SIZES), sizes,
			 dimensions * sizeof(*sizes)))
		return NULL;
	return shape_text(type, sizes, dimensions, tensors - 1);
}

/* "send 0->1" and "recv 1<-0" have the caller's rank first. */
static void set_direction(struct torch_work *work, int group_size)
{
	const char *arrow = strstr(work->name, "->") ?: strstr(work->name, "<-");
	char *end = NULL;
	long peer = arrow ? strtol(arrow + 2, &end, 10) : -1;

	if (peer < 0 || peer >= group_size || end == arrow + 2)
		return;
	work->direction = *arrow == '-' ? P2P_SEND : P2P_RECEIVE;
	work->peer = peer;
}

bool entry_describe(struct entry_cursor *cursor, struct site_reader *sites, int group_size,
		    struct torch_work *work)
{
	struct remote *remote = cursor->remote;
	struct torch_work described = *work;
	char group[TEXT_SIZE], name[TEXT_SIZE];
	uint64_t id;

	if (!entry_names(cursor, group, name))
		return false;
	described.name = text_clean(strchr(name, ':') ? strchr(name, ':') + 1 : name);
	described.shape = read_shape(cursor);
	described.site = site_read(sites, of_entry(cursor, TORCH_ENTRY_TRACEBACK));
	set_direction(&described, group_size);

	/* A later call writes its number first. Until the ring is full, it may move as a whole. */
	if (!remote_read(remote, entry_address(cursor) + offset_of(remote, TORCH_ENTRY_ID), &id,
			 sizeof(id)) ||
	    id != cursor->id ||
	    remote_word(remote,
			cursor->recorder.address + offset_of(remote, TORCH_RECORDER_ENTRIES)) !=
		    of_recorder(cursor, TORCH_RECORDER_ENTRIES)) {
		torch_work_free(&described);
		return false;
	}
	if (!described.shape) {
		described.shape = work->shape;
		work->shape = NULL;
	}
	torch_work_free(work);
	*work = described;
	return true;
}
