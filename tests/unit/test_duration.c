#include "base/duration.h"
#include "unit.h"
#include <math.h>

static uint64_t in_ms(const char *text, uint64_t bare_ns)
{
	return llround(duration_parse(text, bare_ns) / NS_PER_MS);
}

static void units_add_up(UNUSED void **state)
{
	assert_int_equal(in_ms("500ms", NS_PER_SEC), 500);
	assert_int_equal(in_ms("10s", NS_PER_MS), 10000);
	assert_int_equal(in_ms(".5m", NS_PER_SEC), 30000);
	assert_int_equal(in_ms("2min", NS_PER_SEC), 120000);
	assert_int_equal(in_ms("1d1h1m1s1ms", NS_PER_SEC), 90061001);
}

static void a_bare_number_has_the_options_unit(UNUSED void **state)
{
	assert_int_equal(in_ms("1.5", NS_PER_SEC), 1500);
	assert_int_equal(in_ms("1e3", NS_PER_MS), 1000);
}

static void slips_are_refused(UNUSED void **state)
{
	static const char *const slips[] = { "",     "s",      "1m30",	 "1m30m", "30s1m", "1m-30s",
					     "-1s",  "1 s",    "1m 30s", "10x",	  "1M",	   "infs",
					     "0x1s", "1.2.3s", ".s",	 "1:30" };

	for (size_t i = 0; i < ARRAY_LEN(slips); i++) {
		if (!isnan(duration_parse(slips[i], NS_PER_SEC)))
			fail_msg("'%s' was taken for a time", slips[i]);
	}
}

static void limits_are_spelt_as_they_are_typed(UNUSED void **state)
{
	assert_string_equal(duration_text(0).text, "0");
	assert_string_equal(duration_text(100 * NS_PER_MS).text, "100ms");
	assert_string_equal(duration_text(90 * NS_PER_SEC).text, "90s");
	assert_string_equal(duration_text(NS_PER_DAY).text, "1d");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(units_add_up),
		cmocka_unit_test(a_bare_number_has_the_options_unit),
		cmocka_unit_test(slips_are_refused),
		cmocka_unit_test(limits_are_spelt_as_they_are_typed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
