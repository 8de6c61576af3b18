/* The layouts of NVIDIA's releases, for libraries without debug information. */
#include "backends/nccl/plan.h"
#include <string.h>

/*
 * A release's row is followed by the fields that differ from the release before it, on x86-64.
 * Where it exists for aarch64, a row says so, followed by the fields that differ there.
 */
static const struct table_row {
	enum { ROW_RELEASE, ROW_AARCH64, ROW_FIELD } kind;
	enum nccl_field id;
	const char *version;
	struct field field;
} rows[] = {
#define RELEASE(name) { ROW_RELEASE, .version = (name) },
#define AARCH64 { .kind = ROW_AARCH64 },
#define F(name, offset, size) { ROW_FIELD, .id = FIELD_##name, .field = { offset, size } },
#include "backends/nccl/layout_table.inc"
};

bool layout_from_table(const char *version, bool is_arm64, struct layout *layout)
{
	bool found = false, for_arm64 = false;

	*layout = (struct layout){};
	for (const struct table_row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		if (row->kind == ROW_RELEASE && found)
			break;
		if (row->kind == ROW_RELEASE)
			found = !strcmp(row->version, version);
		if (row->kind != ROW_FIELD)
			for_arm64 = row->kind == ROW_AARCH64;
		else if (!for_arm64 || (found && is_arm64))
			layout->fields[row->id] = row->field;
	}
	return found && (for_arm64 || !is_arm64);
}
