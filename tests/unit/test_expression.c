#include "backends/rocm/definitions/expression.h"
#include "unit.h"
#include <string.h>

struct example {
	const char *text;
	unsigned offset;
	const char *cause;
};

static void expect_problem(const struct example *example, bool is_error)
{
	struct expression expression;

	expression_parse(&expression, example->text);
	if (expression.problems.len != 1)
		fail_msg("'%s' has %zu problems", example->text, expression.problems.len);
	vec_for_each (problem, &expression.problems)
		if (problem->is_error != is_error || problem->offset != example->offset ||
		    !strstr(problem->cause, example->cause))
			fail_msg("'%s' at %u: %s", example->text, problem->offset, problem->cause);
	assert_int_equal(!expression.terms.len, is_error);
	expression_free(&expression);
}

static void accepts_what_rocm_reads_correctly(UNUSED void **state)
{
	static const char *const texts[] = {
		"A",
		" ( a_1 + 2 )\t* B ",
		"A*2.0/2147483647",
		"A // per wave",
		"A\n",
		"reduce(A*2,avr)",
		"reduce(A, min, [DIMENSION_XCC, DIMENSION_WGP])",
		"select(A, [DIMENSION_XCC=[ 0,63 ], DIMENSION_AID = [1]])",
		"accumulate(A, HIGH_RES)",
		"reduced+selection",
	};

	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		struct expression expression;

		expression_parse(&expression, texts[i]);
		if (expression.problems.len || !expression.terms.len)
			fail_msg("'%s' is not accepted", texts[i]);
		expression_free(&expression);
	}
}

static void warns_of_what_rocm_misreads(UNUSED void **state)
{
	static const struct example examples[] = {
		{ "A*0.5", 2, "0.5 as 0" },
		{ "A*.5", 2, ".5 as 0" },
		{ "A*2.9", 2, "2.9 as 2" },
		{ "A*1e3", 2, "1e3 as 1" },
		{ "A*3000000000", 2, "as -1294967296" },
		{ "A\n+B\n+C", 2, "only the first line" },
		{ "A//b", 1, "comment" },
		{ "A // 64", 2, "comment" },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++)
		expect_problem(&examples[i], false);
}

static void points_at_syntax_errors(UNUSED void **state)
{
	static const struct example examples[] = {
		{ "", 0, "ends where a name" },
		{ "A B", 2, "'B' where an operator" },
		{ "A+B)", 3, "')' where an operator" },
		{ "(A+B", 4, "ends where ')'" },
		{ "-A", 0, "'-' where a name" },
		{ "A*-1", 2, "'-' where a name" },
		{ "A*0x10", 2, "letters follow" },
		{ "A%2", 1, "'%' has no meaning" },
		{ "A\u00d72", 1, "'\u00d7' has no meaning" },
		{ "A+\nB", 3, "line break" },
		{ "(A\n+B)", 3, "line break" },
		{ "max(A,B)", 0, "no function 'max'" },
		{ "reduce", 6, "ends where '('" },
		{ "reduce(A)", 8, "where ','" },
		{ "reduce(A,avg)", 9, "'avg' where a reduction" },
		{ "reduce(A,sum,[XCC])", 14, "where a dimension" },
		{ "select(A,[DIMENSION_XCC=[0, 1]])", 28, "blanks" },
		{ "select(A,[DIMENSION_XCC=[0:1]])", 26, "range" },
		{ "select(A,[DIMENSION_XCC=[64]])", 25, "0 to 63" },
		{ "select(A,[DIMENSION_XCC=[0],DIMENSION_XCC=[1]])", 41, "twice" },
		{ "accumulate(A+B,NONE)", 12, "'+' where ','" },
		{ "accumulate(A,FAST)", 13, "where a resolution" },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++)
		expect_problem(&examples[i], true);
}

static void refuses_past_the_limits(UNUSED void **state)
{
	char text[EXPRESSION_MAX_BYTES + 2] = "";

	memset(text, '(', EXPRESSION_MAX_BYTES);
	expect_problem(&(struct example){ text, EXPRESSION_MAX_NESTING, "nest deeper" }, true);
	memset(text, 'A', EXPRESSION_MAX_BYTES + 1);
	expect_problem(&(struct example){ text, 0, "longer than" }, true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(accepts_what_rocm_reads_correctly),
		cmocka_unit_test(warns_of_what_rocm_misreads),
		cmocka_unit_test(points_at_syntax_errors),
		cmocka_unit_test(refuses_past_the_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
