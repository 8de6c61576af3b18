/* What is known of NVIDIA's releases, for libraries without debug information. */
#include "backends/nccl/layout_table.h"
#include <string.h>

/*
 * A release's row is followed by the fields that differ from the release before it, on x86-64.
 * Where it exists for aarch64, a row says so, followed by the fields that differ there. Then come
 * the checksums of its builds, the clues that it has proved wrong, and those that it adds.
 *
 * No row depends on a later release, so the table can be cut off before any release.
 */
static const struct table_row {
	enum { ROW_RELEASE, ROW_AARCH64, ROW_FIELD, ROW_BUILDS, ROW_DROP, ROW_CLUES } kind;
	enum nccl_field id;
	union {
		const char *version;
		struct field field;
		const uint32_t *numbers; /* ending in 0 */
	};
} rows[] = {
#define NUMBERS(...)                  \
	.numbers = (const uint32_t[]) \
	{                             \
		__VA_ARGS__, 0        \
	}
#define RELEASE(name) { ROW_RELEASE, .version = (name) },
#define AARCH64 { .kind = ROW_AARCH64 },
#define F(name, offset, size) { ROW_FIELD, .id = FIELD_##name, .field = { offset, size } },
#define BUILDS(...) { ROW_BUILDS, NUMBERS(__VA_ARGS__) },
#define DROP(name, ...) { ROW_DROP, .id = FIELD_##name, NUMBERS(__VA_ARGS__) },
#define C(name, ...) { ROW_CLUES, .id = FIELD_##name, NUMBERS(__VA_ARGS__) },
#include "backends/nccl/layout_table.inc"
};

static const struct table_row *const rows_end = rows + ARRAY_LEN(rows);

const char *table_release(size_t index)
{
	for (const struct table_row *row = rows; row < rows_end; row++)
		if (row->kind == ROW_RELEASE && !index--)
			return row->version;
	return NULL;
}

bool layout_from_table(const char *version, bool is_arm64, struct layout *layout)
{
	bool found = false, for_arm64 = false;

	*layout = (struct layout){};
	for (const struct table_row *row = rows; row < rows_end; row++) {
		if (row->kind == ROW_RELEASE && found)
			break;
		if (row->kind == ROW_RELEASE)
			found = !strcmp(row->version, version);
		if (row->kind == ROW_RELEASE || row->kind == ROW_AARCH64)
			for_arm64 = row->kind == ROW_AARCH64;
		else if (row->kind == ROW_FIELD && (!for_arm64 || (found && is_arm64)))
			layout->fields[row->id] = row->field;
	}
	return found && (for_arm64 || !is_arm64);
}

bool table_has_build(const char *version, uint32_t checksum)
{
	bool found = false;

	for (const struct table_row *row = rows; row < rows_end; row++) {
		if (row->kind == ROW_RELEASE)
			found = !strcmp(row->version, version);
		if (!found || row->kind != ROW_BUILDS)
			continue;
		for (const uint32_t *each = row->numbers; *each; each++)
			if (*each == checksum)
				return true;
	}
	return false;
}

void table_clues(enum nccl_field field, clue_list *clues)
{
	for (const struct table_row *row = rows; row < rows_end; row++) {
		if (row->id != field || (row->kind != ROW_CLUES && row->kind != ROW_DROP))
			continue;
		for (const uint32_t *key = row->numbers; *key; key++) {
			if (row->kind == ROW_CLUES)
				*vec_push(clues) = *key;
			else
				vec_remove(clues, *key);
		}
	}
}
