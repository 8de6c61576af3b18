/* The interface that `attach` uses. tests/e2e/test_counters_check.py covers the diagnostics. */
#include "backends/rocm/definitions/definitions.h"
#include "unit.h"
#include <string.h>

#define DERIVED(name, entries) name ": {description: d, architectures: {" entries "}}\n"
#define ON(architecture, text) architecture ": {expression: '" text "'}, "
#define ID(counter, xcc, engine) ((uint64_t)(counter) << 48 | (engine) << 12 | (xcc))

static const struct instance_value waves[] = {
	{ ID(7, 1, 1), 40 }, { ID(7, 0, 0), 10 }, { ID(7, 1, 0), 20 }, { ID(7, 0, 1), 30 }
};
static const struct instance_value ticks[] = { { ID(9, 0, 0), 2 }, { ID(9, 1, 0), 5 } };
static const struct instance_value simds[] = { { 0, 16 } };
static const struct collected_counter collected[] = { { "WAVES", waves, 4 },
						      { "TICKS", ticks, 2 },
						      { "simd_count", simds, 1 } };

static struct definitions *load(const char *text, const struct definitions *base)
{
	return definitions_load(&(struct definitions_source){ "text", text, strlen(text) }, 1,
				(struct definitions_options){ .base = base });
}

/* `wanted` is the result as "id=value ...", or a part of the reason. */
static void expect(const struct definitions *set, const char *architecture, const char *wanted)
{
	struct evaluation result =
		definitions_evaluate(set, "X", architecture, collected, ARRAY_LEN(collected));
	char text[256] = "";

	vec_for_each (item, &result.instances)
		sprintf(text + strlen(text), "%s%x=%.17g", *text ? " " : "", (unsigned)item->id,
			item->value);
	if (result.reason ? *text || !strstr(result.reason, wanted) : strcmp(text, wanted) != 0)
		fail_msg("got '%s', not '%s'", result.reason ? result.reason : text, wanted);
	evaluation_free(&result);
}

static void expect_of_text(const char *text, const char *architecture, const char *wanted)
{
	struct definitions *set = load(text, NULL);

	expect(set, architecture, wanted);
	definitions_free(set);
}

static void expect_of_expression(const char *expression, const char *wanted)
{
	char *text = xasprintf(DERIVED("X", ON("gfx942", "%s")), expression);

	expect_of_text(text, "gfx942", wanted);
	free(text);
}

static void computes_over_instances(UNUSED void **state)
{
	static const char *const examples[][2] = {
		{ "20-4-2*3+8/4/2", "0=11" },
		{ "simd_count*0.5", "0=8" },
		{ "100-TICKS", "0=98 1=95" },
		{ "WAVES+WAVES", "0=20 1=40 1000=60 1001=80" },
		{ "reduce(WAVES,sum)/reduce(TICKS,max)", "0=20" },
		{ "reduce(WAVES,min)+reduce(WAVES,avr)", "0=35" },
		{ "reduce(WAVES,sum,[DIMENSION_XCC])", "0=30 1000=70" },
		{ "reduce(WAVES,sum,[DIMENSION_SHADER_ENGINE])/TICKS", "0=20 1=12" },
		{ "select(WAVES,[DIMENSION_XCC=[1]])-select(WAVES,[DIMENSION_XCC=[0]])",
		  "0=10 1000=10" },
		{ "select(WAVES,[DIMENSION_XCC=[0],DIMENSION_SHADER_ENGINE=[1]])", "0=30" },
		{ "reduce(select(WAVES,[DIMENSION_XCC=[0,1]]),sum)", "0=100" },
		{ "accumulate(TICKS,NONE)", "0=2 1=5" },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++)
		expect_of_expression(examples[i][0], examples[i][1]);
}

static void gives_a_reason_and_never_zero(UNUSED void **state)
{
	static const char *const examples[][2] = {
		{ "TICKS/(TICKS-2)", "division by zero" },
		{ "MISSES*0", "MISSES was not collected" },
		{ "simd_per_cu", "simd_per_cu is not known" },
		{ "WAVES/TICKS", "4 and 2 instances" },
		{ "reduce(WAVES,sum,[DIMENSION_XCC])/TICKS", "different dimensions" },
		{ "select(WAVES,[DIMENSION_XCC=[5]])", "matches no instance" },
		{ "accumulate(WAVES,HIGH_RES)", "only the GPU" },
		{ "1e308*10", "not a finite" },
		{ "X+1", "skipped: line 1: is defined through itself" },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++)
		expect_of_expression(examples[i][0], examples[i][1]);
}

static void an_unknown_architecture_needs_agreement(UNUSED void **state)
{
	static const char differing[] = DERIVED("X", ON("gfx90a", "TICKS") ON("gfx942", "TICKS*2"));

	expect_of_text(differing, "gfx942", "0=4 1=10");
	expect_of_text(differing, "gfx950", "no definition for gfx950");
	expect_of_text(differing, NULL, "gfx90a and gfx942 disagree");
	expect_of_text(DERIVED("X", ON("gfx90a", "TICKS+TICKS") ON("gfx942", "TICKS*2")), NULL,
		       "0=4 1=10");
	expect_of_text(DERIVED("X", ON("gfx9", "A") ON("gfx90a", "TICKS") ON("gfx942", "B")), NULL,
		       "0=2 1=5");
	expect_of_text(DERIVED("X", ON("gfx9", "A") ON("gfx942", "B")), NULL,
		       "A was not collected");
	expect_of_text(DERIVED("X", ON("gfx90a", "TICKS/0") ON("gfx942", "TICKS")), NULL,
		       "disagree");
	expect_of_text(DERIVED("X", ON("gfx90a/gfx942", "1*Y"))
			       DERIVED("Y", ON("gfx90a", "1") ON("gfx942", "2")),
		       NULL, "disagree");
}

static void builds_on_the_base_and_prefers_collected_values(UNUSED void **state)
{
	struct definitions *base = load(DERIVED("CUS", ON("gfx942", "simd_count/4"))
						DERIVED("TICKS", ON("gfx942", "1000")),
					NULL);
	struct definitions *set = load(DERIVED("X", ON("gfx942", "TICKS*CUS")), base);

	assert_int_equal(set->diagnostics.len, 0);
	expect(set, NULL, "0=8 1=20");
	definitions_free(set);
	definitions_free(base);
}

static void skips_what_builds_on_an_invalid_counter(UNUSED void **state)
{
	static const char first[] =
		DERIVED("TOP", ON("gfx942", "MIDDLE")) DERIVED("X", ON("gfx942", "3")) "trailing";
	static const char second[] =
		DERIVED("MIDDLE", ON("gfx942", "BAD")) DERIVED("BAD", ON("gfx942", "1+"));
	struct definitions_source sources[] = { { "first", first, strlen(first) - 8 },
						{ "second", second, strlen(second) } };
	struct definitions *set = definitions_load(sources, 2, (struct definitions_options){ 0 });

	assert_int_equal(set->errors, 1);
	assert_string_equal(set->diagnostics.items[0]->file, "second");
	assert_int_equal(set->skipped, 3);
	assert_string_equal(set->counters.items[0]->skipped, "it uses MIDDLE, which is not valid");
	assert_null(set->counters.items[1]->skipped);
	expect(set, NULL, "0=3");
	definitions_free(set);
}

/* Expanded, this expression would have 2^50 terms. */
static void computes_each_name_once(UNUSED void **state)
{
	char text[8192] = DERIVED("X", ON("gfx942", "C50")) DERIVED("C0", ON("gfx942", "1"));

	for (int i = 1; i <= 50; i++)
		sprintf(text + strlen(text), DERIVED("C%d", ON("gfx942", "C%d+C%d")), i, i - 1,
			i - 1);
	expect_of_text(text, NULL, "0=1125899906842624");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(computes_over_instances),
		cmocka_unit_test(gives_a_reason_and_never_zero),
		cmocka_unit_test(an_unknown_architecture_needs_agreement),
		cmocka_unit_test(builds_on_the_base_and_prefers_collected_values),
		cmocka_unit_test(skips_what_builds_on_an_invalid_counter),
		cmocka_unit_test(computes_each_name_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
