#include "backends/torch/remote.h"
#include "proc/status.h"
#include <unistd.h>

enum {
	WORD = sizeof(uint64_t),
	READS_PER_TURN = 1 << 17,
	MAX_STRING = 1 << 16,
	MAX_ITEMS = 1 << 24,
	MAX_TREE_DEPTH = 32,
	MAX_LIST_WALK = 1024, /* where a list does not keep its length, it is counted this far */
	DEQUE_BLOCK = 512,
};

struct remote *remote_new(pid_t pid, const struct torch_build *build)
{
	struct remote *remote = xcalloc(1, sizeof(*remote));

	remote->memory.pid = pid;
	remote->build = *build;
	remote->layout.version = remote->build.version;
	remote->layout.old_strings = build->old_strings;
	remote->clock_offset_ns = process_clock_offset_ns(pid);
	return remote;
}

void remote_free(struct remote *remote)
{
	if (remote)
		memory_close(&remote->memory);
	free(remote);
}

void remote_begin(struct remote *remote, uint64_t duration_ns)
{
	remote->deadline_ns = now_ns() + duration_ns;
	remote->reads_left = READS_PER_TURN;
	memory_open(&remote->memory); /* it forgets a shortage that an earlier turn met */
	memset(remote->resident, 0, sizeof(remote->resident));
}

bool remote_is_spent(const struct remote *remote)
{
	return remote->reads_left <= 0 || remote->memory.error || now_ns() >= remote->deadline_ns;
}

/* How many of these bytes lie on resident pages, from the first on. */
static size_t resident_bytes(struct remote *remote, uint64_t address, size_t size)
{
	const uint64_t page = getpagesize();
	uint64_t at = address;

	if (address < page || address > INT64_MAX || remote_is_spent(remote))
		return 0;
	remote->reads_left--;
	for (; at < address + size; at += page - at % page) {
		uint64_t *checked = &remote->resident[at / page % CHECKED_PAGES];

		if (*checked != at / page && !memory_is_resident(&remote->memory, at))
			break;
		*checked = at / page;
	}
	return MIN(at - address, size);
}

bool remote_read(struct remote *remote, uint64_t address, void *into, size_t size)
{
	if (resident_bytes(remote, address, size) == size &&
	    (!size || memory_read(&remote->memory, address, into, size)))
		return true;
	memset(into, 0, size);
	return false;
}

uint64_t remote_word(struct remote *remote, uint64_t address)
{
	uint64_t word;

	remote_read(remote, address, &word, sizeof(word));
	return word;
}

bool object_read(struct remote *remote, uint64_t address, size_t size, struct object *object)
{
	object->address = address;
	object->size = address % WORD ? 0 : resident_bytes(remote, address, MIN(size, OBJECT_SIZE));
	if (object->size && !memory_read(&remote->memory, address, object->bytes, object->size))
		object->size = 0;
	return object->size;
}

uint64_t object_number(const struct object *object, size_t offset, size_t size)
{
	uint64_t number = 0;

	if (offset < object->size && offset + MIN(size, WORD) <= object->size)
		memcpy(&number, object->bytes + offset, MIN(size, WORD));
	return number;
}

bool is_counted(struct remote *remote, uint64_t address)
{
	struct {
		uint64_t table;
		uint32_t count;
	} start;

	return remote_read(remote, address, &start, sizeof(start)) && start.table &&
	       start.table % WORD == 0 && start.count && start.count < MAX_ITEMS;
}

/* Its length lies before its characters, with its capacity and its number of owners. */
static bool find_old_string(struct remote *remote, uint64_t characters, uint64_t *length)
{
	uint64_t header[3];
	bool found = remote_read(remote, characters - sizeof(header), header, sizeof(header));

	*length = header[0];
	return found && header[0] <= header[1] && header[1] < MAX_STRING;
}

bool string_read(struct remote *remote, const struct object *object, size_t offset, char *text)
{
	enum { LENGTH = WORD, INSIDE = 2 * WORD, INSIDE_SIZE = 16 };
	uint64_t characters = object_word(object, offset);
	uint64_t length = object_word(object, offset + LENGTH);
	bool is_inside = characters == object->address + offset + INSIDE;

	*text = '\0';
	if (offset + string_size(remote) > object->size)
		return false;
	if (remote->layout.old_strings) {
		is_inside = false;
		if (!find_old_string(remote, characters, &length))
			return false;
	} else {
		uint64_t capacity =
			is_inside ? INSIDE_SIZE - 1 : object_word(object, offset + INSIDE);

		if (length > capacity || capacity >= MAX_STRING)
			return false;
	}

	size_t kept = MIN(length, TEXT_SIZE - 1);
	if (is_inside)
		memcpy(text, object->bytes + offset + INSIDE, kept + 1);
	else if (!remote_read(remote, characters, text, kept + 1))
		return false;

	bool is_ended = kept < length || !text[kept];
	text[kept] = '\0';
	return is_ended && strlen(text) == kept;
}

int64_t vector_length(const struct object *object, size_t offset, size_t item_size)
{
	uint64_t first = object_word(object, offset), end = object_word(object, offset + WORD);
	uint64_t room_end = object_word(object, offset + 2 * (size_t)WORD);

	if (offset > object->size || offset + 3 * (size_t)WORD > object->size || !item_size ||
	    first > end || end > room_end || (!first && room_end) || (end - first) % item_size ||
	    (room_end - first) % item_size || (end - first) / item_size > MAX_ITEMS)
		return -1;
	return (end - first) / item_size;
}

/* ---- Hash maps: a list of nodes, each with its pair after a link. ---- */

enum {
	MAP_BUCKET_COUNT = 8,
	MAP_FIRST = 16,
	MAP_LENGTH = 24,
	MAP_LOAD_FACTOR = 32,
	MAP_INSIDE = 48
};

bool is_hash_map(const struct object *object, size_t offset)
{
	const uint32_t one = 0x3f800000; /* as a float */
	uint64_t buckets = object_number(object, offset + MAP_BUCKET_COUNT, WORD);

	return object_number(object, offset + MAP_LOAD_FACTOR, sizeof(one)) == one && buckets &&
	       (buckets == 1) ==
		       (object_word(object, offset) == object->address + offset + MAP_INSIDE);
}

bool hash_map_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
		   pointer_list *pairs)
{
	uint64_t node = object_word(object, offset + MAP_FIRST);
	uint64_t length = object_word(object, offset + MAP_LENGTH);

	pairs->len = 0;
	if (!is_hash_map(object, offset) || length > most)
		return false;
	while (node && pairs->len < length) {
		*vec_push(pairs) = node + WORD;
		if (!remote_read(remote, node, &node, sizeof(node)))
			return false;
	}
	return !node && pairs->len == length;
}

/* ---- Trees: a comparator, a node that stands for the end, and the length. ---- */

struct tree_node {
	uint64_t colour, parent, left, right;
};

enum { TREE_END = 8, TREE_ROOT = 16, TREE_FIRST = 24, TREE_LAST = 32, TREE_LENGTH = 40 };

bool is_tree(const struct object *object, size_t offset)
{
	uint64_t end = object->address + offset + TREE_END;
	uint64_t first = object_word(object, offset + TREE_FIRST);
	uint64_t last = object_word(object, offset + TREE_LAST);
	uint64_t root = object_word(object, offset + TREE_ROOT);
	uint64_t length = object_word(object, offset + TREE_LENGTH);

	if (object_number(object, offset + TREE_END, sizeof(uint32_t)))
		return false;
	if (!length)
		return !root && first == end && last == end;
	return root && first && last && length < MAX_ITEMS && (length == 1) == (first == last);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded */
static bool walk_tree(struct remote *remote, uint64_t address, uint64_t parent, int depth,
		      size_t most, pointer_list *items)
{
	struct tree_node node;

	if (!address)
		return true;
	if (depth == MAX_TREE_DEPTH || !remote_read(remote, address, &node, sizeof(node)) ||
	    node.parent != parent || (node.left && node.left == node.right) ||
	    !walk_tree(remote, node.left, address, depth + 1, most, items) || items->len == most)
		return false;
	*vec_push(items) = address + sizeof(node);
	return walk_tree(remote, node.right, address, depth + 1, most, items);
}

bool tree_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
	       pointer_list *items)
{
	items->len = 0;
	return is_tree(object, offset) &&
	       walk_tree(remote, object_word(object, offset + TREE_ROOT),
			 object->address + offset + TREE_END, 0, most, items) &&
	       items->len == object_word(object, offset + TREE_LENGTH);
}

/* ---- Lists: a ring of nodes. The newer form keeps its length after its own node. ---- */

int64_t list_read(struct remote *remote, const struct object *object, size_t offset, size_t most,
		  pointer_list *items)
{
	struct {
		uint64_t next, previous;
	} node = { object_word(object, offset), object_word(object, offset + WORD) };
	uint64_t end = object->address + offset, at = end;
	size_t count = 0, walk = remote->layout.old_strings ? MAX_LIST_WALK : MAX(most, 1);
	uint64_t length = object_word(object, offset + sizeof(node));

	items->len = 0;
	if ((node.next == end) != (node.previous == end))
		return -1;
	for (; node.next != end && count < walk; count++) {
		uint64_t before = at;

		at = node.next;
		if (!remote_read(remote, at, &node, sizeof(node)) || node.previous != before)
			return -1;
		if (count < most)
			*vec_push(items) = at + sizeof(node);
	}
	if (remote->layout.old_strings)
		return count;
	/* It may have grown at its end since the copy was made. */
	return length < MAX_ITEMS && !length == !count ? (int64_t)MAX(length, count) : -1;
}

/* ---- Deques: an array of blocks, and a cursor for each end. ---- */

struct deque_cursor {
	uint64_t item, block, block_end, slot;
};

static bool cursor_get(const struct object *object, size_t offset, size_t item_size,
		       struct deque_cursor *cursor)
{
	if (offset + sizeof(*cursor) > object->size)
		return false;
	memcpy(cursor, object->bytes + offset, sizeof(*cursor));
	return cursor->block_end - cursor->block == DEQUE_BLOCK / item_size * item_size &&
	       cursor->item >= cursor->block && cursor->item < cursor->block_end &&
	       (cursor->item - cursor->block) % item_size == 0;
}

int64_t deque_read(struct remote *remote, const struct object *object, size_t offset,
		   size_t item_size, size_t most, pointer_list *items)
{
	const size_t cursors = offset + 2 * (size_t)WORD;
	struct deque_cursor at, end;

	items->len = 0;
	if (!item_size || item_size > DEQUE_BLOCK || !cursor_get(object, cursors, item_size, &at) ||
	    !cursor_get(object, cursors + sizeof(at), item_size, &end) ||
	    end.slot - at.slot > MAX_ITEMS)
		return -1;

	uint64_t block_size = at.block_end - at.block;
	int64_t bytes = (end.slot - at.slot) / WORD * block_size + (end.item - end.block) -
			(at.item - at.block);
	int64_t length = bytes < 0 ? -1 : bytes / (int64_t)item_size;
	for (; (int64_t)items->len < MIN(length, (int64_t)most); at.item += item_size) {
		if (at.item == at.block_end) {
			at.item = remote_word(remote, at.slot += WORD);
			at.block_end = at.item + block_size;
		}
		*vec_push(items) = at.item;
	}
	return length;
}
