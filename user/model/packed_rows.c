#include "model/packed_rows.h"
#include <string.h>

enum { ROW_WORDS = sizeof(struct row) / sizeof(uint64_t), MASK_WORDS = howmany(ROW_WORDS, 64) };

void rows_pack(packed_rows *packed, const struct row *row)
{
	if (packed->capacity - packed->len < MASK_WORDS + ROW_WORDS)
		vec_reserve(packed, 2 * packed->len + MASK_WORDS + ROW_WORDS);

	uint64_t *masks = packed->items + packed->len, *next = masks + MASK_WORDS;
	memset(masks, 0, MASK_WORDS * sizeof(*masks));
	for (size_t i = 0; i < ROW_WORDS; i++) {
		memcpy(next, (const char *)row + i * sizeof(*next), sizeof(*next));
		if (!*next)
			continue;
		masks[i / 64] |= UINT64_C(1) << i % 64;
		next++;
	}
	packed->len = next - packed->items;
}

bool rows_unpack(const packed_rows *packed, size_t *place, struct row *row)
{
	if (*place == packed->len)
		return false;

	const uint64_t *masks = packed->items + *place, *next = masks + MASK_WORDS;
	memset(row, 0, sizeof(*row));
	for (size_t i = 0; i < MASK_WORDS; i++) {
		for (uint64_t mask = masks[i]; mask; mask &= mask - 1)
			memcpy((char *)row + (64 * i + __builtin_ctzll(mask)) * sizeof(*next),
			       next++, sizeof(*next));
	}
	*place = next - packed->items;
	return true;
}

void packed_rows_free(packed_rows *packed)
{
	struct row row;

	for (size_t place = 0; rows_unpack(packed, &place, &row);)
		row_free(&row);
	vec_free(packed);
}
