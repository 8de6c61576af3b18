#include "base/text.h"
#include "unit.h"
#include <string.h>

static void expect_made(char *made, const char *expected)
{
	assert_string_equal(made, expected);
	free(made);
}

static void hostile_text_stays_text(UNUSED void **state)
{
	expect_made(text_clean("caf\xc3\xa9 \x1b[2J\n\xc2\x9b\xff"),
		    "caf\xc3\xa9 \\x1b[2J\\x0a\\xc2\\x9b\\xff");
	expect_made(text_clean("\xe2\x80\xa8"), "\\xe2\\x80\\xa8");
}

static void cleaning_is_idempotent_and_fits_its_buffer(UNUSED void **state)
{
	for (uint64_t seed = 0; seed < 20000; seed++) {
		uint64_t bytes[3] = { scramble(seed), scramble(~seed) | 0x8080808080808080, 0 };
		char *clean = text_clean((char *)bytes), cut[12];

		expect_made(text_clean(clean), clean);
		text_clean_into(cut, sizeof(cut), (char *)bytes);
		assert_memory_equal(cut, clean, strlen(cut));
		expect_made(text_clean(cut), cut);
		free(clean);
	}
}

static void numbers_are_spelt_for_people(UNUSED void **state)
{
	int ranks[] = { 7, 0, 2, 1, 3, 3, 9, 10 };

	assert_string_equal(text_grouped(1204.314, 2).text, "1,204.31");
	assert_string_equal(text_grouped(-123456, 0).text, "-123,456");
	assert_string_equal(text_bytes(1 << 20).text, "1.0 MiB");
	assert_string_equal(text_duration(79800).text, "79.8 usec");
	expect_made(text_ranges(ranks, ARRAY_LEN(ranks), 9), "0-3,7,9-10");
	expect_made(text_ranges(ranks, ARRAY_LEN(ranks), 2), "0-3,7,...");
}

static void a_quantity_takes_the_largest_unit_that_it_fills(UNUSED void **state)
{
	assert_string_equal(text_duration(999).text, "999 nsec");
	assert_string_equal(text_duration(999.94e6).text, "999.9 msec");
	assert_string_equal(text_duration(999.96e6).text, "1.0 sec");
	assert_string_equal(text_duration(1654.31e9).text, "1654.3 sec");
	assert_string_equal(text_bytes(1023).text, "1023 B");
	assert_string_equal(text_bytes((1 << 30) - 1).text, "1.0 GiB");
	assert_string_equal(text_bandwidth(583e3).text, "583.00 kB/s");
	assert_string_equal(text_bandwidth(46.25e9).text, "46.25 GB/s");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hostile_text_stays_text),
		cmocka_unit_test(cleaning_is_idempotent_and_fits_its_buffer),
		cmocka_unit_test(numbers_are_spelt_for_people),
		cmocka_unit_test(a_quantity_takes_the_largest_unit_that_it_fills),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
