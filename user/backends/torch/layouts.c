#include "backends/torch/layouts.h"
#include <string.h>

/* How far a build's own members may have pushed a part from its place in some release. */
enum { MAX_SHIFT = 128 };

/* A release's row is followed by the fields that differ from the release before it. */
static const struct layout_row {
	const char *version;
	bool old_strings;
	enum torch_field id;
	struct field field;
} rows[] = {
#define RELEASE(name, old) { .version = (name), .old_strings = (old) },
#define F(name, offset, size) { .id = TORCH_##name, .field = { offset, size } },
#include "backends/torch/layout_table.inc"
};

static const uint8_t part_of[TORCH_FIELD_COUNT] = {
#define X(name, part, class, member) [TORCH_##name] = PART_##part,
	TORCH_FIELDS(X)
#undef X
};

/* These have members that nothing else looks like at both ends, so they can be found elsewhere. */
static const bool may_shift[PART_COUNT] = {
	[PART_GROUP] = true,	  [PART_OLD_COMMS] = true,  [PART_OLD_LISTS] = true,
	[PART_OLD_COUNTS] = true, [PART_NEW_QUEUES] = true,
};

/* PyTorch's own builds for CUDA add "+cu" and its version, or nothing. */
static bool is_row_of(const struct layout_row *row, const struct torch_layout *layout)
{
	size_t length = strlen(row->version);

	if (!layout->version || row->old_strings != layout->old_strings ||
	    strncmp(layout->version, row->version, length) != 0)
		return false;

	const char *rest = layout->version + length;
	return !*rest || (!strncmp(rest, "+cu", 3) && !rest[3 + strspn(rest + 3, "0123456789")]);
}

bool layout_is_listed(const struct torch_layout *layout)
{
	for (const struct layout_row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		if (row->version && is_row_of(row, layout))
			return true;
	}
	return false;
}

struct trial {
	struct torch_layout *layout;
	enum torch_part part;
	part_check *check;
	void *object;
	bool has_passed;
	struct field agreed[TORCH_FIELD_COUNT];
};

static void try_fields(struct trial *trial, const struct field *fields, int shift)
{
	struct field *tried = trial->layout->fields;
	bool has_part = false;

	for (size_t id = 0; id < TORCH_FIELD_COUNT; id++) {
		if (part_of[id] != trial->part)
			continue;
		if (fields[id].size && (int)fields[id].offset + shift < 0)
			return;
		tried[id] = (struct field){ fields[id].size ? fields[id].offset + shift : 0,
					    fields[id].size };
		has_part |= fields[id].size;
	}
	if (!has_part || !trial->check(trial->object))
		return;
	for (size_t id = 0; id < TORCH_FIELD_COUNT; id++) {
		if (!trial->has_passed)
			trial->agreed[id] = tried[id];
		else if (memcmp(&trial->agreed[id], &tried[id], sizeof(*tried)) != 0)
			trial->agreed[id] = (struct field){ 0 };
	}
	trial->has_passed = true;
}

static void try_table(struct trial *trial, int shift)
{
	const struct layout_row *row = rows, *end = rows + ARRAY_LEN(rows);
	bool is_listed = layout_is_listed(trial->layout), is_new = false;
	struct field fields[TORCH_FIELD_COUNT] = { 0 };

	while (row < end) {
		const struct layout_row *release = row++;

		for (; row < end && !row->version; row++) {
			fields[row->id] = row->field;
			is_new |= part_of[row->id] == trial->part;
		}
		if (is_listed ? is_row_of(release, trial->layout)
			      : is_new && release->old_strings == trial->layout->old_strings) {
			try_fields(trial, fields, shift);
			is_new = false;
		}
	}
}

static void set_part(struct torch_layout *layout, enum torch_part part, const struct field *fields)
{
	for (size_t id = 0; id < TORCH_FIELD_COUNT; id++) {
		if (part_of[id] == part)
			layout->fields[id] = fields ? fields[id] : (struct field){ 0 };
	}
}

bool layout_prove(struct torch_layout *layout, enum torch_part part, part_check *check,
		  void *object)
{
	if (layout->proofs[part] == PROOF_HOLDS)
		return check(object);

	struct trial trial = { layout, part, check, object, .has_passed = false };
	try_table(&trial, 0);
	if (!trial.has_passed && may_shift[part] && !layout_is_listed(layout)) {
		for (int shift = -MAX_SHIFT; shift <= MAX_SHIFT; shift += sizeof(uint64_t))
			try_table(&trial, shift);
	}
	set_part(layout, part, trial.agreed);

	bool holds = trial.has_passed && check(object);
	layout->proofs[part] = holds ? PROOF_HOLDS : PROOF_FAILED;
	if (!holds)
		set_part(layout, part, NULL);
	return holds;
}
