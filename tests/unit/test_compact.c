/* The forms in which a large fleet is kept and sorted, each against the plain way to do the same.
 */
#include "base/pool.h"
#include "base/sort_keys.h"
#include "model/packed_rows.h"
#include "model/timing.h"
#include "records/fields.h"
#include "unit.h"
#include <ctype.h>
#include <stdio.h>

static int compare_keys(const void *a, const void *b)
{
	return COMPARE(*(const sort_key *)a, *(const sort_key *)b);
}

static void keys_are_sorted_as_by_qsort(UNUSED void **state)
{
	static const size_t counts[] = { 0, 1, 2, 12, 13, 25, 27, 1000, 300001 };

	for (size_t round = 0; round < 2 * ARRAY_LEN(counts); round++) {
		size_t count = counts[round / 2];
		sort_key *keys = xcalloc(count, sizeof(*keys)),
			 *plain = xcalloc(count, sizeof(*keys));

		for (size_t i = 0; i < count; i++)
			keys[i] = plain[i] = round % 2
						     ? key_append(scramble(i) % 7, scramble(~i), 64)
						     : i % 1000;
		sort_keys(keys, count);
		qsort(plain, count, sizeof(*plain), compare_keys);
		assert_memory_equal(keys, plain, count * sizeof(*keys));
		free(keys);
		free(plain);
	}
}

static void a_hash_is_16_hex_digits_and_nothing_else(UNUSED void **state)
{
	for (int place = 0; place <= 16; place++) {
		for (int byte = 0; byte < 256; byte++) {
			char text[READABLE_TEXT] = "0123aBcDeF456789";
			struct json_value value = { VALUE_TEXT, .text = text };
			uint64_t hash = 0;

			text[place] = byte;
			assert_int_equal(parse_hash(&value, &hash),
					 place < 16 ? !!isxdigit(byte) : !byte);
			if (hash)
				assert_int_equal(hash, strtoull(text, NULL, 16));
		}
	}
}

static void slow_collectives_read_back_whatever_their_size(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < 400; seed++) {
		uint64_t sure[3][SLOW_SURE_COLUMNS], doubts[3][3], index = 0;

		for (uint64_t i = 0; i < 12; i++)
			sure[i / 4][i % 4] =
				scramble(seed * 32 + i) % (seed % 24 == i ? 200000 : 30000);
		for (uint64_t i = 0; i < 9; i++)
			doubts[i / 3][i % 3] =
				scramble(~seed * 32 + i) % (seed % 24 == 12 + i ? 200000 : 999);

		bool has_doubts = seed % 5;
		struct slow_collectives all =
			slow_from_stored(*sure, has_doubts ? *doubts : NULL, 3);
		for (size_t i = 0; i < 3; i++) {
			struct slow_collective slow = slow_at(&all, i);

			assert_int_equal(slow.index, index += sure[i][SLOW_INDEX]);
			assert_int_equal(slow.outside_us, 1000 * sure[i][SLOW_OUTSIDE]);
			assert_int_equal(slow.inside_us, 1000 * sure[i][SLOW_INSIDE]);
			assert_int_equal(slow.proven_us, 1000 * sure[i][SLOW_PROVEN]);
			assert_int_equal(slow.untold_us, has_doubts * 1000 * doubts[i][0]);
			assert_int_equal(slow.suspect_us, has_doubts * 1000 * doubts[i][1]);
			assert_int_equal(slow.elsewhere_us, has_doubts * 1000 * doubts[i][2]);
		}
		free(all.wide);
	}
}

static void packed_rows_come_back_whole(UNUSED void **state)
{
	static struct row rows[3], row;
	packed_rows packed = { 0 };
	size_t place = 0;

	memset(&rows[1], 0xa5, sizeof(row));
	rows[1].histogram.counts = NULL;
	rows[2].id = rows[2].seen[TOTAL_BYTES] = rows[2].confirmed = 1;
	for (size_t i = 0; i < ARRAY_LEN(rows); i++)
		rows_pack(&packed, &rows[i]);
	for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
		assert_true(rows_unpack(&packed, &place, &row));
		assert_memory_equal(&row, &rows[i], sizeof(row));
	}
	assert_false(rows_unpack(&packed, &place, &row));
	packed_rows_free(&packed);
}

static void a_pool_has_each_text_once_and_outlives_text_free(UNUSED void **state)
{
	struct pool pool = { 0 };
	char *first = pool_text(&pool, "python");

	text_free(pool_text(&pool, "python"));
	assert_ptr_equal(pool_text(&pool, "python"), first);
	assert_string_equal(first, "python");
	assert_string_equal(pool_text(&pool, ""), "");
	pool_free(&pool);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_are_sorted_as_by_qsort),
		cmocka_unit_test(a_hash_is_16_hex_digits_and_nothing_else),
		cmocka_unit_test(slow_collectives_read_back_whatever_their_size),
		cmocka_unit_test(packed_rows_come_back_whole),
		cmocka_unit_test(a_pool_has_each_text_once_and_outlives_text_free),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
