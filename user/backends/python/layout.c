#include "backends/python/layout.h"
#include <string.h>

enum {
	RELEASE_CANDIDATE = 0xc, /* layouts may change until then */
	MAX_OFFSET = 1 << 20,
};

struct version_row {
	unsigned minor, free_threaded, kind_shift;
	struct {
		uint16_t offset, size;
		bool published; /* the offset is that of its entry in _Py_DebugOffsets */
	} fields[PY_FIELD_COUNT];
};

/* clang-format off */
#define VERSION_ROW(minor, free_threaded, kind_shift) } }, { minor, free_threaded, kind_shift, {
#define F(field, offset, size) [PY_##field] = { offset, size, false },
#define P(field, entry, size) [PY_##field] = { entry, size, true },
static const struct version_row rows[] = { { 0, 0, 0, { { 0 },
#include "backends/python/layout_table.inc"
} } };
/* clang-format on */

uint32_t debug_offsets_version(const struct debug_offsets *offsets)
{
	return memcmp(offsets->cookie, "xdebugpy", sizeof(offsets->cookie)) ? 0 : offsets->version;
}

static bool fill(struct python_layout *layout, const struct version_row *row,
		 const struct debug_offsets *offsets)
{
	*layout = (struct python_layout){ .minor = row->minor, .kind_shift = row->kind_shift };
	for (size_t i = 0; i < PY_FIELD_COUNT; i++) {
		uint64_t offset = row->fields[i].offset;

		if (row->fields[i].published)
			memcpy(&offset, (const char *)offsets + offset, sizeof(offset));
		if (offset > MAX_OFFSET)
			return false;
		layout->fields[i] = (struct field){ offset, row->fields[i].size };
	}
	return true;
}

bool python_layout_for(struct python_layout *layout, uint32_t version,
		       const struct debug_offsets *offsets)
{
	unsigned minor = version >> 16 & 0xff;
	bool publishes = minor >= 13;

	if (version >> 24 != 3 || (version >> 4 & 0xf) < RELEASE_CANDIDATE ||
	    (publishes && debug_offsets_version(offsets) != version))
		return false;
	for (size_t i = 1; i < ARRAY_LEN(rows); i++) {
		if (rows[i].minor == minor &&
		    rows[i].free_threaded == (publishes ? offsets->free_threaded : 0))
			return fill(layout, &rows[i], offsets);
	}
	return false;
}
