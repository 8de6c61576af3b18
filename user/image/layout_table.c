/* The layouts of NVIDIA's releases, for libraries without debug information. */
#include "image/nccl.h"
#include <string.h>

enum { X86_64 = 1, AARCH64 = 2 };

/* A release's row is followed by the fields that differ from the row before it. */
struct row {
	const char *version; /* NULL in a field's row */
	uint32_t id, offset, size;
};

#define RELEASE(version, architecture) { version, architecture, 0, 0 },
#define F(id, offset, size) { NULL, FIELD_##id, offset, size },

static const struct row rows[] = {
#include "image/layout_table.inc"
};

bool layout_from_table(const char *version, bool is_arm64, struct layout *layout)
{
	bool found = false;

	*layout = (struct layout){};
	for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		if (!row->version)
			layout->fields[row->id] = (struct field){ row->offset, row->size };
		else if (found)
			break;
		else
			found = !strcmp(row->version, version) &&
				row->id == (is_arm64 ? AARCH64 : X86_64);
	}
	return found;
}
